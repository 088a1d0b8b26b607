"""Convert candidate scores to calibrated probabilities of each outcome."""

from enum import IntEnum

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_sigmoid, apply_softmax
from ros_refexp.core.grounding.evidence import CandidateScores

GRID_COUNT = 2
"""The maximum number of grid passes: the coarse grid, then optionally the fine grid."""
_EMPTY_SCENE_LOGIT = -4.5
"""A box whose subject logit and objectness are both below this is treated as empty."""


class Outcome(IntEnum):
    """The true outcome of a request and its top candidate. Values 0 to 2 equal `Status` values."""

    ABSENT = 0
    CORRECT = 1
    MULTIPLE = 2
    INCORRECT = 3


def build_identity_calibration() -> Floats:
    """Return `[GRID_COUNT, features, outcomes]` weights that keep the head's probabilities."""
    weights = np.zeros((GRID_COUNT, 11, len(Outcome)), np.float32)
    weights[:, [0, 1, 2, 1], list(Outcome)] = 1
    weights[:, [3, 6], [Outcome.CORRECT, Outcome.INCORRECT]] = 1
    return weights


def compute_outcome_probabilities(scores: CandidateScores, calibration: Floats) -> Floats:
    """Return the probability of each `Outcome`. `calibration` is `[features, outcomes]`."""
    probabilities = apply_softmax(scores.build_calibration_features() @ calibration)
    # The head was not trained on empty scenes, and would match "the left one" to a blank wall.
    top_logit = np.maximum(scores.match, scores.objectness)[:1]
    presence = apply_sigmoid(4 * (top_logit - _EMPTY_SCENE_LOGIT))
    absent_one_hot = np.eye(len(Outcome))[Outcome.ABSENT]
    return np.asarray(presence * probabilities + (1 - presence) * absent_one_hot)
