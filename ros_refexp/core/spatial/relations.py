"""Geometric definitions of position and relation words, for training labels and descriptions."""

from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.common.boxes import (
    compute_areas,
    compute_centers,
    compute_containment,
    compute_sizes,
)


class RankingScale(NamedTuple):
    """A quantity that ranks objects. Two values within `margin` are indistinguishable."""

    values: Floats
    margin: float


def compute_ranking_scales(boxes: Floats, distances: Floats | None) -> dict[str, RankingScale]:
    """Return the scales of normalized `boxes`. Each key names the minimum of its scale."""
    x, y = compute_centers(boxes).T
    log_depth = np.zeros(len(boxes)) if distances is None else np.log(distances)
    depth_scale = (
        RankingScale(-boxes[:, 3], 0.04) if distances is None else RankingScale(log_depth, 0.06)
    )
    ascending_scales = {
        ("left", "right"): RankingScale(x, 0.025),
        ("top", "bottom"): RankingScale(y, 0.05),
        ("near", "far"): depth_scale,
        ("small", "big"): RankingScale(np.log(compute_areas(boxes) + 1e-6) + 2 * log_depth, 0.3),
        ("short", "tall"): RankingScale(
            np.log(compute_sizes(boxes)[:, 1] + 1e-6) + log_depth, 0.17
        ),
    }
    return {
        name: RankingScale(sign * scale.values, scale.margin)
        for names, scale in ascending_scales.items()
        for name, sign in zip(names, (1, -1), strict=True)
    }


def find_object_at_rank(scale: RankingScale, rank: int) -> int | None:
    """Return the index of the object at `rank`, or None if a neighbor is within the margin."""
    order = np.argsort(scale.values)
    neighbor_values = scale.values[order[max(rank - 1, 0) : rank + 2]]
    return int(order[rank]) if (np.diff(neighbor_values) > scale.margin).all() else None


def compute_landmark_distances(boxes: Floats, landmark: Floats) -> Floats:
    """Return each box's edge distance to `landmark`, plus 0.3 times its center distance."""
    edge_gaps = np.maximum(boxes[:, :2] - landmark[2:], landmark[:2] - boxes[:, 2:]).clip(min=0)
    center_offsets = compute_centers(boxes) - compute_centers(landmark)
    return np.asarray(np.hypot(*edge_gaps.T) + 0.3 * np.hypot(*center_offsets.T))


def evaluate_relations(
    boxes: Floats, landmark: Floats, depth_offsets: Floats
) -> dict[str, tuple[Bools, Bools]]:
    """Return, for each relation, masks of the boxes that clearly and that possibly satisfy it.

    `depth_offsets` is each box's depth beyond `landmark`, in just-noticeable differences.
    """
    dx, dy = (compute_centers(boxes) - compute_centers(landmark)).T
    mean_width, mean_height = ((compute_sizes(boxes) + compute_sizes(landmark)) / 2).T
    distances = compute_landmark_distances(boxes, landmark)
    in_landmark = compute_containment(boxes, landmark[None])[:, 0]
    covers_landmark = compute_containment(landmark[None], boxes)[0]
    in_row, in_column = np.abs(dy) < 1.2 * mean_height, np.abs(dx) < 0.8 * mean_width
    is_separate = np.maximum(in_landmark, covers_landmark) < 0.7
    near_column = np.abs(dx) < 1.6 * mean_width
    is_close = distances < 0.25
    return {
        "next to": ((distances < 0.12) & is_separate, distances < 0.3),
        "left of": ((dx < -0.6 * mean_width) & in_row, dx < 0),
        "right of": ((dx > 0.6 * mean_width) & in_row, dx > 0),
        "above": ((dy < -0.8 * mean_height) & in_column, (dy < 0) & near_column),
        "below": ((dy > 0.7 * mean_height) & in_column, (dy > 0) & near_column),
        "behind": ((depth_offsets > 1) & in_column & is_close, (depth_offsets > 0) & near_column),
        "in front of": (
            (depth_offsets < -1) & in_column & is_close,
            (depth_offsets < 0) & near_column,
        ),
        "on": ((in_landmark > 0.7) & (covers_landmark < 0.6), in_landmark > 0.1),
        "holding": ((covers_landmark > 0.7) & (in_landmark < 0.6), covers_landmark > 0.1),
    }
