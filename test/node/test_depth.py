"""Node tests of depth input and pose output."""

from itertools import cycle

import cv2
import numpy as np
import pytest
import skimage.data
from geometry_msgs.msg import PoseStamped
from sensor_msgs.msg import Image, PointCloud2
from support.image_messages import make_raw_image
from synthetic_scenes import (
    CAMERA_INTRINSICS,
    LEFT_PX,
    MIDDLE_PX,
    RIGHT_PX,
    create_messages,
    get_position,
    is_centered_at,
    render_cup_depth,
    render_table,
    render_wall_depth,
    set_camera_header,
)

from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import to_box
from ros_refexp.ros.testing.camera_publisher import create_camera_info, create_depth_message

CUP_MESSAGES = create_messages(render_table(MIDDLE_PX), render_wall_depth())
"""One cup in the middle, with depth at 1 m."""


def request_cup(harness, **overrides):
    """Publish `CUP_MESSAGES` with `overrides`, and return the FOUND answer to "the cup"."""
    harness.publish_frame(CUP_MESSAGES._replace(**overrides))
    harness.wait_for_frame()
    answer = harness.request_answer("the cup")
    assert answer.status == Target.FOUND
    return answer


def set_frame_id(message, frame_id):
    message.header.frame_id = frame_id
    return message


def test_pose_and_points_have_the_source_frame_header(harness):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    clouds = harness.collect_messages(PointCloud2, "target/points")
    answer = request_cup(harness)
    pose = poses.wait_for_message(lambda pose: pose.header == answer.header, start_index=0)
    cloud = clouds.wait_for_message(lambda cloud: cloud.header == answer.header, start_index=0)
    assert pose.pose == answer.object.pose
    assert get_position(pose.pose) == pytest.approx([0, 0.08, 1], abs=0.06)
    points = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, 3)
    assert points[:, 2] == pytest.approx(1)


def test_depth_in_other_units_and_resolutions_gives_the_same_pose(harness):
    expected = get_position(request_cup(harness).object.pose)
    for raw_depth, shape, scale in [(1000, (480, 640), 0.001), (10_000, (240, 320), 0.0001)]:
        assert harness.set_parameter("depth_scale", scale).successful
        answer = request_cup(
            harness,
            depth=set_camera_header(make_raw_image(np.full(shape, raw_depth, np.uint16), "16UC1")),
        )
        assert get_position(answer.object.pose) == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (
            {"depth": set_frame_id(create_depth_message(render_wall_depth()), "depth_optical")},
            "not aligned",
        ),
        ({"depth": create_depth_message(render_wall_depth()[:300])}, "not aligned"),
        ({"depth": create_depth_message(render_wall_depth(np.nan))}, "no depth"),
        ({"depth": create_depth_message(render_wall_depth(0))}, "no depth"),
        (
            {"depth": set_camera_header(make_raw_image(render_table(), "rgb8"))},
            "not a depth encoding",
        ),
        ({"depth": None}, "depth"),
    ],
)
def test_invalid_depth_gives_a_box_and_a_reason_but_no_pose(harness, overrides, reason):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    answer = request_cup(harness, **overrides)
    assert not answer.object.has_pose
    assert reason in answer.message
    assert not harness.wait_for_update().object.has_pose
    assert not poses.messages


def test_uncalibrated_camera_gives_no_pose(harness):
    camera_info = create_camera_info(CAMERA_INTRINSICS)
    camera_info.k[:] = camera_info.p[:] = 0
    answer = request_cup(harness, camera_info=camera_info)
    assert not answer.object.has_pose
    assert "calibrat" in answer.message


def test_static_scene_with_every_second_depth_image_dropped_has_a_pose(harness):
    harness.publish_frame(CUP_MESSAGES)
    harness.start_camera(cycle([CUP_MESSAGES, CUP_MESSAGES._replace(depth=None)]).__next__)
    for _ in range(4):
        harness.wait_for_frame()
        assert harness.ground_expression("the cup").object.has_pose


