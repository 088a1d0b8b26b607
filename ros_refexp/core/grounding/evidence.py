"""The head's scores for each candidate, and their merging across duplicates and grid passes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints, apply_sigmoid, apply_softmax
from ros_refexp.core.common.boxes import (
    SAME_OBJECT_IOU,
    apply_nms,
    compute_iou,
    compute_max_containment,
    denormalize_boxes,
)
from ros_refexp.core.grounding.query import Query, Slot
from ros_refexp.core.perception.scene import Cells

_GRID_WEIGHTS = (1, 2)
"""The relative weights of the coarse and the fine grid."""
_NESTED_CONTAINMENT = 0.85
"""The containment above which a box is a part or a group of a higher-ranked one."""
_MATCH_ODDS_SCALE = 3.5
"""Scales the odds in `match_probabilities`. Fitted to the validation split's ambiguous requests."""


@dataclass(frozen=True, eq=False)
class CandidateScores:
    """Candidates as parallel arrays, and the head's `outcome` for the request as a whole."""

    boxes: Floats
    attention: Floats
    """The probability of being the target."""
    fit: Floats
    """The probability of matching the expression, independently of the other candidates."""
    match: Floats
    """The encoder's logit for the subject phrase."""
    objectness: Floats
    """The encoder's logit for the top name in the vocabulary."""
    outcome: Floats
    """Log probabilities that zero, one or multiple objects match."""

    @classmethod
    def from_head_outputs(
        cls, outputs: Mapping[str, Floats], cells: Cells, query: Query, size: tuple[int, int]
    ) -> "CandidateScores":
        """Decode the head's `outputs` for one query over its candidate `cells`."""
        cell_count, subject = len(cells), query.phrases[: Slot.SUBJECT + 1]
        return cls(
            boxes=denormalize_boxes(outputs["corners"][:cell_count].clip(0, 1), size),
            attention=apply_softmax(outputs["attention"][:cell_count]),
            fit=apply_sigmoid(outputs["confidence"][:cell_count]),
            match=cells.match_phrases(subject)[:, 0] if subject.any() else cells.objectness,
            objectness=cells.objectness,
            outcome=np.log(apply_softmax(outputs["outcome"]) + 1e-6),
        )

    @property
    def ranking_scores(self) -> Floats:
        """The score by which distractors are ordered."""
        return np.maximum(self.fit, self.attention)

    @property
    def match_probabilities(self) -> Floats:
        """The probability that a person counts each candidate among the matching objects."""
        fit = self.fit.clip(2e-3, 1 - 2e-3)
        odds = _MATCH_ODDS_SCALE * np.sqrt((self.attention + 1e-3) * fit / (1 - fit))
        return np.asarray(odds / (1 + odds))

    @cached_property
    def distractor_indices(self) -> Ints:
        """The other objects that may be the target, by descending score, without nested boxes."""
        order = np.append(0, 1 + np.argsort(-self.ranking_scores[1:], kind="stable"))
        containment = compute_max_containment(self.boxes[order], self.boxes[order])
        is_nested = np.tril(containment > _NESTED_CONTAINMENT, -1).any(axis=1)
        return order[~is_nested][1:]

    def build_calibration_features(self) -> Floats:
        """Return the calibration's 11 input features."""
        distractor_fit = self.fit[self.distractor_indices[:1]].sum()
        probabilities = np.array([self.attention[0], self.fit[0], distractor_fit]).clip(
            2e-3, 1 - 2e-3
        )
        match_and_bias = np.array([self.match[0] / 2 + 1, 1], np.float64)
        parts = [self.outcome, np.log(probabilities), np.log1p(-probabilities), match_and_bias]
        return np.concatenate(parts).astype(np.float32)


def merge_candidates(grid_scores: Sequence[CandidateScores]) -> CandidateScores:
    """Merge the candidates of each object within and across grid passes; sort by attention."""
    boxes, attention, fit, match, objectness = (
        np.concatenate([getattr(scores, column) for scores in grid_scores])
        for column in ("boxes", "attention", "fit", "match", "objectness")
    )
    grid_weights = np.array(_GRID_WEIGHTS[: len(grid_scores)], np.float32) / sum(
        _GRID_WEIGHTS[: len(grid_scores)]
    )
    attention = attention * np.repeat(grid_weights, [len(scores.boxes) for scores in grid_scores])
    ious = compute_iou(boxes, boxes)
    representatives = apply_nms(
        boxes, (ious * (ious >= SAME_OBJECT_IOU)) @ attention + attention / 2
    )
    cluster_indices = (ious[representatives] >= SAME_OBJECT_IOU).argmax(axis=0)
    membership = cluster_indices == np.arange(len(representatives))[:, None]
    cluster_attention = membership @ attention
    order = np.argsort(-cluster_attention, kind="stable")
    weights = membership[order] * (attention + 1e-3 * fit + 1e-9)
    weights /= weights.sum(axis=1, keepdims=True) + 1e-20
    outcome = grid_weights @ np.array([scores.outcome for scores in grid_scores])
    fit, match, objectness = (weights @ column for column in (fit, match, objectness))
    return CandidateScores(
        weights @ boxes, cluster_attention[order], fit, match, objectness, outcome
    )
