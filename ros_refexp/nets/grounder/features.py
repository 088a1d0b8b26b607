"""Hand-crafted input features of the grounder's candidates: text matches and geometry."""

from typing import NamedTuple

import torch
from torch import Tensor

from ros_refexp.core.grounding.query import Slot
from ros_refexp.core.spatial.differences import LOCATION_DIFFERENCE_DIM, compute_location_difference

POSITION_FEATURE_COUNT = 14
"""The width of `compute_position_features`."""
MATCH_FEATURE_COUNT = 5 * len(Slot) + 2
"""The width of `compute_match_features`."""
OVERLAP_FEATURE_COUNT = 5
"""The width of `compute_overlap_features`."""
ORDER_FEATURE_COUNT = 5
"""The number of soft signs at the start of `PairFeatures.features`."""
PAIR_FEATURE_COUNT = ORDER_FEATURE_COUNT + LOCATION_DIFFERENCE_DIM + 10
"""The width of `PairFeatures.features`."""
MIN_LOGIT = -12.0
"""The logit of a cell that matches nothing."""


class PairFeatures(NamedTuple):
    """The geometry of candidate j relative to candidate i. Each field is `[B, N, N, ...]`."""

    features: Tensor
    """Starts with `ORDER_FEATURE_COUNT` signs: j is to the right, lower, nearer, larger, taller."""
    iou: Tensor
    containment: Tensor
    """The fraction of j's area that lies inside i."""
    gap: Tensor
    """The distance between the boxes' edges plus half the distance between their centers."""


def _compute_log_distances(distances: Tensor) -> tuple[Tensor, Tensor]:
    """Return a mask of the known distances, and their logarithms minus the mean of those."""
    has_distance = (distances > 0).to(distances.dtype)
    log_distances = distances.clamp(min=1e-2).log() * has_distance
    mean = log_distances.sum(1, keepdim=True) / has_distance.sum(1, keepdim=True).clamp(min=1)
    return has_distance, (log_distances - mean) * has_distance


def compute_position_features(boxes: Tensor, distances: Tensor) -> Tensor:
    """Return the position, size and relative distance of each `[B, N, 4]` box."""
    size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=5e-3)
    center = boxes[..., :2] + boxes[..., 2:] - 1
    has_distance, log_distance = _compute_log_distances(distances)
    parts = [4 * boxes - 2, 2 * center, 3 * center.abs() - 1, 4 * size - 1, size.log() + 2]
    return torch.cat([*parts, has_distance[..., None], 3 * log_distance[..., None]], dim=-1)


def compute_pair_features(boxes: Tensor, distances: Tensor, aspect: Tensor) -> PairFeatures:
    """Compare all pairs of boxes. Where both have a distance, nearness and size are metric."""

    def compute_pairwise_difference(values: Tensor) -> Tensor:
        return values[:, None] - values[:, :, None]

    aspect_scale = torch.stack([aspect.sqrt(), 1 / aspect.sqrt()], dim=-1)
    top_left, bottom_right = boxes[..., :2] * aspect_scale, boxes[..., 2:] * aspect_scale
    size = (bottom_right - top_left).clamp(min=5e-3)
    area = size[..., 0] * size[..., 1]
    offset = compute_pairwise_difference(top_left + bottom_right) / 2
    intersection_size = torch.minimum(bottom_right[:, None], bottom_right[:, :, None])
    intersection_size = intersection_size - torch.maximum(top_left[:, None], top_left[:, :, None])
    intersection_area = intersection_size[..., 0].relu() * intersection_size[..., 1].relu()
    iou = intersection_area / (area[:, None] + area[:, :, None] - intersection_area)
    containment = intersection_area / area[:, None]
    gap = ((-intersection_size).relu().square().sum(-1) + 1e-4).sqrt()
    center_distance = (offset.square().sum(-1) + 1e-4).sqrt()

    has_distance, log_distance = _compute_log_distances(distances)
    is_metric = has_distance[:, None] * has_distance[:, :, None]
    farther = compute_pairwise_difference(log_distance) * is_metric
    nearer = 20 * compute_pairwise_difference(bottom_right[..., 1]) * (1 - is_metric) - 15 * farther
    larger = 2 * (compute_pairwise_difference(area.log()) + 2 * farther)
    taller = 5 * (compute_pairwise_difference(size[..., 1].log()) + farther)
    order = torch.cat([30 * offset, torch.stack([nearer, larger, taller], dim=-1)], dim=-1)
    alignment = (intersection_size / torch.minimum(size[:, None], size[:, :, None])).clamp(min=-1)
    scalar_features = torch.stack(
        [iou, containment, containment.transpose(1, 2), 4 * gap, 3 * center_distance, 3 * farther],
        -1,
    )
    differences = (torch.cat(compute_location_difference(boxes), dim=-1) / 3).tanh()
    features = torch.cat(
        [order.tanh(), differences, 3 * offset, alignment, scalar_features], dim=-1
    )
    return PairFeatures(features, iou, containment, gap + center_distance / 2)


def compute_match_features(
    logits: Tensor, cosines: Tensor, objectness: Tensor, slot_mask: Tensor
) -> Tensor:
    """Encode `[B, N, slots]` logits: absolute, and relative to the best cell and to objectness."""
    max_logits = logits.amax(1, keepdim=True)
    features = [
        logits / 2 + 2,
        (logits - max_logits).exp() * 2,
        (logits - max_logits).clamp(min=-6) / 2,
        (logits - objectness[..., None]).clamp(min=-6) / 2,
        8 * cosines,
    ]
    modifier_gain = (logits[..., Slot.SUBJECT] - logits[..., Slot.NOUN]) * slot_mask[..., Slot.NOUN]
    candidate_features = torch.stack([modifier_gain.clamp(-4, 4), objectness / 2 + 1.5], dim=-1)
    return torch.cat([*(feature * slot_mask for feature in features), candidate_features], dim=-1)


def compute_overlap_features(logits: Tensor, pairs: PairFeatures) -> Tensor:
    """Measure each candidate's overlap with candidates of higher `[B, N]` `logits`.

    These features separate complete objects from duplicates, parts and groups.
    """
    is_distinct = (pairs.iou < 0.99).to(logits.dtype)
    competitor_weights = (logits[:, None] - logits[:, :, None]).sigmoid() * is_distinct
    inner, outer = pairs.containment.square(), pairs.containment.transpose(1, 2).square()
    max_overlaps = [
        (competitor_weights * overlap).amax(-1) for overlap in (pairs.iou, inner, outer)
    ]
    return 2 * torch.stack(
        [
            *max_overlaps,
            *((competitor_weights * overlap).sum(-1).log1p() for overlap in (inner, outer)),
        ],
        -1,
    )
