"""The Python API, with the shipped weights, on images outside the training data."""

import cv2
import numpy as np
import pytest
from skimage.data import coffee

from ros_refexp.core.common.boxes import compute_iou
from ros_refexp.core.common.rotation import ImageRotation
from ros_refexp.core.dialogue.manager import Dialogue, DialogueCallbacks
from ros_refexp.pipeline import Box, InputError, Options, Pipeline, Status

MOTORCYCLE_BOX = Box(115, 75, 575, 375)


@pytest.fixture(scope="module")
def scene(pipeline, garage_image):
    return pipeline.see(garage_image)


@pytest.fixture(scope="module")
def two_cups(pipeline):
    image = np.full((480, 640, 3), (120, 70, 40), np.uint8)
    image[130:370, 20:300] = image[130:370, 340:620] = cv2.resize(coffee()[:, 60:520], (280, 240))
    return pipeline.see(image)


def compute_box_iou(box, other):
    return compute_iou(box.corners[None], other.corners[None]).item()


@pytest.mark.parametrize(
    "text", ["motorbike", "get the motorcycle", "Robot, could you bring me the MOTORCYCLE please?"]
)
def test_ground_with_present_object_returns_its_box(pipeline, scene, text):
    assert compute_box_iou(pipeline.ground(scene, text).box, MOTORCYCLE_BOX) > 0.7


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("the giraffe", "no giraffe"),
        ("the giraffe on the left", "no giraffe"),
        ("the nearest banana", "no banana"),
        ("the motorcycle next to the giraffe", "giraffe"),
    ],
)
def test_ground_with_absent_object_names_it_in_message(pipeline, scene, text, expected_message):
    answer = pipeline.ground(scene, text)
    assert (answer.status, answer.box) == (Status.NOT_FOUND, None)
    assert expected_message in answer.message


def test_ground_with_wrong_color_returns_not_found(pipeline, two_cups):
    assert pipeline.ground(two_cups, "the green cup").status is Status.NOT_FOUND


@pytest.mark.parametrize("level", [40, 128, 255])
def test_ground_on_uniform_image_returns_not_found(pipeline, level):
    blank_scene = pipeline.see(np.full((480, 640, 3), level, np.uint8))
    for text in (
        "the cup",
        "the left one",
        "the white box",
        "the black thing",
        "the cup on the left",
    ):
        assert pipeline.ground(blank_scene, text).status is Status.NOT_FOUND, text


