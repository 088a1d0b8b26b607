"""Template matching: find an object by its pixels, without the encoder."""

from dataclasses import dataclass
from math import sqrt

import cv2
import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.images import crop_image, resize_image

_TEMPLATE_SIZE_PX = 14
"""The object's size in the scaled image."""
_MAX_SEARCH_WIDTH_PX = 640
"""The largest width of the scaled image."""
_CONTEXT_SCALE = 1.25
"""The template's size relative to the object's. The margin gives a plain object an outline."""


@dataclass(frozen=True, eq=False)
class Template:
    """An object's pixels, which find it when the encoder has no box for it."""

    pixels: Image
    search_width_px: int
    """The image width at which the object has the size that it has in `pixels`."""
    box: Floats
    """The object's corners in `pixels`."""

    @classmethod
    def from_box(cls, image: Image, corners: Floats) -> "Template":
        """Crop `corners` and a margin from `image`."""
        ideal_width = image.shape[1] * _TEMPLATE_SIZE_PX / sqrt(boxes.compute_areas(corners))
        width = max(round(min(ideal_width, _MAX_SEARCH_WIDTH_PX, image.shape[1])), 1)
        corners = corners * (width / image.shape[1])
        patch = Box.from_corners(boxes.scale_boxes(corners, _CONTEXT_SCALE))
        pixels = crop_image(_resize_to_gray(image, width), patch)
        return cls(pixels, width, corners - patch[:2] * 2)

    def find_matches(self, image: Image, min_correlation: float) -> tuple[Floats, Floats]:
        """Return the corners and the correlation of every match in `image`."""
        gray = _resize_to_gray(image, self.search_width_px)
        if len(gray) < len(self.pixels) or self.pixels.std() < 1:
            return np.zeros((0, 4)), np.zeros(0)
        scores = cv2.matchTemplate(gray, self.pixels, cv2.TM_CCOEFF_NORMED)
        positions, correlations = find_peaks(np.asarray(scores, np.float32), min_correlation)
        scale = image.shape[1] / self.search_width_px
        return (np.tile(positions, 2) + self.box) * scale, correlations


def find_peaks(scores: Floats, min_score: float) -> tuple[Floats, Floats]:
    """Return the subpixel `[N, (x, y)]` positions of local maxima, and their scores."""
    y, x = np.nonzero((scores == cv2.dilate(scores, np.ones((3, 3)))) & (scores > min_score))
    padded, maxima = cv2.copyMakeBorder(scores, 1, 1, 1, 1, cv2.BORDER_REFLECT_101), scores[y, x]
    before = np.array([padded[y + 1, x], padded[y, x + 1]])
    after = np.array([padded[y + 1, x + 2], padded[y + 2, x + 1]])
    vertices = (after - before) / (2 * (2 * maxima - before - after) + 1e-6)  # Of parabolas.
    return (np.array([x, y]) + vertices).T, maxima.astype(float)


def _resize_to_gray(image: Image, width: int) -> Image:
    height = max(round(width * image.shape[0] / image.shape[1]), 1)
    return np.asarray(
        cv2.cvtColor(resize_image(image, width, height), cv2.COLOR_RGB2GRAY), np.uint8
    )
