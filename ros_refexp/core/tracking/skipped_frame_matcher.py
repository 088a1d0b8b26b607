"""Detect the target and its distractors in the frames that were not encoded.

Their patches are cropped from the encoded frames before and after. Matching those patches is fast
enough for the camera's full rate.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.images import crop_image, resize_image
from ros_refexp.core.tracking.appearance import suppress_duplicates
from ros_refexp.core.tracking.template_matching import find_peaks
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks

SkippedFrameSource = Iterable[tuple[float, Image | None] | Image | None]
"""The camera's frames between two encoded ones, in order, as `(stamp_s, image)` or bare images.

An image is None if the frame was lost or could not be decoded.
"""

_TARGET_SIZE_PX = 16
"""The target's size in the scaled images that are searched."""
_CHANNEL_WEIGHTS = np.array([0.3, 1, 1], np.float32)
"""Of Y, Cr and Cb. Luminance has less weight, because shadows change it."""


class Keyframe(NamedTuple):
    """An encoded frame, and its detections that are similar to the target."""

    image: Image
    detections: Tracks


class _Patch(NamedTuple):
    pixels: Floats
    max_error: float
    """The squared error that scores 0."""
    box: Floats
    """The object's corners in `pixels`."""
    search_window: Box

    @classmethod
    def from_box(cls, image: Image, corners: Floats, config: TrackerConfig) -> "_Patch":
        """Crop `corners` without a margin, because a moving object's background changes."""
        patch = Box.from_corners(corners)
        radius_px = config.skipped_search_radius_sizes * _TARGET_SIZE_PX
        window = Box.from_corners(patch.corners + radius_px * np.array([-1, -1, 1, 1]))
        pixels = _convert_to_ycrcb(crop_image(image, patch))
        contrast = 2 * pixels.var(axis=(0, 1)).mean() + config.pixel_noise_levels**2
        return cls(pixels, float(contrast * pixels.size), corners - patch[:2] * 2, window)

    def find_matches(self, image: Image, min_score: float) -> tuple[Floats, Floats]:
        window = _convert_to_ycrcb(crop_image(image, self.search_window))
        errors = cv2.matchTemplate(window, self.pixels, cv2.TM_SQDIFF)
        positions, scores = find_peaks(
            np.asarray(1 - errors / self.max_error, np.float32), min_score
        )
        # A peak on the window's border belongs to an object that is partly outside it.
        inside = ((positions > 0) & (positions < np.subtract(errors.shape[::-1], 1))).all(axis=1)
        return np.tile(positions[inside] + self.search_window[:2], 2) + self.box, scores[inside]


class SkippedFrameMatcher:
    """Searches the frames between `keyframes` for a target of `size_widths`."""

    def __init__(
        self, keyframes: Sequence[Keyframe], size_widths: float, config: TrackerConfig
    ) -> None:
        height, width = keyframes[0].image.shape[:2]
        self._config = config
        self._width = max(round(min(_TARGET_SIZE_PX / size_widths, width)), 1)
        self._height = max(round(self._width * height / width), 1)
        self._patches: list[_Patch] = []
        for image, detections in keyframes:
            scaled = resize_image(image, self._width, self._height)
            corners = detections.boxes * self._width
            self._patches += [_Patch.from_box(scaled, box, config) for box in corners]
        self._appearance = np.vstack([keyframe.detections.appearance for keyframe in keyframes])

    def detect_matches(self, image: Image) -> Tracks:
        """Return the matches in `image`, each with the appearance features of its patch."""
        config, scaled = self._config, resize_image(image, self._width, self._height)
        matches = [p.find_matches(scaled, config.min_skipped_match_score) for p in self._patches]
        corners = np.vstack([np.zeros((0, 4)), *(corners for corners, _ in matches)])
        scores = np.hstack([np.zeros(0), *(scores for _, scores in matches)])
        patch_indices = np.repeat(np.arange(len(matches)), [len(scores) for _, scores in matches])
        rows = np.argsort(-scores)[: config.max_detection_count**2]
        rows = rows[suppress_duplicates(corners[rows], -scores[rows], config)]
        rows = rows[: config.max_detection_count]
        appearance = self._appearance[patch_indices[rows]]
        return Tracks.from_detections(corners[rows] / self._width, appearance, config)


def _convert_to_ycrcb(pixels: Image) -> Floats:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YCrCb) * _CHANNEL_WEIGHTS)
