"""Detect an image that is too dark for the encoder."""

from math import sqrt

import numpy as np

from ros_refexp.core.common.arrays import Image

TOO_DARK_MESSAGE = (
    "the image is too dark to read: check the lighting, the exposure and the lens cover"
)
"""The error message for an image that `is_too_dark` rejects."""

_MIN_BRIGHTNESS = 24
"""The minimum 8-bit level of the brightest 1% of pixels."""
_SAMPLE_COUNT = 5000
"""The approximate number of pixels sampled."""


def is_too_dark(image: Image) -> bool:
    """Return whether nearly every pixel is close to black. Hot pixels do not count."""
    stride = max(round(sqrt(image.shape[0] * image.shape[1] / _SAMPLE_COUNT)), 1)
    levels = image[::stride, ::stride].max(axis=2)
    return bool(np.mean(levels >= _MIN_BRIGHTNESS) < 0.01)
