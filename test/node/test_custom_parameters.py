"""Tests of a second node with non-default parameters, running alongside the default node."""

from itertools import cycle
from time import sleep

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import KeyValue
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from support.image_messages import make_compressed_image
from synthetic_scenes import (
    CAMERA_INTRINSICS,
    LEFT_PX,
    MIDDLE_PX,
    RIGHT_PX,
    create_messages,
    is_centered_at,
    render_table,
    set_camera_header,
)

from ros_refexp.msg import Target
from ros_refexp.ros.testing.camera_publisher import CameraMessages, create_camera_info
from ros_refexp.ros.testing.client import wait_until


def create_compressed_messages(image, suffix=".jpg"):
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    depth_mm = np.full((480, 640), 1000, np.uint16)
    depth_message = make_compressed_image(
        depth_mm, ".png", "16UC1; compressedDepth png", prefix=bytes(12)
    )
    return CameraMessages(
        set_camera_header(make_compressed_image(bgr, suffix, suffix[1:])),
        set_camera_header(depth_message),
        create_camera_info(CAMERA_INTRINSICS),
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_compressed_streams_with_custom_speech_type_and_sim_time_give_a_pose(
    custom_harness, suffix
):
    custom_harness.publish_frame(create_compressed_messages(render_table(MIDDLE_PX), suffix))
    custom_harness.wait_for_frame()
    answer = custom_harness.request_answer("the cup")
    assert is_centered_at(answer.object, MIDDLE_PX)
    assert answer.object.pose.position.z == pytest.approx(1.0, abs=0.02)


def test_two_nodes_keep_separate_targets_and_facing_swaps_left_and_right(harness, custom_harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX, RIGHT_PX)))
    custom_harness.publish_frame(create_compressed_messages(render_table(LEFT_PX, RIGHT_PX)))
    harness.request_answer("the left cup")
    custom_harness.request_answer("the left cup")
    assert is_centered_at(harness.wait_for_update().object, LEFT_PX)
    assert is_centered_at(custom_harness.wait_for_update().object, RIGHT_PX)


def test_reply_after_question_timeout_gives_bad_request(custom_harness):
    custom_harness.publish_frame(create_compressed_messages(render_table(LEFT_PX, RIGHT_PX)))
    assert custom_harness.request_answer("the cup").status == Target.AMBIGUOUS
    sleep(1.1)
    assert custom_harness.request_answer("yes").status == Target.BAD_REQUEST


def test_speech_from_best_effort_and_reliable_publishers_is_received(custom_harness):
    custom_harness.publish_frame(create_compressed_messages(render_table(MIDDLE_PX)))
    publisher = custom_harness.node.create_publisher(KeyValue, "speech", qos_profile_sensor_data)
    start_index = len(custom_harness.targets.messages)

    def publish_and_check_answered():
        publisher.publish(KeyValue(value="thank you"))
        return any(
            target.text == "thank you" for target in custom_harness.targets.messages[start_index:]
        )

    wait_until(publish_and_check_answered)
    custom_harness.node.destroy_publisher(publisher)
    assert custom_harness.request_answer("the cup").status == Target.FOUND


def test_looped_bag_with_sim_time_keeps_target_and_pose(custom_harness):
    clock_publisher = custom_harness.node.create_publisher(Clock, "/clock", 1)
    stamps_ns = cycle(range(5 * 10**9, 6 * 10**9, 10**8))

    def advance_clock():
        now_ns = next(stamps_ns)
        clock_publisher.publish(Clock(clock=Time(nanoseconds=now_ns).to_msg()))
        return now_ns

    custom_harness.publish_frame(create_compressed_messages(render_table(MIDDLE_PX)))
    answer = custom_harness.request_answer("the cup")
    custom_harness.camera.clock = advance_clock
    for _ in range(2):
        for is_first_half in (True, False):
            update = custom_harness.targets.wait_for_message(
                lambda target, expected=is_first_half: (
                    target.header.stamp.sec == 5 and (target.header.stamp.nanosec < 5e8) == expected
                )
            )
            assert update.object.id == answer.object.id
    custom_harness.targets.wait_for_message(lambda target: target.object.has_pose)
    custom_harness.stop_camera()
    custom_harness.node.destroy_publisher(clock_publisher)
