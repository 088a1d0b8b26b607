"""Split the depth around a box into convex segments, and select those of the boxed object.

Objects are mostly convex, and meet at a discontinuity or a concave crease. A neighbor's segment
extends past the box, while the object's own segments stay inside it and reach its four edges.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, hypot, sqrt

import cv2
import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats, Ints
from ros_refexp.core.pose.depth_image import DepthImage

_BOX_SAMPLE_COUNT = 4000
"""The approximate number of points sampled inside a box, at any size."""
_MARGIN_FRACTION = 0.3
"""The window's margin around the box, as a fraction of the box's size."""
_PADDING_FRACTION = 0.06
"""The error allowed in each edge of the box, as a fraction of its size."""
_CREASE_RADIUS_M = 0.007
"""The distance to either side over which a crease is measured."""
_MIN_CREASE_SLOPE = 0.25
"""A crease's depth divided by its radius: the surface turns by about 30 degrees."""
_MAX_SURFACE_SLOPE = 7.0
"""The depth gradient from which a slope is a discontinuity: about 82 degrees."""
_MIN_SEGMENT_SIZE = 6
"""The minimum number of points in a segment."""
_MAX_SEGMENT_COUNT = 16
"""How many of the largest segments in the box are candidates."""
_SEGMENT_COST = 0.06
"""The increase in fit score that each additional segment must give."""
_MERGE_COST = 0.08
"""The increase that merging adjacent segments must give, since they may be stacked objects."""
_MAX_GAP_FRACTION = 0.3
"""The maximum depth gap between two segments of an object, relative to the box's diagonal."""
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
"""The 4-neighborhood, for morphology."""


@dataclass(frozen=True, eq=False)
class DepthWindow:
    """A regular grid of points over a box and its surroundings."""

    points: Floats
    """`[rows, columns, 3]`, in the optical frame."""
    box: Floats
    """The box's corners, in grid coordinates."""
    angular_step: float
    """The angle between adjacent points, in radians."""

    @classmethod
    def from_box(cls, view: DepthImage, corners: Floats) -> "DepthWindow":
        """Sample `view` around `corners`, which are in pixels of the color image and inside it."""
        box = corners * np.tile(np.divide(view.size, view.image_size), 2)
        stride = max(round(sqrt(boxes.compute_areas(box) / _BOX_SAMPLE_COUNT)), 1)
        margin = _MARGIN_FRACTION * boxes.compute_sizes(box) + 4 * stride
        left, top = np.maximum(box[:2] - margin, 0).astype(int)
        right, bottom = (box[2:] + margin).astype(int)
        points = view.compute_points(slice(top, bottom, stride), slice(left, right, stride))
        angular_step = stride * view.camera.width / (view.size[0] * view.camera.fx)
        return cls(points, (box - (left, top, left, top) - 0.5) / stride + 0.5, angular_step)

    @property
    def depth(self) -> Floats:
        """The depth of each point in meters; 0 is no reading."""
        return self.points[..., 2]

    def create_box_mask(self, padded: bool = False) -> Bools:
        """Return the mask of the box, enlarged by the error allowed in its edges if `padded`."""
        mask = np.zeros(self.depth.shape, bool)
        left, top, right, bottom = self._padded_edges if padded else self._compute_edges()
        mask[top:bottom, left:right] = True
        return mask

    def find_surrounding_labels(self, labels: Ints | Bools, min_fraction: float) -> Bools:
        """Return which labels extend past three edges of the box, as only background does.

        A label must have over `min_fraction` of the readings in the strip past an edge.
        """
        left, top, right, bottom = self._padded_edges
        rows, columns = slice(top, bottom), slice(left, right)
        strips: list[tuple[slice, slice]] = [np.s_[rows, :left], np.s_[rows, right:]]
        strips += [np.s_[:top, columns], np.s_[bottom:, columns]]
        counts = [np.bincount(labels[s].ravel(), minlength=int(labels.max()) + 1) for s in strips]
        readings = np.array([np.count_nonzero(self.depth[s]) for s in strips])
        return np.asarray((counts > min_fraction * readings[:, None]).sum(axis=0) >= 3)

    @cached_property
    def _padded_edges(self) -> Ints:
        return self._compute_edges(_PADDING_FRACTION * boxes.compute_sizes(self.box) + 1)

    def _compute_edges(self, padding: Floats | float = 0) -> Ints:
        edges = np.concatenate([self.box[:2] - padding, self.box[2:] + padding])
        return np.asarray(np.maximum(np.rint(edges), 0), int)


