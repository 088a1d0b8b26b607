"""Node tests of target tracking, the services and the visualization outputs."""

import subprocess
import sys
from itertools import chain, repeat
from pathlib import Path

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, RegionOfInterest
from synthetic_scenes import (
    LEFT_PX,
    MIDDLE_PX,
    RIGHT_PX,
    create_messages,
    get_position,
    get_stamp_ns,
    is_centered_at,
    render_table,
    render_wall_depth,
)
from visualization_msgs.msg import Marker, MarkerArray

from ros_refexp.core.visualization import GREEN
from ros_refexp.msg import Object, Target
from ros_refexp.ros.images import to_rgb
from ros_refexp.ros.testing.sample_scene import create_sample_messages

CUP_AND_CAT_MESSAGES = create_messages(
    render_table(LEFT_PX, cat_center=RIGHT_PX), render_wall_depth()
)
"""A cup on the left and a cat on the right, with depth at 1 m."""
PREGRASP_EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "pregrasp.py"
"""The example client that prints a pregrasp pose."""


def test_left_cup_moved_to_the_right_remains_the_target(harness):
    harness.publish_frame(create_messages(render_table((100, 110), (320, 370))), rate=20)
    answer = harness.request_answer("the left cup")
    for x in range(155, 541, 55):
        harness.publish_frame(create_messages(render_table((x, 110), (320, 370))))
    update = harness.wait_for_update()
    assert is_centered_at(update.object, (540, 110))
    assert (update.object.id, update.request_id) == (answer.object.id, answer.request_id)
    assert update.text == "the left cup"


def test_target_is_tracked_when_a_pan_moves_a_distractor_to_its_position(harness):
    texture = np.random.default_rng(0).normal(0, 9, (12, 24, 1)).repeat(3, axis=2)
    panorama = np.hstack([render_table((320, 300), (540, 300)), render_table()])
    panorama = (panorama + cv2.resize(texture, (1280, 480))).clip(0, 255).astype(np.uint8)
    harness.publish_frame(create_messages(panorama[:, :640]), rate=20)
    answer = harness.request_answer("the left cup")
    for x in range(55, 221, 55):
        harness.publish_frame(create_messages(panorama[:, x : x + 640]))
    update = harness.wait_for_update()
    assert is_centered_at(update.object, (100, 300))
    assert update.object.id == answer.object.id


def test_target_that_swaps_with_a_distractor_between_encoded_frames_is_tracked(harness):
    def create_rotated_pair(angle_rad):
        offset = np.rint([130 * np.cos(angle_rad), 110 * np.sin(angle_rad)]).astype(int)
        return create_messages(render_table(*np.add((320, 240), [-offset, offset])))

    frames = [create_rotated_pair(angle_rad) for angle_rad in np.linspace(0, 0.97 * np.pi, 16)]
    harness.publish_frame(frames[0], rate=20)
    answer = harness.request_answer("the left cup")
    # At 1 Hz, the swap spans only two or three encoded frames.
    harness.set_parameter("max_rate", 1.0)
    harness.start_camera(chain(frames, repeat(frames[-1])).__next__)
    for _ in range(3):
        update = harness.wait_for_update()
    assert is_centered_at(update.object, (450, 240))
    assert update.object.id == answer.object.id


def test_removed_target_with_a_distractor_stays_lost_and_has_no_pose(harness):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.publish_frame(create_messages(render_table(LEFT_PX, RIGHT_PX), render_wall_depth()))
    harness.request_answer("the left cup")
    removal_time_ns = get_stamp_ns(
        harness.publish_frame(create_messages(render_table(RIGHT_PX), render_wall_depth()))
    )
    assert [harness.wait_for_update().status for _ in range(3)] == [Target.LOST] * 3
    assert all(get_stamp_ns(pose) < removal_time_ns for pose in poses.messages)


def test_target_and_distractor_moved_during_camera_outage_give_lost(harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX, RIGHT_PX)))
    harness.request_answer("the left cup")
    start_index = len(harness.targets.messages)
    harness.stop_camera()
    harness.targets.wait_for_message(lambda target: target.status == Target.NO_IMAGE, start_index)
    harness.publish_frame(create_messages(render_table((200, 260), (440, 260))))
    assert harness.wait_for_update().status == Target.LOST


def test_occluded_target_is_lost_and_reacquired_with_the_same_id(harness):
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    answer = harness.request_answer("the cat")
    harness.publish_frame(create_messages(render_table(LEFT_PX), render_wall_depth()))
    lost_update = harness.wait_for_update()
    assert (lost_update.status, lost_update.object) == (Target.LOST, Object())
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    found_update = harness.wait_for_update(lambda target: target.status == Target.FOUND)
    assert found_update.object.id == answer.object.id


def test_select_target_sets_a_known_id_rejects_an_unknown_one_and_clears_on_zero(harness):
    (cat,) = (
        scene_object
        for scene_object in harness.publish_frame(CUP_AND_CAT_MESSAGES).objects
        if is_centered_at(scene_object, RIGHT_PX)
    )
    assert harness.select_target(cat.id).success
    assert harness.wait_for_update().object.id == cat.id
    response = harness.select_target(987_654)
    assert (response.success, "987654" in response.message) == (False, True)
    assert harness.wait_for_update().object.id == cat.id
    assert harness.select_target(0).success
    assert harness.has_no_target()


