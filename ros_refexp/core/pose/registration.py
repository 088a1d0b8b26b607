"""Measure how well depth discontinuities coincide with the edges of the color image."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Floats, Image

_WORKING_WIDTH_PX = 160
"""Both images are reduced to this width, in whose pixels the next two constants are given."""
_MAX_SHIFT_PX = 16
"""The search radius: 64 pixels of a 640x480 image."""
_SHIFT_TOLERANCE_PX = 2
"""The offset that registered cameras show: 8 pixels of a 640x480 image."""
_SCALES = np.geomspace(0.64, 1 / 0.64, 18)
"""Candidate ratios of the two fields of view. Unregistered depth usually has its own."""
_MIN_SCALE_SEARCH_EXTENT = 0.4
"""Edges that span less may be one contour, which matches almost any object at some scale."""
_MIN_DEPTH_STEP = 0.03
"""The relative change of depth between adjacent pixels that counts as a discontinuity."""
_MIN_EDGE_COUNT = 100
"""Fewer discontinuity pixels than this are no evidence."""
_MIN_ALIGNED_RATIO = 0.6
"""The score within the tolerance, as a fraction of the best score, of registered depth."""
_MIN_PEAK_Z_SCORE = 4.0
"""Standard deviations of the correlation by which a peak must stand out to be a match."""
_MIN_PEAK_SCORE = 0.15
"""The score below which a peak is noise. Registered cameras reach 0.4 or more."""


class Registration(NamedTuple):
    """Where the depth edges lie relative to the color edges."""

    is_aligned: bool
    offset_px: tuple[int, int] = (0, 0)
    """Right and down, in pixels of the color image."""
    scale: float = 1.0


def estimate_registration(image: Image, depth: Floats) -> Registration | None:
    """Cross-correlate the edges of `image` and `depth`. Return None if they are inconclusive."""
    size = _WORKING_WIDTH_PX, max(round(_WORKING_WIDTH_PX * image.shape[0] / image.shape[1]), 2)
    if size[1] > 4 * size[0]:
        return None
    depth_edges = _detect_depth_edges(depth, size)
    if sum(np.count_nonzero(edges) for edges in depth_edges) < _MIN_EDGE_COUNT:
        return None
    color_edges = _detect_color_edges(image, size)
    scores = _correlate_edges(color_edges, depth_edges)
    center = slice(_MAX_SHIFT_PX - _SHIFT_TOLERANCE_PX, _MAX_SHIFT_PX + _SHIFT_TOLERANCE_PX + 1)
    aligned_score = scores[center, center].max()
    if aligned_score >= _MIN_ALIGNED_RATIO * scores.max():
        return Registration(is_aligned=True) if _has_peak(scores) else None
    scale = 1.0
    if not _has_peak(scores) and _compute_extent(depth_edges) >= _MIN_SCALE_SEARCH_EXTENT:
        scale, scores = max(_search_scales(color_edges, depth_edges), key=lambda x: x[1].max())
    if not _has_peak(scores) or aligned_score >= _MIN_ALIGNED_RATIO * scores.max():
        return None
    peak = np.unravel_index(scores.argmax(), scores.shape)
    down, right = (round((_MAX_SHIFT_PX - int(i)) * image.shape[1] / size[0]) for i in peak)
    return Registration(False, (right, down), 1 / scale)


def _has_peak(scores: Floats) -> bool:
    return bool(scores.max() > max(_MIN_PEAK_Z_SCORE * float(scores.std()), _MIN_PEAK_SCORE))


def _compute_extent(depth_edges: list[Floats]) -> float:
    """Return the longer side of the edges' bounding box, as a fraction of the image's width."""
    _, _, width, height = cv2.boundingRect(np.add(*depth_edges).astype(np.uint8))
    return max(width, height) / _WORKING_WIDTH_PX


def _search_scales(
    color_edges: list[Floats], depth_edges: list[Floats]
) -> Iterator[tuple[float, Floats]]:
    height, width = depth_edges[0].shape
    for scale in _SCALES.tolist():
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, scale)
        scaled = [cv2.warpAffine(edges, matrix, (width, height)) for edges in depth_edges]
        yield scale, _correlate_edges(color_edges, [np.asarray(e, np.float32) for e in scaled])


def _correlate_edges(color_edges: list[Floats], depth_edges: list[Floats]) -> Floats:
    """Return the mean color edge strength under the depth edges, for each shift."""
    scores = [
        cv2.matchTemplate(color, depth, cv2.TM_CCORR)
        for color, depth in zip(color_edges, depth_edges, strict=True)
    ]
    edge_count = sum(float(edges.sum()) for edges in depth_edges)
    return np.asarray(np.add(*scores) / max(edge_count, _MIN_EDGE_COUNT), np.float32)


def _compute_differences(values: Floats) -> tuple[Floats, Floats]:
    """Return the absolute horizontal and vertical differences, both of the same shape."""
    origin = values[:-1, :-1]
    return np.abs(values[:-1, 1:] - origin), np.abs(values[1:, :-1] - origin)


def _detect_color_edges(image: Image, size: tuple[int, int]) -> list[Floats]:
    """Return band-passed gradients, padded for the search. Uniform texture averages to zero."""
    small = cv2.resize(cv2.resize(image, (2 * size[0], 2 * size[1])), size).astype(np.float32)
    gradients = (np.sqrt(d[..., 0] + d[..., 1] + d[..., 2]) for d in _compute_differences(small))
    return [np.pad(cv2.blur(g, (3, 3)) - cv2.blur(g, (9, 9)), _MAX_SHIFT_PX) for g in gradients]


def _detect_depth_edges(depth: Floats, size: tuple[int, int]) -> list[Floats]:
    """Return masks of the horizontal and vertical discontinuities, without steep slopes."""
    small = np.asarray(cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT), np.float32)
    for _ in range(3):  # The projector's shadow belongs to the farther surface.
        small = np.where(small > 0, small, cv2.dilate(small, np.ones((3, 3), np.uint8)))
    steps = map(np.nan_to_num, _compute_differences(np.log(np.where(small > 0, small, np.nan))))
    return [
        ((step > _MIN_DEPTH_STEP) & (step > 2.5 * cv2.blur(step, kernel))).astype(np.float32)
        for step, kernel in zip(steps, ((5, 1), (1, 5)), strict=True)
    ]