def _estimate_noise(window: DepthWindow) -> float:
    """Estimate the standard deviation of the sensor's noise, in meters, at the box."""
    z = np.where(window.create_box_mask(padded=True), window.depth, 0)
    before, center, after = z[:, :-4], z[:, 2:-2], z[:, 4:]
    second_differences = np.abs(before + after - 2 * center)[before * center * after > 0]
    return 0.6 * float(np.median(second_differences)) if len(second_differences) else 0.0


def segment_depth(window: DepthWindow, background: Bools, distance: float) -> Ints:
    """Label the convex segments from 1. Background, holes and outliers get 0."""
    has_depth = window.depth > 0
    filled = np.where(
        has_depth, window.depth, cv2.dilate(np.ascontiguousarray(window.depth), _CROSS_KERNEL)
    )
    z = np.asarray(cv2.medianBlur(filled, 3), np.float32)
    noise, spacing = _estimate_noise(window), window.angular_step * distance
    nearest = cv2.erode(np.where(z > 0, z, np.float32(np.inf)), _CROSS_KERNEL)
    is_surface = (
        (z > 0)
        & ~background
        & (z - nearest < _MAX_SURFACE_SLOPE * window.angular_step * z + 2 * noise)
    )
    radius = int(np.clip(ceil(max(_CREASE_RADIUS_M, 3 * noise) / spacing), 2, 8))
    is_smooth = is_surface & ~_detect_creases(z, radius, window.angular_step, noise)

    # Erosion breaks the bridges that noise leaves across a crease.
    labels = _label_components(cv2.erode(is_smooth.view(np.uint8), _CROSS_KERNEL) > 0)
    for _ in range(radius + 2):  # Divide each crease between the adjacent segments.
        labels = np.where(is_surface & (labels == 0), cv2.dilate(labels, _CROSS_KERNEL), labels)
    thin_labels = _label_components(is_surface & (labels == 0))
    labels = np.where(thin_labels > 0, thin_labels + labels.max(), labels)
    is_outlier = np.abs(window.depth - z) > 2 * window.angular_step * z + 4 * noise
    return np.where(has_depth & ~is_outlier, labels, 0)


def _label_components(mask: Bools) -> NDArray[np.uint16]:
    _, labels = cv2.connectedComponents(mask.view(np.uint8), connectivity=4, ltype=cv2.CV_16U)
    indices = np.asarray(labels, int)
    is_large = np.bincount(indices.ravel()) >= _MIN_SEGMENT_SIZE
    return np.asarray(labels * np.take(is_large, indices), np.uint16)


def _detect_creases(z: Floats, radius: int, angular_step: float, noise: float) -> Bools:
    """Return the mask of points behind the chord between their neighbors, in any direction."""
    is_crease = np.zeros(z.shape, bool)
    padded_z = np.pad(z, radius)
    rows, columns = z.shape
    for dy, dx in ((0, radius), (radius, 0), (radius, radius), (radius, -radius)):
        before = padded_z[radius - dy :, radius - dx :][:rows, :columns]
        after = padded_z[radius + dy :, radius + dx :][:rows, :columns]
        # Inverse depth is linear along a straight line in space.
        concavity = z - 2 * before * after / (before + after + 1e-9)
        half_chord = hypot(dy, dx) * angular_step * z
        is_deep = concavity * half_chord > _MIN_CREASE_SLOPE * (
            half_chord**2 + (after - before) ** 2 / 4
        )
        is_crease |= (
            (is_deep | (concavity > half_chord)) & (concavity > 2 * noise) & (before * after > 0)
        )
    return is_crease