def test_target_not_listed_on_objects_has_a_consistent_id(harness):
    harness.publish_frame(create_sample_messages())
    answer = harness.request_answer("the headlight")
    assert answer.object.id > 0
    assert (
        answer.candidates[0].id
        == harness.ground_expression("the headlight").object.id
        == answer.object.id
    )
    assert harness.describe_object(object_id=answer.object.id).status == Target.FOUND
    assert harness.request_answer("don't touch the headlight").status == Target.NOT_FOUND


def test_ground_expression_does_not_change_the_target(harness):
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    initial_answer = harness.request_answer("the cup")
    query_answer = harness.ground_expression("the cat")
    assert is_centered_at(query_answer.object, RIGHT_PX)
    assert query_answer.object.has_pose
    assert query_answer.object.id not in (0, initial_answer.object.id)
    assert harness.ground_expression("stop").status == Target.BAD_REQUEST
    assert harness.wait_for_update().object.id == initial_answer.object.id


def test_request_with_an_image_needs_no_camera_and_gives_no_ids_or_poses(harness):
    image = create_messages(render_table(MIDDLE_PX)).image
    answer = harness.ground_expression("the cup", image=image)
    assert is_centered_at(answer.object, MIDDLE_PX)
    assert answer.header == image.header
    scene_objects = [
        answer.object,
        *(description.object for description in harness.describe_object(image=image).descriptions),
    ]
    assert len(scene_objects) > 1
    assert {(scene_object.id, scene_object.has_pose) for scene_object in scene_objects} == {
        (0, False)
    }
    rejected_answer = harness.ground_expression(
        "the cup", image=Image(width=9, height=9, step=27, encoding="rgb8")
    )
    assert (rejected_answer.status, "truncated" in rejected_answer.message) == (
        Target.BAD_REQUEST,
        True,
    )


def test_description_by_id_or_box_grounds_to_the_same_object(harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX, RIGHT_PX)))
    cup = harness.ground_expression("the right cup").object
    for request_fields in ({"object_id": cup.id}, {"box": cup.box}):
        response = harness.describe_object(**request_fields)
        (description,) = response.descriptions
        assert (response.status, description.object.id) == (Target.FOUND, cup.id)
        assert description.unambiguous
        assert harness.ground_expression(description.expression).object.id == cup.id


@pytest.mark.parametrize(
    ("request_fields", "expected_status", "cause"),
    [
        ({"object_id": 987_654}, Target.NOT_FOUND, "987654"),
        ({"box": RegionOfInterest(x_offset=900, width=9, height=9)}, Target.BAD_REQUEST, "outside"),
        ({"box": RegionOfInterest(x_offset=9, y_offset=9)}, Target.BAD_REQUEST, "box"),
        ({"object_id": 1, "image": CUP_AND_CAT_MESSAGES.image}, Target.BAD_REQUEST, "live camera"),
    ],
)
def test_describe_object_with_invalid_request_names_the_cause(
    harness, request_fields, expected_status, cause
):
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    response = harness.describe_object(**request_fields)
    assert (response.status, response.descriptions) == (expected_status, [])
    assert cause in response.message


def test_debug_image_and_markers_show_the_target(harness):
    debug_images = harness.collect_messages(Image, "debug_image")
    marker_arrays = harness.collect_messages(MarkerArray, "markers")
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    cup = harness.request_answer("the cup").object
    harness.wait_for_update()
    debug_image = to_rgb(debug_images.wait_for_message())
    edge_pixel = debug_image[cup.box.y_offset + cup.box.height // 2, cup.box.x_offset]
    assert tuple(edge_pixel) == GREEN
    markers = marker_arrays.wait_for_message(lambda array: len(array.markers) > 1).markers
    (box_marker,) = (
        marker for marker in markers if marker.type == Marker.CUBE and marker.id == cup.id
    )
    assert get_position(box_marker.pose) == pytest.approx(get_position(cup.pose), abs=0.03)
    assert box_marker.scale.x == pytest.approx(cup.size.x, abs=0.05)


def test_pregrasp_example_prints_a_pose_offset_from_the_target(harness):
    harness.publish_frame(CUP_AND_CAT_MESSAGES)
    command = [sys.executable, PREGRASP_EXAMPLE_PATH, "pick up the cup", "--ros-args", "-r"]
    output = subprocess.check_output(
        [*command, f"__ns:={harness.namespace}"], text=True, timeout=90
    )
    output_fields = {line.split()[0]: line.split()[1:] for line in output.splitlines()}
    cup = harness.wait_for_update().object
    offset = np.array(output_fields["position"], float) - get_position(cup.pose)
    assert output_fields["frame"] == ["camera_optical"]
    assert np.linalg.norm(offset) == pytest.approx(0.1 + cup.size.z / 2, abs=0.005)
