"""Merging candidates, and selecting the status from the outcome probabilities."""

from dataclasses import replace

import numpy as np
import pytest

from ros_refexp.core.common.results import Status
from ros_refexp.core.grounding.decision import select_status
from ros_refexp.core.grounding.evidence import CandidateScores, merge_candidates
from ros_refexp.training.grounder.validation import fit_calibration

LEFT = [0, 0, 10, 10]
LEFT_DUPLICATE = [0, 0, 10, 12]
RIGHT = [20, 0, 30, 10]
LEFT_PART = [1, 1, 3, 3]


def make_scores(boxes, attention):
    attention = np.array(attention, np.float32)
    return CandidateScores(np.array(boxes, np.float32), *[attention] * 4, np.zeros(3))


def test_merge_candidates_with_duplicate_boxes_sums_their_attention():
    merged = merge_candidates([make_scores([RIGHT, LEFT, LEFT_DUPLICATE], [0.4, 0.3, 0.3])])
    np.testing.assert_allclose(merged.boxes, [[0, 0, 10, 11], RIGHT], atol=1e-3)
    np.testing.assert_allclose(merged.attention, [0.6, 0.4])


def test_merge_candidates_when_grids_disagree_ranks_fine_grid_first():
    merged = merge_candidates([make_scores([LEFT], [1]), make_scores([RIGHT], [1])])
    np.testing.assert_allclose(merged.boxes, [RIGHT, LEFT])
    np.testing.assert_allclose(merged.attention, [2 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("probabilities", "expected_status"),
    [
        ([0.02, 0.94, 0.02, 0.02], Status.FOUND),
        ([0.05, 0.05, 0.85, 0.05], Status.AMBIGUOUS),
        ([0.02, 0.5, 0.03, 0.45], Status.AMBIGUOUS),
        ([0.85, 0.05, 0.05, 0.05], Status.NOT_FOUND),
        ([0.45, 0.5, 0.0, 0.05], Status.NOT_FOUND),
    ],
)
def test_select_status_returns_found_only_for_high_correct_probability(
    probabilities, expected_status
):
    status, candidates = select_status(
        make_scores([LEFT, RIGHT], [0.6, 0.4]), np.array(probabilities)
    )
    assert (status, candidates[0]) == (expected_status, 0)


def test_select_status_with_low_fit_returns_not_found():
    low_fit_scores = replace(make_scores([LEFT], [1]), fit=np.array([0.08]))
    assert select_status(low_fit_scores, np.array([0.2, 0.7, 0.05, 0.05]))[0] is Status.NOT_FOUND


@pytest.mark.parametrize("boxes", [[LEFT, RIGHT, LEFT_PART], [RIGHT, LEFT, LEFT_PART]])
def test_select_status_with_nested_box_excludes_it_from_candidates(boxes):
    _, candidates = select_status(
        make_scores(boxes, [0.4, 0.35, 0.25]), np.array([0.05, 0.05, 0.85, 0.05])
    )
    assert candidates.tolist() == [0, 1]


def test_select_status_with_low_confidence_and_no_distractor_returns_one_candidate():
    status, candidates = select_status(
        make_scores([LEFT, RIGHT], [0.98, 0.02]), np.array([0, 0.6, 0.1, 0.3])
    )
    assert (status, candidates.tolist()) == (Status.AMBIGUOUS, [0])


def test_fit_calibration_without_absent_cases_returns_prior():
    prior, features = np.ones((2, 4), np.float32), np.ones((200, 2), np.float32)
    assert fit_calibration(features, np.tile([1, 3], 100), np.ones(200), prior) is prior
