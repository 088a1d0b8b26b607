"""Rotating boxes with their image, and choosing the rotation from gravity."""

import cv2
import numpy as np
import pytest

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.rotation import (
    ImageRotation,
    compute_up_vector,
    round_rotation,
    select_rotation,
)


@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_rotate_box_at_any_angle_matches_rotated_pixels(angle):
    mask, box = np.zeros((48, 64), np.uint8), Box(5, 7, 20, 10)
    mask[7:17, 5:25] = 1
    rotation = ImageRotation(angle, (64, 48))
    assert rotation.rotate_box(box) == cv2.boundingRect(rotation.rotate_image(mask))
    assert rotation.inverse.rotate_box(rotation.rotate_box(box)) == box


@pytest.mark.parametrize("up", [(0, -1), (-1, 0), (0, 1), (1, 0)])
def test_select_rotation_moves_up_direction_to_top(up):
    image = np.zeros((3, 3), np.uint8)
    image[1 + up[1], 1 + up[0]] = 1
    angle = select_rotation(np.array([*up, -1]) / np.sqrt(2), None)
    assert ImageRotation(angle, (3, 3)).rotate_image(image)[0, 1] == 1


def test_select_rotation_near_45_degrees_has_hysteresis():
    rotations = [None]
    for roll in (40, 50, 44, 54, 60, 44, 36, 30, -50, -60):
        rotations.append(select_rotation(compute_up_vector(roll), rotations[-1]))
    assert rotations[1:] == [0, 0, 0, 0, 90, 90, 90, 0, 0, 270]


@pytest.mark.parametrize("previous", [None, 0, 180])
def test_select_rotation_with_vertical_optical_axis_returns_previous(previous):
    assert select_rotation(np.array([0.1, 0, -0.995]), previous) == previous


def test_round_rotation_with_nan_raises_input_error():
    with pytest.raises(InputError, match="degrees"):
        round_rotation(float("nan"))
