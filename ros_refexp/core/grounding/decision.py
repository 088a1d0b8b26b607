"""Decide FOUND, AMBIGUOUS or NOT_FOUND from the outcome probabilities, and give the reason."""

from collections.abc import Sequence

import numpy as np

from ros_refexp.core.command import Command, Role
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Status
from ros_refexp.core.grounding.calibration import Outcome
from ros_refexp.core.grounding.evidence import CandidateScores
from ros_refexp.core.grounding.query import Query, Slot
from ros_refexp.core.perception.detection import compute_person_mask
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells

SKIP_FINE_GRID_CONFIDENCE = 0.75
"""The confidence at which the coarse grid's result is final."""
MIN_FOUND_CONFIDENCE = 0.65
"""The minimum confidence of a FOUND answer."""
_MIN_FIT_PROBABILITY = 0.3
"""The minimum `fit` of a FOUND target. It guards request types that are rare in calibration."""
MAX_CANDIDATES = 8
"""The maximum length of `Answer.candidates`."""
_MIN_PRESENT_LOGIT = -3.0
"""The logit below which a phrase is reported as absent from the image."""


def can_skip_fine_grid(probabilities: Floats) -> bool:
    """Return whether the coarse grid's confidence makes a fine-grid pass unnecessary."""
    return bool(probabilities[Outcome.CORRECT] >= SKIP_FINE_GRID_CONFIDENCE)


def select_status(scores: CandidateScores, probabilities: Floats) -> tuple[Status, Ints]:
    """Return the status and the indices of its candidates, the top candidate first."""
    distractors = scores.distractor_indices
    has_high_fit = scores.fit[distractors] > 0.3 * scores.fit.max()
    is_candidate = scores.attention[distractors] > np.where(has_high_fit, 0.02, 0.1)
    is_candidate[:1] |= probabilities[Outcome.MULTIPLE] > 0.3
    indices = np.append(0, distractors[is_candidate])[:MAX_CANDIDATES]
    if (
        probabilities[Outcome.CORRECT] >= MIN_FOUND_CONFIDENCE
        and scores.fit[0] >= _MIN_FIT_PROBABILITY
    ):
        return Status.FOUND, indices
    ambiguity = probabilities[Outcome.MULTIPLE] + probabilities[Outcome.INCORRECT] / 2
    return Status.AMBIGUOUS if ambiguity > probabilities[
        Outcome.ABSENT
    ] else Status.NOT_FOUND, indices


def build_answer(
    command: Command,
    query: Query,
    scores: CandidateScores,
    probabilities: Floats,
    grid_cells: Sequence[Cells],
    classifier: ObjectClassifier,
) -> Answer:
    """Build the `Answer` to `command`. `grid_cells` holds the cells of each grid pass."""
    status, indices = select_status(scores, probabilities)
    boxes = scores.boxes[indices]
    weights = scores.attention[indices].clip(max=1).tolist()
    labels = classifier.label_boxes(boxes, grid_cells[-1])
    person_masks = [
        compute_person_mask(boxes, cells, classifier.vocabulary) for cells in grid_cells
    ]
    is_person = np.max(person_masks, axis=0).tolist()
    candidates = tuple(map(Candidate, map(Box.from_corners, boxes), labels, weights, is_person))
    if status is Status.FOUND:
        message = f'Found "{command.expression}".'
    elif status is Status.AMBIGUOUS and len(candidates) == 1:
        message = f'I see one thing that may be "{command.expression}", but I am not sure.'
    elif status is Status.AMBIGUOUS:
        message = f'"{command.expression}" could be any of {len(candidates)} objects.'
    else:
        message = _explain_not_found(command, query, probabilities, grid_cells)
    attention = np.column_stack([scores.boxes, scores.attention])
    distinct_indices = np.append(0, scores.distractor_indices)
    matches = np.column_stack([scores.boxes, scores.match_probabilities])[distinct_indices]
    confidence = float(probabilities[Outcome.CORRECT])
    return Answer(
        status, message, confidence, candidates, attention=attention, match_probabilities=matches
    )


def _explain_not_found(
    command: Command, query: Query, probabilities: Floats, grid_cells: Sequence[Cells]
) -> str:
    noun, modifier = command.phrase(Role.NOUN), command.phrase(Role.MODIFIER)
    max_logits = np.max(
        [cells.match_phrases(query.phrases).max(axis=0) for cells in grid_cells], axis=0
    )
    is_absent = probabilities[Outcome.ABSENT] >= 0.5
    if is_absent and noun and max_logits[Slot.NOUN] < _MIN_PRESENT_LOGIT:
        return f"I see no {noun}."
    for slot, role in (
        (Slot.LANDMARK, Role.LANDMARK),
        (Slot.SECOND_LANDMARK, Role.SECOND_LANDMARK),
    ):
        if command.phrase(role) and max_logits[slot] < _MIN_PRESENT_LOGIT:
            return f'I see no {command.phrase(role)}, so I cannot find "{command.expression}".'
    if not is_absent:
        return f'I cannot make out "{command.expression}" well enough to be sure.'
    if noun and not command.phrase(Role.LANDMARK, Role.EXCLUDED) and len(command.words) <= 4:
        return f"I see no {modifier} {noun}." if modifier else f"I see no such {noun}."
    return f'Nothing that I see fits "{command.expression}".'
