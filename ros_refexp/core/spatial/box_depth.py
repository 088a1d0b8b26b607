"""Estimate the depth of many boxes at once, so that "nearest" and "bigger" can be metric."""

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import normalize_boxes, scale_boxes

_SAMPLE_FRACTIONS = np.linspace(0, 1, 7)
"""Sample positions along each axis of a box, as fractions of its size."""


def estimate_box_depths(depth: Floats | None, boxes: Floats, size: tuple[int, int]) -> Floats:
    """Return the depth at the center of each box, or 0 where too few samples are valid.

    `depth` is in meters and aligned with an image of `size`, at any resolution.
    """
    if depth is None:
        return np.zeros(len(boxes), np.float32)
    height, width = depth.shape
    left, top, right, bottom = normalize_boxes(scale_boxes(boxes, 0.6), size).T[..., None]
    columns = (
        ((left + (right - left) * _SAMPLE_FRACTIONS) * width).astype(np.intp).clip(0, width - 1)
    )
    rows = ((top + (bottom - top) * _SAMPLE_FRACTIONS) * height).astype(np.intp).clip(0, height - 1)
    samples = depth[rows[:, :, None], columns[:, None]].reshape(
        len(boxes), len(_SAMPLE_FRACTIONS) ** 2
    )
    is_valid = np.isfinite(samples) & (samples > 0)
    valid_counts = is_valid.sum(axis=1)
    # The 40th percentile, not the median: background in the box is farther than the object.
    sorted_samples = np.sort(np.where(is_valid, samples, np.inf))
    box_depths = sorted_samples[np.arange(len(boxes)), valid_counts * 2 // 5]
    return np.where(valid_counts > len(_SAMPLE_FRACTIONS), box_depths, 0).astype(np.float32)
