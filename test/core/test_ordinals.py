"""Ordinal positions among objects of uncertain membership."""

import numpy as np
import pytest

from ros_refexp.core.spatial.ordinals import (
    OrdinalPosition,
    assign_positions,
    compute_poisson_binomial,
    compute_position_probabilities,
)

ROW = np.array([[x, 0, x + 50, 50] for x in (0, 100, 200, 300)], np.float32)


@pytest.mark.parametrize("box_count", [2, 3, 4])
@pytest.mark.parametrize("boxes", [ROW, ROW[::-1, [1, 0, 3, 2]]], ids=["row", "column"])
def test_assigned_positions_with_certain_members_identify_each_box(boxes, box_count):
    probabilities = [
        compute_position_probabilities(position, boxes[:box_count], np.ones(box_count))
        for position in assign_positions(boxes[:box_count])
    ]
    np.testing.assert_allclose(probabilities, np.eye(box_count), atol=0.02)


def test_position_probabilities_with_uncertain_member_split_between_neighbors():
    memberships = np.array([0.3, 1, 1, 1])
    np.testing.assert_allclose(
        compute_position_probabilities(OrdinalPosition("left"), ROW, memberships),
        [0.3, 0.7, 0, 0],
        atol=0.02,
    )
    np.testing.assert_allclose(
        compute_position_probabilities(OrdinalPosition("left", 1), ROW, memberships),
        [0, 0.3, 0.7, 0],
        atol=0.02,
    )
    np.testing.assert_allclose(
        compute_position_probabilities(OrdinalPosition("right"), ROW, memberships),
        [0, 0, 0, 1],
        atol=0.02,
    )


def test_position_probabilities_are_conditioned_on_sufficient_member_count():
    assert (
        compute_position_probabilities(OrdinalPosition("right"), ROW[:2], np.array([1, 0.3]))[1]
        > 0.9
    )
    assert (
        compute_position_probabilities(OrdinalPosition("middle"), ROW[:3], np.array([1, 1, 0.3]))[1]
        > 0.9
    )


@pytest.mark.parametrize(
    "position", [OrdinalPosition("middle"), OrdinalPosition("left", 2), OrdinalPosition("left", 7)]
)
def test_position_probabilities_of_undefined_position_are_near_zero(position):
    assert compute_position_probabilities(position, ROW[:2], np.ones(2)).max() < 0.01


def test_position_probabilities_of_top_in_level_row_are_below_half():
    assert compute_position_probabilities(OrdinalPosition("top"), ROW[:2], np.ones(2)).max() < 0.5


@pytest.mark.parametrize(
    ("probabilities", "expected"),
    [([], [1]), ([0.25], [0.75, 0.25]), ([0.5, 0.2], [0.4, 0.5, 0.1])],
)
def test_poisson_binomial_of_n_events_returns_pmf_of_zero_to_n(probabilities, expected):
    assert compute_poisson_binomial(np.array(probabilities)).tolist() == pytest.approx(expected)