@pytest.mark.parametrize("rate_hz", [5, 30])
def test_moving_target_updates_with_default_dds_settings_have_a_pose(harness, rate_hz):
    frames = [
        create_messages(render_table((x, 300)), render_wall_depth())
        for x in (300, 310, 320, 330, 320, 310)
    ]
    harness.publish_frame(frames[0], rate=rate_hz)
    assert harness.request_answer("the cup").status == Target.FOUND
    harness.start_camera(cycle(frames).__next__)
    harness.wait_for_update()
    start_index = len(harness.targets.messages)
    harness.targets.wait_for_message(lambda _: len(harness.targets.messages) >= start_index + 20)
    assert (
        np.mean([update.object.has_pose for update in harness.targets.messages[start_index:]])
        >= 0.9
    )


def test_update_after_depth_stops_names_the_publisher_qos_setting(harness):
    request_cup(harness)
    harness.start_camera(lambda: CUP_MESSAGES._replace(depth=None))
    update = harness.wait_for_update(lambda target: not target.object.has_pose)
    assert update.status == Target.FOUND
    assert "history depth" in update.message


def test_stale_depth_is_not_used(harness):
    harness.publish_frame(CUP_MESSAGES._replace(depth=None))
    harness.request_answer("the cup")
    publisher = harness.node.create_publisher(Image, "depth", 1)
    stale_depth = create_depth_message(render_wall_depth())

    def publish_stale_depth():
        stale_depth.header.stamp.sec = harness.camera.clock() // 10**9 - 2
        publisher.publish(stale_depth)
        return CUP_MESSAGES._replace(depth=None)

    harness.start_camera(publish_stale_depth)
    update = harness.wait_for_update(lambda target: "late" in target.message)
    assert "late" in harness.ground_expression("the cup").message
    harness.stop_camera()
    harness.node.destroy_publisher(publisher)
    assert (update.status, update.object.has_pose) == (Target.FOUND, False)


def test_hollow_object_pose_is_on_its_surface_not_on_the_background(harness):
    depth_m = render_cup_depth(MIDDLE_PX)
    depth_m[cv2.dilate(depth_m, np.ones((31, 31))) == 1] = 2.0
    answer = request_cup(harness, depth=create_depth_message(depth_m))
    assert answer.object.has_pose, answer.message
    assert answer.object.pose.position.z == pytest.approx(1.0, abs=0.1)


def test_transparent_object_without_depth_readings_has_no_pose(harness):
    x, y, width, height = to_box(request_cup(harness).object.box)
    depth_m = render_wall_depth(2.0)
    cv2.ellipse(depth_m, ((x + width / 2, y + height / 2), (width, height), 0), 0, -1)
    answer = request_cup(harness, depth=create_depth_message(depth_m))
    assert (answer.object.has_pose, "No pose" in answer.message) == (False, True)


def test_pose_with_lens_distortion_is_undistorted(harness):
    corner_messages = CUP_MESSAGES._replace(image=create_messages(render_table((530, 380))).image)
    harness.publish_frame(corner_messages)
    pinhole_position = get_position(harness.ground_expression("the cup").object.pose)
    distorted_info = create_camera_info(CAMERA_INTRINSICS)
    distorted_info.distortion_model, distorted_info.d = "plumb_bob", [-0.3, 0.0, 0.0, 0.0, 0.0]
    harness.publish_frame(corner_messages._replace(camera_info=distorted_info))
    harness.wait_for_frame()
    ray = get_position(harness.ground_expression("the cup").object.pose)[:2]
    assert ray * (1 - 0.3 * ray @ ray) == pytest.approx(pinhole_position[:2], abs=0.01)


def test_nearest_is_resolved_by_measured_depth(harness):
    for nearest_px in (LEFT_PX, RIGHT_PX):
        harness.publish_frame(
            create_messages(render_table(LEFT_PX, RIGHT_PX), render_cup_depth(nearest_px))
        )
        assert is_centered_at(harness.ground_expression("the nearest cup").object, nearest_px)


def test_depth_change_without_image_change_updates_the_pose(harness):
    request_cup(harness)
    harness.publish_frame(CUP_MESSAGES._replace(depth=create_depth_message(render_wall_depth(1.5))))
    assert harness.wait_for_update().object.pose.position.z == pytest.approx(1.5, abs=0.02)


def test_person_target_has_no_pose(harness):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.publish_frame(
        create_messages(cv2.resize(skimage.data.astronaut()[:384], (640, 480)), render_wall_depth())
    )
    answer = harness.request_answer("the woman")
    assert (answer.status, answer.object.has_pose) == (Target.FOUND, False)
    assert "person" in answer.message
    harness.wait_for_update()
    assert not poses.messages
