"""Distinguish scene changes from sensor noise, so that a static scene is encoded once."""

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Image

_COLUMN_COUNT = 80
"""Width of the comparison grid, in cells."""
_ROW_COUNT = 60
"""Height of the comparison grid, in cells."""
_SAMPLES_PER_AXIS = 4
"""Samples per cell along each axis. A fixed count makes the cost independent of resolution."""
_MIN_THRESHOLD = 7.0
"""Lower bound of the change threshold, in 8-bit levels."""
_MAX_THRESHOLD = 24.0
"""Upper bound of the change threshold, in 8-bit levels."""
_NOISE_MULTIPLE = 8.0
"""The threshold as a multiple of the mean difference: over 6 sigma for Gaussian noise."""


class ChangeDetector:
    """Compares each frame with the last changed frame, so that slow drift accumulates."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        self._reference = np.zeros((_ROW_COUNT, _COLUMN_COUNT, 3), np.uint8)

    def is_new(self, image: Image) -> bool:
        """Return whether any cell has changed. If so, `image` becomes the reference."""
        cell_means = _compute_cell_means(image)
        differences = cv2.absdiff(cell_means, self._reference)
        threshold = np.clip(_NOISE_MULTIPLE * differences.mean(), _MIN_THRESHOLD, _MAX_THRESHOLD)
        if image.shape == self._shape and differences.max() <= threshold:
            return False
        self._shape, self._reference = image.shape, cell_means
        return True

    def reset(self) -> None:
        """Make the next `is_new` call return True."""
        self._shape = ()


def _compute_cell_means(image: Image) -> Image:
    samples = cv2.resize(image, (_COLUMN_COUNT * _SAMPLES_PER_AXIS, _ROW_COUNT * _SAMPLES_PER_AXIS))
    halved = cv2.resize(samples, None, fx=0.5, fy=0.5)
    return np.asarray(cv2.resize(halved, (_COLUMN_COUNT, _ROW_COUNT)), np.uint8)
