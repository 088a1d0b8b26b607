"""Score whether a cell's box holds one complete object, not a part, a group or background.

A small network reads each cell's relations to the others. Its input has no name, so training on
COCO's categories generalizes to any other.
"""

from dataclasses import dataclass

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_sigmoid
from ros_refexp.core.common.boxes import (
    apply_nms,
    compute_areas,
    compute_containment,
    compute_iou,
    compute_sizes,
    normalize_boxes,
)
from ros_refexp.core.perception.scene import Cells

_PRE_NMS_COUNT = 160
"""The number of cells, by objectness, that enter non-maximum suppression."""
_POST_NMS_COUNT = 96
"""The maximum number of proposals."""
_MIN_OBJECTNESS = -4.0
"""The objectness that a proposal must exceed."""
_AREA_PENALTY = 1.2
"""The extra objectness required of a full-image box, which any uniform background produces."""
_SAME_CATEGORY_SIMILARITY = 0.75
"""The cosine similarity above which two cells count as the same category."""


def select_proposals(cells: Cells, size: tuple[int, int]) -> Cells:
    """Return the cells that may hold an object, without near duplicates."""
    indices = np.argsort(-cells.objectness, kind="stable")[:_PRE_NMS_COUNT]
    thresholds = _MIN_OBJECTNESS + _AREA_PENALTY * compute_areas(cells.boxes[indices]) / (
        size[0] * size[1]
    )
    indices = indices[cells.objectness[indices] > thresholds]
    kept = apply_nms(cells.boxes[indices], cells.objectness[indices], 0.75)[:_POST_NMS_COUNT]
    return cells[indices[kept]]


def compute_proposal_features(cells: Cells, size: tuple[int, int]) -> Floats:
    """Return features of each proposal's own logits, its shape and its neighbors."""
    boxes, logits = normalize_boxes(cells.boxes, size), cells.objectness
    is_other = ~np.eye(len(cells), dtype=bool)
    same_category = is_other & (cells.embeddings @ cells.embeddings.T > _SAME_CATEGORY_SIMILARITY)
    ious, containment = compute_iou(boxes, boxes), compute_containment(boxes, boxes)
    area_ratios = np.minimum(compute_areas(boxes) / (compute_areas(boxes)[:, None] + 1e-9), 1)
    contains, is_contained = (
        (containment.T > 0.8) & (area_ratios < 0.7),
        (containment > 0.8) & (area_ratios.T < 0.7),
    )
    logit_margins = logits - logits[:, None]
    neighbor_masks = (
        is_other & (ious > 0.5),
        same_category & (ious > 0.25),
        same_category & (ious < 0.05),
        same_category & contains & (area_ratios > 0.15),
        is_other & contains & (area_ratios > 0.15),
        same_category & is_contained,
        is_other & is_contained,
        is_other & is_contained & (area_ratios.T > 0.25),
    )
    max_margins = [
        np.where(mask, logit_margins, -4).max(axis=1, initial=-4) / 2 for mask in neighbor_masks
    ]
    coverages = [
        ((mask & contains) * area_ratios * apply_sigmoid(logit_margins + 1)).sum(axis=1)
        for mask in (same_category, is_other)
    ]
    logit_features = [
        logits + 3,
        logits - logits.max(initial=-9) + 2,
        cells.shift * cells.scale / 4 + 1,
    ]
    shape_features = [
        *(np.log(compute_sizes(boxes) + 1e-3).T + 2),
        (np.abs(boxes - 0.5) > 0.49).sum(axis=1),
    ]
    columns = [*logit_features, *shape_features, *max_margins, *coverages, np.ones(len(cells))]
    return np.stack(columns, 1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class ProposalScorer:
    """An MLP with one hidden layer over `compute_proposal_features`. Fields are tensor keys."""

    hidden: Floats
    out: Floats

    def __call__(self, cells: Cells, size: tuple[int, int]) -> Floats:
        """Return the probability that each proposal holds one complete object."""
        features = compute_proposal_features(cells, size)
        return apply_sigmoid(np.maximum(features @ self.hidden, 0) @ self.out)