@pytest.mark.parametrize("gain", [0, 0.05])
def test_ground_and_describe_on_dark_image_report_too_dark(pipeline, garage_image, gain):
    dark_scene = pipeline.see((garage_image * gain).astype(np.uint8))
    answer = pipeline.ground(dark_scene, "the motorcycle")
    assert (answer.status, "too dark" in answer.message) == (Status.NO_IMAGE, True)
    with pytest.raises(InputError, match="too dark"):
        pipeline.describe(dark_scene)


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_see_with_rotation_gives_upright_results_in_source_pixels(pipeline, two_cups, rotation):
    to_sensor = ImageRotation(-rotation % 360, two_cups.size)
    scene = pipeline.see(np.rot90(two_cups.image, rotation // 90), rotation)
    depth = np.tile(np.repeat([1.2, 0.7], 32), (48, 1))
    left, right = (pipeline.ground(two_cups, f"the {side} cup").box for side in ("left", "right"))
    assert pipeline.ground(scene, "the left cup").box == to_sensor.rotate_box(left)
    nearest = pipeline.ground(scene, "the nearest cup", np.rot90(depth, rotation // 90))
    assert compute_box_iou(nearest.candidates[0].box, to_sensor.rotate_box(right)) > 0.7
    among = [to_sensor.rotate_box(right)]
    assert pipeline.ground(scene, "the cup", among=among).candidates[0].box == among[0]
    expected_boxes = to_sensor.rotate_corners(pipeline.objects(two_cups).cells.boxes)
    assert pipeline.objects(scene).cells.boxes == pytest.approx(expected_boxes, abs=0.01)
    (description,) = pipeline.describe(scene, among[0])
    assert description.box == among[0]
    assert description.expression == pipeline.describe(two_cups, right)[0].expression


def test_ground_with_identical_objects_is_ambiguous_unless_side_is_given(pipeline, two_cups):
    answer = pipeline.ground(two_cups, "the cup")
    assert answer.status is Status.AMBIGUOUS
    assert sorted(candidate.box.x > 320 for candidate in answer.candidates) == [False, True]
    assert pipeline.ground(two_cups, "the left cup").box.x < 320
    assert pipeline.ground(two_cups, "the cup on the right").box.x > 320


def test_resolve_reply_with_ordinal_selects_between_identical_objects(pipeline, two_cups):
    command, dialogue = pipeline.parse("the cup"), Dialogue(pipeline.parse)
    answer = pipeline.ground(two_cups, command)
    assert (answer.match_probabilities[:, 4] > 0.5).sum() == 2
    callbacks = DialogueCallbacks(
        lambda text, among: pipeline.ground(two_cups, text, among=among),
        lambda box: pipeline.describe(two_cups, box)[0],
    )
    for text, expects_left in (
        ("the first from the left", True),
        ("the first from the right", False),
    ):
        dialogue.respond_to_request(command, answer, callbacks, 0)
        assert (dialogue.resolve_reply(text, 1).answer.box.x < 320) == expects_left
    dialogue.respond_to_request(command, answer, callbacks, 0)
    assert dialogue.resolve_reply("the middle one", 1).answer.status is Status.AMBIGUOUS


def test_ground_with_facing_option_swaps_left_and_right(two_cups):
    with Pipeline(Options(facing=True)) as facing_pipeline:
        assert facing_pipeline.ground(two_cups, "the left cup").box.x > 320


@pytest.mark.parametrize("right_is_nearer", [False, True])
def test_ground_nearest_with_depth_selects_smaller_depth(pipeline, two_cups, right_is_nearer):
    depth = np.tile(np.repeat([1.2, 0.7] if right_is_nearer else [0.7, 1.2], 32), (48, 1))
    top_candidate = pipeline.ground(two_cups, "the nearest cup", depth).candidates[0]
    assert (top_candidate.box.x > 320) == right_is_nearer


def test_ground_with_part_name_returns_box_of_part(pipeline, scene):
    assert compute_box_iou(pipeline.ground(scene, "the headlight").box, Box(509, 125, 54, 60)) > 0.5


def test_ground_with_destination_returns_goal_text(pipeline, scene):
    answer = pipeline.ground(scene, "put the motorcycle on the shelf")
    assert compute_box_iou(answer.box, MOTORCYCLE_BOX) > 0.7
    assert answer.goal_text == "on the shelf"


def test_ground_with_high_confidence_does_not_use_fine_grid(pipeline, garage_image):
    scene = pipeline.see(garage_image)
    coarse_answer = pipeline.ground(scene, "the motorcycle")
    assert scene.fine_cells is None
    pipeline.look_closer(scene)
    assert pipeline.ground(scene, "the motorcycle") == coarse_answer


def test_ground_on_resized_image_returns_source_pixels(pipeline, garage_image):
    large_scene = pipeline.see(cv2.resize(garage_image, None, fx=5, fy=4))
    expected_box = Box(*(np.array(MOTORCYCLE_BOX) * [5, 4, 5, 4]))
    assert compute_box_iou(pipeline.ground(large_scene, "the motorcycle").box, expected_box) > 0.7


@pytest.mark.parametrize(
    "text", ["", "stop", "don't touch the motorcycle", "[BLANK_AUDIO]", "x" * 1001]
)
def test_ground_with_non_request_text_returns_bad_request(pipeline, scene, text):
    answer = pipeline.ground(scene, text)
    assert (answer.status, answer.candidates) == (Status.BAD_REQUEST, ())
    assert answer.message


@pytest.mark.parametrize(
    "image", ["photo.jpg", np.zeros((4, 4)), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_see_with_non_rgb_input_raises_input_error(pipeline, image):
    with pytest.raises(InputError, match="image must be"):
        pipeline.see(image)