def select_segments(window: DepthWindow, labels: Ints) -> tuple[Bools, float]:
    """Return the mask of the segments that best fit the box, and their fit score, from 0 to 1."""
    is_enclosed = find_enclosed_segments(window, labels)
    selected, score = _select_best_group(window, labels, is_enclosed)
    if score < 1 - _MERGE_COST:
        # A drill or a motorcycle consists of many adjacent convex parts.
        merged_labels = np.where(is_enclosed, _label_components(is_enclosed) + labels.max(), labels)
        merged, merged_score = _select_best_group(window, merged_labels, is_enclosed)
        if merged_score - _MERGE_COST > score:
            return merged, merged_score
    return selected, score


def _select_best_group(
    window: DepthWindow, labels: Ints, is_enclosed: Bools
) -> tuple[Bools, float]:
    padded_mask = window.create_box_mask(padded=True)
    sizes = np.bincount(labels.ravel())
    sizes_in_box = np.bincount(labels[padded_mask], minlength=len(sizes))
    sizes_in_box[0] = sizes_in_box[window.find_surrounding_labels(labels, 0.25)] = 0
    largest = np.argsort(-sizes_in_box)[:_MAX_SEGMENT_COUNT]
    segments = [
        label
        for label in largest
        if sizes_in_box[label] >= max(_MIN_SEGMENT_SIZE, 0.1 * sizes[label])
    ]
    if not segments:
        return np.zeros_like(padded_mask), 0.0
    masks = (labels == np.array(segments)[:, None, None]) & padded_mask
    rectangles = [cv2.boundingRect(mask.view(np.uint8)) for mask in masks]
    bounds = boxes.convert_to_corners(np.array(rectangles, float))
    containments = sizes_in_box[segments] / sizes[segments]
    is_close = _find_close_pairs(window, masks)
    coverages = 2 * sizes_in_box[segments] / (is_enclosed.sum() + 1)

    def score_fit(corners: Floats, coverage: Floats, containment: Floats) -> Floats:
        overlap = boxes.compute_iou(corners.reshape(-1, 4), window.box[None]).reshape(
            coverage.shape
        )
        return np.asarray(overlap * np.sqrt(np.minimum(coverage, 1) * containment))

    # Grow one group from each segment in parallel, adding the segment with the largest gain.
    groups, scores = np.eye(len(segments), dtype=bool), score_fit(bounds, coverages, containments)
    while True:
        top_left = np.where(groups[..., None], bounds[:, :2], np.inf).min(axis=1, keepdims=True)
        bottom_right = np.where(groups[..., None], bounds[:, 2:], -np.inf).max(
            axis=1, keepdims=True
        )
        trial_scores = score_fit(
            np.dstack(
                [np.minimum(top_left, bounds[:, :2]), np.maximum(bottom_right, bounds[:, 2:])]
            ),
            (groups @ coverages)[:, None] + coverages,
            np.where(groups, containments, 1).prod(axis=1, keepdims=True) * containments,
        ) * (is_close & ~groups)
        is_growing = trial_scores.max(axis=1) > scores + _SEGMENT_COST
        if not is_growing.any():
            break
        groups[is_growing, trial_scores.argmax(axis=1)[is_growing]] = True
        scores = np.where(is_growing, trial_scores.max(axis=1), scores)
    scores = scores - _SEGMENT_COST * (groups.sum(axis=1) - 1)
    return masks[groups[scores.argmax()]].any(axis=0), float(scores.max())


def _find_close_pairs(window: DepthWindow, masks: Bools) -> Bools:
    """Return which pairs of segments are close enough in depth for an object of the box's size."""
    readings = [window.depth[mask] for mask in masks]
    front, back = np.array([(z.min(), z.max()) for z in readings]).T
    gaps = front[:, None] - back
    is_near = (
        gaps
        < _MAX_GAP_FRACTION
        * np.hypot(*boxes.compute_sizes(window.box))
        * window.angular_step
        * back
    )
    return np.asarray(is_near & is_near.T)


def find_enclosed_segments(window: DepthWindow, labels: Ints) -> Bools:
    """Return the mask of all segments that lie inside the padded box."""
    sizes = np.bincount(labels.ravel())
    sizes_in_box = np.bincount(labels[window.create_box_mask(padded=True)], minlength=len(sizes))
    is_enclosed = sizes_in_box >= 0.95 * sizes
    return np.asarray(is_enclosed[labels] & (labels > 0))
