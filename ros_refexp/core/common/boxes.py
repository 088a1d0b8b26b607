"""Box geometry. Arrays hold corners, `[left, top, right, bottom]`; users see a `Box`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats, Ints

SAME_OBJECT_IOU = 0.5
"""The minimum IoU at which two boxes count as one object, as in the RefCOCO protocol."""


class Box(NamedTuple):
    """A rectangle in the pixels of the source image."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def from_corners(cls, corners: Floats) -> "Box":
        """Round to integer pixels, with a width and height of at least 1."""
        left, top, right, bottom = (round(float(edge)) for edge in corners)
        left, top = max(min(left, right - 1), 0), max(min(top, bottom - 1), 0)
        return cls(left, top, max(right - left, 1), max(bottom - top, 1))

    @property
    def corners(self) -> Floats:
        """The same box as `[left, top, right, bottom]`."""
        return convert_to_corners(np.array(self, np.float32))


def stack_corners(boxes: Sequence[Box]) -> Floats:
    """Return the `[N, 4]` corners of one or more boxes."""
    return convert_to_corners(np.array(boxes, np.float32))


def convert_to_corners(xywh: Floats) -> Floats:
    """Convert `[..., (x, y, width, height)]` to corners."""
    return np.concatenate([xywh[..., :2], xywh[..., :2] + xywh[..., 2:]], axis=-1)


def normalize_boxes(boxes: Floats, size: tuple[int, int]) -> Floats:
    """Convert corners in pixels to fractions of the image `size`, (width, height)."""
    return np.asarray(boxes / np.array(size * 2, np.float32))


def denormalize_boxes(boxes: Floats, size: tuple[int, int]) -> Floats:
    """Convert normalized corners to pixels of an image of `size`."""
    return boxes * np.array(size * 2, np.float32)


def compute_centers(boxes: Floats) -> Floats:
    """Return `[..., (x, y)]`."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_sizes(boxes: Floats) -> Floats:
    """Return `[..., (width, height)]`."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_areas(boxes: Floats) -> Floats:
    """Return each box's area."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def scale_boxes(boxes: Floats, factor: float) -> Floats:
    """Scale each box by `factor` about its center."""
    centers, half_sizes = compute_centers(boxes), compute_sizes(boxes) * (factor / 2)
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def compute_intersections(boxes: Floats, others: Floats) -> Floats:
    """Return the `[N, M]` intersection areas of N `boxes` with M `others`."""
    width = np.minimum(boxes[:, None, 2], others[:, 2]) - np.maximum(
        boxes[:, None, 0], others[:, 0]
    )
    height = np.minimum(boxes[:, None, 3], others[:, 3]) - np.maximum(
        boxes[:, None, 1], others[:, 1]
    )
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def compute_iou(boxes: Floats, others: Floats) -> Floats:
    """Return the `[N, M]` intersection over union of N `boxes` with M `others`."""
    intersections = compute_intersections(boxes, others)
    unions = compute_areas(boxes)[:, None] + compute_areas(others) - intersections
    return np.asarray(intersections / (unions + 1e-9))


def compute_containment(boxes: Floats, others: Floats) -> Floats:
    """Return the `[N, M]` fraction of each of N `boxes` that lies in each of M `others`."""
    return compute_intersections(boxes, others) / (compute_areas(boxes)[:, None] + 1e-9)


def compute_max_containment(boxes: Floats, others: Floats) -> Floats:
    """Return, for each of `[N, M]` pairs, the fraction of the smaller box inside the other."""
    return np.maximum(compute_containment(boxes, others), compute_containment(others, boxes).T)


def apply_nms(boxes: Floats, scores: Floats, iou_threshold: float = SAME_OBJECT_IOU) -> Ints:
    """Return the indices left by greedy non-maximum suppression, best first."""
    order = np.argsort(-scores, kind="stable")
    return suppress_conflicts(order, compute_iou(boxes, boxes) >= iou_threshold)


def suppress_conflicts(order: Ints, conflicts: Bools) -> Ints:
    """Return the indices of `order` that conflict with no earlier kept one.

    `conflicts[i, j]` is true if keeping `j` suppresses `i`.
    """
    kept_indices, is_suppressed = [], np.zeros(len(conflicts), bool)
    for index in order.tolist():
        if not is_suppressed[index]:
            kept_indices.append(index)
            is_suppressed |= conflicts[:, index]
    return np.array(kept_indices, int)


def match_boxes(boxes: Floats, references: Floats) -> Ints:
    """Return the index of the reference that is the same object as each of `boxes`, or -1."""
    if not len(references):
        return np.full(len(boxes), -1)
    ious = compute_iou(boxes, references)
    return np.where(ious.max(axis=1) >= SAME_OBJECT_IOU, ious.argmax(axis=1), -1)
