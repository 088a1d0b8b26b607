"""Classify the color of the object in a box, from its pixels and the encoder's embedding."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Floats, Image, Ints, apply_softmax
from ros_refexp.core.common.boxes import compute_areas, scale_boxes
from ros_refexp.core.common.images import resize_image

_HUE_EDGES_DEG = (12, 28, 42, 70, 165, 200, 255, 295, 342)
"""The boundaries of the hue bins. The first and the last interval are both red."""
_GRAY_EDGES = (0.16, 0.32, 0.52, 0.74)
"""The boundaries of the gray bins, as HSV values."""
_GRAY_BIN_COUNT = len(_GRAY_EDGES) + 1
"""The number of achromatic bins."""
_HUE_COUNT = len(_HUE_EDGES_DEG)
"""The number of hues, each of which has a vivid, a pale and a dark bin."""
_BIN_COUNT = _GRAY_BIN_COUNT + 3 * _HUE_COUNT
"""The length of one region's histogram."""
_REGION_SCALES = (0.45, 0.85)
"""The sizes of the centered regions that get a histogram, as fractions of the box."""
_IMAGE_SIZE_PX = 128
"""The side of the square to which the image is resized."""
HISTOGRAM_LENGTH = _BIN_COUNT * len(_REGION_SCALES)
"""The length of a box's concatenated histograms."""


@cache
def _build_bin_table() -> Ints:
    """Return the bin index of each RGB value at 5 bits per channel."""
    levels = (np.indices((32, 32, 32), np.float32).reshape(3, 1, -1).T + 0.5) / 32
    hue, saturation, value = np.asarray(cv2.cvtColor(levels, cv2.COLOR_RGB2HSV))[:, 0].T
    shade = np.select([value < 0.42, saturation < 0.45], [2, 1], 0)
    chromatic_bins = _GRAY_BIN_COUNT + np.digitize(hue, _HUE_EDGES_DEG) % _HUE_COUNT * 3 + shade
    is_achromatic = (saturation < 0.16) | (saturation * value < 0.085)
    return np.asarray(np.where(is_achromatic, np.digitize(value, _GRAY_EDGES), chromatic_bins))


def compute_color_histograms(image: Image, boxes: Floats) -> Floats:
    """Return the fraction of pixels in each color bin, for each region of each box.

    `boxes` are normalized corners. Half of the illuminant's tint is removed, because people name
    an object's surface color and not the color that the camera records.
    """
    resized = resize_image(image, _IMAGE_SIZE_PX, _IMAGE_SIZE_PX)
    white_point = np.sort(resized[::4, ::4].reshape(-1, 3), axis=0)[
        -_IMAGE_SIZE_PX // 3
    ] + np.float32(16)
    gain = np.sqrt(255 / white_point).clip(max=1.3 * np.sqrt(255 / white_point.max()))
    red, green, blue = np.minimum(resized * (gain / 8), 31).astype(np.intp).transpose(2, 0, 1)
    one_hot_bins = np.eye(_BIN_COUNT, dtype=np.uint8)[
        _build_bin_table()[red << 10 | green << 5 | blue]
    ]
    integral = np.asarray(cv2.integral(one_hot_bins))

    regions = (
        np.stack([scale_boxes(boxes, factor) for factor in _REGION_SCALES], axis=1) * _IMAGE_SIZE_PX
    )
    top_left = np.rint(regions[..., :2]).clip(0, _IMAGE_SIZE_PX - 1)
    corners = np.concatenate(
        [top_left, np.rint(regions[..., 2:]).clip(top_left + 1, _IMAGE_SIZE_PX)], axis=-1
    )
    left, top, right, bottom = corners.astype(np.intp).transpose(2, 0, 1)
    counts = (
        integral[bottom, right]
        - integral[top, right]
        - integral[bottom, left]
        + integral[top, left]
    )
    fractions = np.asarray(counts / compute_areas(corners)[..., None], np.float32)
    return fractions.reshape(len(boxes), HISTOGRAM_LENGTH)


def build_color_features(embeddings: Floats, histograms: Floats) -> Floats:
    """Return the classifier's input: the embedding, the histogram's square root and a bias."""
    bias = np.ones((len(embeddings), 1), np.float32)
    return np.concatenate([embeddings, np.sqrt(histograms), bias], axis=1)


@dataclass(frozen=True, eq=False)
class ColorClassifier:
    """A linear classifier over `build_color_features`."""

    weights: Floats

    def __call__(self, embeddings: Floats, histograms: Floats) -> Floats:
        """Return the `[N, len(COLORS)]` probability that a person would name each color."""
        return apply_softmax(build_color_features(embeddings, histograms) @ self.weights)
