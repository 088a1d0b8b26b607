"""Node tests with optional ROS packages. Each test skips if its package is not installed."""

import shutil
import signal
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped, TransformStamped
from harness import create_harness, is_ok, start_node
from sensor_msgs.msg import PointCloud2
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

from ros_refexp.msg import Target
from ros_refexp.ros.testing.sample_scene import create_sample_messages

CUP_MESSAGES = create_messages(render_table(MIDDLE_PX), render_wall_depth())
"""One cup in the middle, with depth at 1 m."""


def test_node_started_by_ros2_launch_responds_to_ros2_service_call():
    pytest.importorskip("ros2launch")
    pytest.importorskip("ros2service")
    ros2_path = shutil.which("ros2")
    with create_harness() as harness:
        launch_command = [
            ros2_path,
            "launch",
            "ros_refexp",
            "refexp.launch.py",
            f"namespace:={harness.namespace}",
        ]
        with subprocess.Popen(
            [*launch_command, "camera:=usb", f"image:={harness.namespace}/image"]
        ) as process:
            try:
                harness.wait_for_engines()
                harness.publish_frame(create_sample_messages())
                call_command = [
                    ros2_path,
                    "service",
                    "call",
                    f"{harness.namespace}/describe_object",
                ]
                call_command.append("ros_refexp/srv/DescribeObject")
                assert "motorcycle" in subprocess.check_output(call_command, text=True, timeout=90)
            finally:
                process.send_signal(signal.SIGINT)
        assert process.returncode == 0


def test_target_points_are_readable_by_sensor_msgs_py(harness):
    point_cloud2 = pytest.importorskip("sensor_msgs_py.point_cloud2")
    clouds = harness.collect_messages(PointCloud2, "target/points")
    harness.publish_frame(CUP_MESSAGES)
    harness.request_answer("the cup")
    points = point_cloud2.read_points_numpy(clouds.wait_for_message())
    assert points.mean(axis=0) == pytest.approx([0, 0.08, 1], abs=0.06)


def test_detection_2d_and_3d_match_the_target(harness):
    vision_msgs = pytest.importorskip("vision_msgs.msg")
    detections_2d = harness.collect_messages(vision_msgs.Detection2D, "target/detection_2d")
    detections_3d = harness.collect_messages(vision_msgs.Detection3D, "target/detection_3d")
    harness.publish_frame(CUP_MESSAGES)
    cup = harness.request_answer("the cup").object
    detection_2d = detections_2d.wait_for_message()
    detection_3d = detections_3d.wait_for_message()
    assert detection_2d.bbox.center.position.x == cup.box.x_offset + cup.box.width / 2
    assert detection_2d.id == str(cup.id)
    assert detection_2d.results[0].hypothesis.class_id == cup.label
    assert (detection_3d.bbox.center, detection_3d.bbox.size) == (cup.pose, cup.size)


def test_collision_object_is_published_on_change_and_removed_by_id(harness):
    message_type = pytest.importorskip("moveit_msgs.msg").CollisionObject
    collector = harness.collect_messages(message_type, "target/collision_object")
    harness.publish_frame(
        create_messages(render_table(LEFT_PX, cat_center=RIGHT_PX), render_wall_depth())
    )
    cup = harness.request_answer("the cup").object
    for _ in range(3):
        harness.wait_for_update()
    (add_message,) = collector.messages
    assert (add_message.operation, add_message.pose) == (message_type.ADD, cup.pose)
    assert list(add_message.primitives[0].dimensions) == [cup.size.x, cup.size.y, cup.size.z]

    harness.publish_frame(
        create_messages(render_table(LEFT_PX, cat_center=RIGHT_PX), render_wall_depth(1.2))
    )
    harness.wait_for_update()
    harness.request_answer("the cat")
    harness.request_answer("stop")
    collector.wait_for_message(lambda _: len(collector.messages) == 5, start_index=0)
    second_id = collector.messages[3].id
    assert second_id not in ("", add_message.id)
    assert [(message.operation, message.id) for message in collector.messages[1:]] == [
        (message_type.ADD, add_message.id),
        (message_type.REMOVE, add_message.id),
        (message_type.ADD, second_id),
        (message_type.REMOVE, second_id),
    ]


