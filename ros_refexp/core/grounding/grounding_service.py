"""Ground a command in a scene: score the coarse grid, then the fine grid if uncertain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ros_refexp.core.command import Command
from ros_refexp.core.common.arrays import Floats, Tensors
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box, compute_iou, stack_corners
from ros_refexp.core.common.results import Answer
from ros_refexp.core.grounding.calibration import compute_outcome_probabilities
from ros_refexp.core.grounding.checkpoint import GrounderMetadata
from ros_refexp.core.grounding.decision import build_answer, can_skip_fine_grid
from ros_refexp.core.grounding.evidence import CandidateScores, merge_candidates
from ros_refexp.core.grounding.query import (
    Query,
    Slot,
    WordIndex,
    build_head_inputs,
    build_slot_phrases,
    select_candidate_cells,
)
from ros_refexp.core.language.mirroring import mirror_command
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells, Scene
from ros_refexp.core.spatial.box_depth import estimate_box_depths


@dataclass(frozen=True, eq=False)
class GroundingService:
    """The grounding procedure, independent of the backend that runs the text encoder and head."""

    metadata: GrounderMetadata
    calibration: Floats
    classifier: ObjectClassifier
    embed_phrases: Callable[[Sequence[str]], Floats]
    run_head: Callable[[Tensors], Tensors]
    facing: bool = False

    @cached_property
    def _word_index(self) -> WordIndex:
        return WordIndex(self.metadata.words)

    def ground_command(
        self,
        scene: Scene,
        command: Command,
        depth: Floats | None = None,
        allowed_boxes: Sequence[Box] | None = None,
        encode_fine_grid: Callable[[Scene], Cells] | None = None,
    ) -> Answer:
        """Find the object that `command` describes, restricted to `allowed_boxes` if given.

        `encode_fine_grid` is called if the coarse result is uncertain; None disables that pass.
        """
        query = self._build_query(mirror_command(command) if self.facing else command)
        allowed_corners = stack_corners(allowed_boxes) if allowed_boxes else None
        grid_cells = [scene.cells]
        grid_scores = [self._score_cells(scene.cells, query, scene.size, depth, allowed_corners)]
        scores = merge_candidates(grid_scores)
        probabilities = compute_outcome_probabilities(scores, self.calibration[0])
        if encode_fine_grid and not can_skip_fine_grid(probabilities):
            grid_cells.append(encode_fine_grid(scene))
            grid_scores.append(
                self._score_cells(grid_cells[-1], query, scene.size, depth, allowed_corners)
            )
            scores = merge_candidates(grid_scores)
            probabilities = compute_outcome_probabilities(scores, self.calibration[1])
        answer = build_answer(command, query, scores, probabilities, grid_cells, self.classifier)
        return replace(answer, goal_text=command.goal_text, used_fine_grid=len(grid_scores) > 1)

    def _build_query(self, command: Command) -> Query:
        texts = build_slot_phrases(command)
        phrases = np.zeros((len(texts), 512), np.float32)
        if filled_slots := [slot for slot, text in enumerate(texts) if text]:
            phrases[filled_slots] = self.embed_phrases([texts[slot] for slot in filled_slots])
        return Query(*self._word_index.encode_command(command), phrases)

    def _score_cells(
        self,
        cells: Cells,
        query: Query,
        size: tuple[int, int],
        depth: Floats | None,
        allowed_corners: Floats | None,
    ) -> CandidateScores:
        candidate_count = self.metadata.head.candidates
        if allowed_corners is not None:
            cells = _filter_allowed_cells(cells, query, allowed_corners)
        cells = cells[select_candidate_cells(cells, query, candidate_count)]
        distances = estimate_box_depths(depth, cells.boxes, size)
        inputs = build_head_inputs(cells, query, size, distances, candidate_count)
        outputs = self.run_head({name: values[None] for name, values in inputs.items()})
        outputs = {name: values[0] for name, values in outputs.items()}
        if allowed_corners is None:
            return CandidateScores.from_head_outputs(outputs, cells, query, size)
        ious = compute_iou(cells.boxes, allowed_corners)
        is_excluded = np.pad(ious.max(axis=1) < SAME_OBJECT_IOU, (0, candidate_count - len(cells)))
        outputs |= {name: outputs[name] - 30 * is_excluded for name in ("attention", "confidence")}
        scores = CandidateScores.from_head_outputs(outputs, cells, query, size)
        return replace(scores, boxes=allowed_corners[ious.argmax(axis=1)])


def _filter_allowed_cells(cells: Cells, query: Query, allowed_corners: Floats) -> Cells:
    """Keep only allowed and landmark cells, so that "left" is relative to the allowed boxes."""
    ious = compute_iou(cells.boxes, allowed_corners)
    is_allowed = (ious >= np.minimum(ious.max(axis=0), SAME_OBJECT_IOU)).any(axis=1)
    landmarks = query.phrases[Slot.LANDMARK : Slot.EXCLUDED]
    logits = cells.match_phrases(landmarks[landmarks.any(axis=1)])
    return cells[is_allowed | (logits > logits.max(axis=0) - 1.5).any(axis=1)]