def test_pose_in_target_frame_uses_the_transform_at_the_image_stamp(tmp_path):
    tf2_ros = pytest.importorskip("tf2_ros")
    with start_node(tmp_path, {"target_frame": "base"}) as harness:
        poses = harness.collect_messages(PoseStamped, "target/pose")
        harness.wait_for_engines()
        harness.publish_frame(CUP_MESSAGES)
        harness.wait_for_frame()
        answer = harness.request_answer("the cup")
        assert (answer.status, answer.object.has_pose) == (Target.FOUND, False)
        assert "no transform from 'camera_optical' to 'base'" in answer.message

        # The camera is rotated 90 degrees about z, and translates along x at 1 m/s.
        broadcaster, transform = tf2_ros.TransformBroadcaster(harness.node), TransformStamped()
        transform.header.frame_id, transform.child_frame_id = "base", "camera_optical"
        transform.transform.rotation.z = transform.transform.rotation.w = 0.5**0.5
        for start_s in (1000, 100):  # The second pass simulates a looped bag.
            stamps_ns = iter(range(start_s * 10**9, (start_s + 800) * 10**9, 10**8))

            def advance_clock(stamps_ns=stamps_ns):
                now_ns = next(stamps_ns)
                transform.header.stamp.sec, transform.header.stamp.nanosec = divmod(
                    now_ns + 10**8, 10**9
                )
                transform.transform.translation.x = get_stamp_ns(transform) / 1e9
                broadcaster.sendTransform(transform)
                return now_ns

            harness.camera.clock = advance_clock
            pose = poses.wait_for_message(
                lambda pose, start_s=start_s: 0 <= pose.header.stamp.sec - start_s < 800
            )
            matching_target = harness.targets.wait_for_message(
                lambda target, pose=pose: target.header.stamp == pose.header.stamp, start_index=0
            )
            x, y, z = get_position(matching_target.object.pose)
            assert pose.header.frame_id == "base"
            assert np.allclose(
                get_position(pose.pose), [get_stamp_ns(pose) / 1e9 - y, x, z], atol=1e-4
            )


@pytest.mark.parametrize("parameter", ["target_frame", "gravity_frame"])
def test_left_follows_gravity_from_tf(tmp_path, parameter):
    tf2_ros = pytest.importorskip("tf2_ros")
    with start_node(tmp_path, {parameter: "base"}) as harness:
        # An upside-down camera: its x, y and z axes are the base's -x, z and y.
        broadcaster, transform = (
            tf2_ros.StaticTransformBroadcaster(harness.node),
            TransformStamped(),
        )
        transform.header.frame_id, transform.child_frame_id = "base", "camera_optical"
        rotation = transform.transform.rotation
        rotation.y, rotation.z, rotation.w = 0.5**0.5, 0.5**0.5, 0.0
        broadcaster.sendTransform(transform)
        harness.wait_for_engines()
        harness.publish_frame(
            create_messages(np.rot90(render_table(LEFT_PX, RIGHT_PX), 2), render_wall_depth())
        )
        harness.wait_for_status(is_ok)
        cup = harness.request_answer("the left cup").object
        assert is_centered_at(cup, (640 - LEFT_PX[0], 480 - LEFT_PX[1]))
        assert cup.has_pose


def test_target_frame_without_tf2_names_the_package_to_install(tmp_path):
    if find_spec("tf2_ros"):
        pytest.skip("tf2_ros is installed")
    with start_node(tmp_path, {"target_frame": "base"}) as harness:
        assert "tf2-ros-py" in harness.request_answer("the cup").message
