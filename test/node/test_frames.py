"""Node tests of image input: encodings, resolutions, QoS, frame rates and stamps."""

import signal
from itertools import count, cycle
from time import time_ns

import cv2
import numpy as np
import pytest
from harness import get_diagnostic_values
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import Image
from support.image_messages import encode_all_formats, make_raw_image
from synthetic_scenes import (
    LEFT_PX,
    MIDDLE_PX,
    RIGHT_PX,
    compute_box_iou,
    create_messages,
    get_stamp_ns,
    is_centered_at,
    render_table,
    set_camera_header,
)

from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import to_box
from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.testing.camera_publisher import CameraMessages
from ros_refexp.ros.testing.client import wait_until

CUP_AND_CAT_IMAGE = render_table(LEFT_PX, cat_center=RIGHT_PX)
"""A cup on the left and a cat on the right."""


def test_every_encoding_padding_and_byte_order_gives_the_same_target(harness):
    harness.publish_frame(create_messages(CUP_AND_CAT_IMAGE), rate=20)
    expected_box = to_box(harness.ground_expression("the cup").object.box)
    for encoding, samples in encode_all_formats(CUP_AND_CAT_IMAGE).items():
        harness.publish_frame(
            CameraMessages(
                set_camera_header(make_raw_image(samples, encoding, padding=6, is_bigendian=True))
            )
        )
        answer = harness.ground_expression("the cup")
        assert compute_box_iou(answer.candidates[0], expected_box) > 0.7, encoding
        assert answer.status == Target.FOUND or "mono" in encoding


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"height": 480, "width": 640, "step": 1920, "data": bytes(99)}, "truncated"),
        ({"height": 0, "width": 0}, "empty"),
        ({"height": 1, "width": 1, "step": 3, "data": bytes(3), "encoding": "hsv9"}, "hsv9"),
        ({"height": 20_000, "width": 20_000, "step": 60_000}, "limit"),
    ],
)
def test_invalid_frame_is_skipped_and_its_cause_logged_once(harness, fields, cause):
    invalid_messages = CameraMessages(set_camera_header(Image(**{"encoding": "rgb8"} | fields)))
    harness.set_parameter("max_frame_age", 0.5)
    harness.start_camera(lambda: invalid_messages)
    harness.wait_for_status(lambda status: cause in status.message)
    harness.wait_for_status()
    answer = harness.ground_expression("the cup")
    assert answer.status == Target.NO_IMAGE
    assert cause in answer.message
    log_lines = harness.log_path.read_text().split("\n")
    assert sum(cause in line and "skipped" in line for line in log_lines) == 1
    harness.set_parameter("max_frame_age", NodeParameters.max_frame_age)
    harness.publish_frame(create_messages(CUP_AND_CAT_IMAGE))
    assert is_centered_at(harness.ground_expression("the cup").object, LEFT_PX)


def test_boxes_after_a_resolution_change_are_in_source_pixels(harness):
    wide_image, tall_image = (
        CUP_AND_CAT_IMAGE[120:],
        np.pad(CUP_AND_CAT_IMAGE[:, :300], ((0, 50), (0, 0), (0, 0)), "edge"),
    )
    for image, scale, center_px in [
        (wide_image, 2, (120, 180)),
        (tall_image, 1, LEFT_PX),
        (wide_image, 3, (120, 180)),
    ]:
        harness.publish_frame(
            create_messages(cv2.resize(image, None, fx=scale, fy=scale)), rate=4, qos=10
        )
        assert is_centered_at(
            harness.ground_expression("the cup").object, np.multiply(center_px, scale), 40 * scale
        )


def test_frames_from_best_effort_and_reliable_publishers_are_received(harness):
    small_messages = create_messages(cv2.resize(CUP_AND_CAT_IMAGE, (320, 240)))
    for qos in (qos_profile_sensor_data, 1, qos_profile_sensor_data):
        assert harness.publish_frame(small_messages, qos=qos).objects
        harness.stop_camera()


def test_high_frame_rate_skips_frames_and_builds_no_backlog(harness):
    frames, publish_times_ns = (
        [create_messages(render_table((x, 300))) for x in range(100, 540, 20)],
        [],
    )
    frame_cycle = cycle(frames)
    harness.start_camera(lambda: publish_times_ns.append(time_ns()) or next(frame_cycle), rate=100)
    for _ in range(8):
        harness.wait_for_frame()
    start_index = len(harness.objects.messages)
    published_count = len(publish_times_ns)
    for _ in range(3):
        harness.wait_for_frame()
    assert len(harness.objects.messages) - start_index < len(publish_times_ns) - published_count, (
        "frames must be skipped"
    )
    start_index = len(harness.objects.messages)
    harness.wait_for_frame()
    assert len(harness.objects.messages) - start_index <= 4, (
        "a new frame must not wait behind a backlog"
    )


def test_stopped_camera_gives_no_image_instead_of_a_stale_box(harness):
    harness.publish_frame(create_messages(CUP_AND_CAT_IMAGE))
    initial_answer = harness.request_answer("the cup")
    harness.stop_camera()
    update = harness.targets.wait_for_message(lambda target: target.status == Target.NO_IMAGE)
    assert (update.is_update, update.request_id) == (True, initial_answer.request_id)
    for answer in (
        harness.ground_expression("the cup"),
        harness.describe_object(),
        harness.request_answer("the cup"),
    ):
        assert answer.status == Target.NO_IMAGE
        assert f"{harness.namespace}/image" in answer.message
    harness.wait_for_status(lambda status: f"{harness.namespace}/image" in status.message)


def test_stamps_that_jump_forward_or_backward_keep_the_target(harness):
    messages = create_messages(CUP_AND_CAT_IMAGE)
    harness.publish_frame(messages)
    initial_answer = harness.request_answer("the cup")
    for start_ns in (time_ns() + 3600 * 10**9, 50 * 10**9, 10 * 10**9):
        harness.camera.clock = count(start_ns, 10**8).__next__
        update = harness.targets.wait_for_message(
            lambda target, start_ns=start_ns: 0 <= get_stamp_ns(target) - start_ns < 30 * 10**9
        )
        assert (update.status, update.object.id) == (Target.FOUND, initial_answer.object.id)
        assert is_centered_at(harness.ground_expression("the cat").object, RIGHT_PX)


def test_static_noisy_scene_is_encoded_again_only_after_a_small_change(harness):
    def cycle_noisy_frames(image):
        noise = np.random.default_rng(0).normal(0, 3, (3, *image.shape))
        return cycle(
            [
                create_messages(np.clip(image + frame_noise, 0, 255).astype(np.uint8))
                for frame_noise in noise
            ]
        )

    def get_encoded_count():
        for _ in range(3):
            harness.wait_for_frame()
        harness.wait_for_status()
        return int(get_diagnostic_values(harness.wait_for_status())["frames encoded"])

    image = render_table(MIDDLE_PX)
    image[40:56, 40:56] = 30
    harness.start_camera(cycle_noisy_frames(image).__next__)
    initial_count = get_encoded_count()
    assert get_encoded_count() == initial_count
    image[:100] = np.roll(image[:100], 16, axis=1)
    harness.start_camera(cycle_noisy_frames(image).__next__)
    assert get_encoded_count() == initial_count + 1


def get_frame_counts(harness):
    """Return the counts of received and processed frames from `/diagnostics`."""
    diagnostics = get_diagnostic_values(harness.wait_for_status())
    return np.array([int(diagnostics["frames received"]), int(diagnostics["frames taken up"])])


def test_burst_of_images_is_received_without_loss(harness):
    small_image = create_messages(cv2.resize(CUP_AND_CAT_IMAGE, (160, 120))).image
    publisher = harness.node.create_publisher(Image, "image", 10)
    try:
        for _ in range(2):  # The node adapts its subscription's QoS to the new publisher.
            harness.wait_for_status()
        wait_until(publisher.get_subscription_count)
        initial_count, _ = get_frame_counts(harness)
        harness.process.send_signal(signal.SIGSTOP)
        for _ in range(6):
            publisher.publish(small_image)
        harness.process.send_signal(signal.SIGCONT)
        harness.wait_for_status(
            lambda status: (
                int(get_diagnostic_values(status)["frames received"]) == initial_count + 6
            )
        )
    finally:
        harness.process.send_signal(signal.SIGCONT)
        harness.node.destroy_publisher(publisher)
    assert get_frame_counts(harness)[0] == initial_count + 6


def test_large_static_images_are_mostly_not_read_and_a_change_is_detected(harness):
    def create_large_messages(image):
        return create_messages(cv2.resize(image, None, fx=2, fy=2))

    harness.publish_frame(create_large_messages(CUP_AND_CAT_IMAGE), rate=50)
    for _ in range(20):
        harness.wait_for_frame()
    initial_counts = get_frame_counts(harness)
    for _ in range(20):
        harness.wait_for_frame()
    received_count, processed_count = get_frame_counts(harness) - initial_counts
    assert 0 < processed_count <= received_count < 2.5 * processed_count
    harness.publish_frame(create_large_messages(render_table(MIDDLE_PX)))
    assert is_centered_at(
        harness.ground_expression("the cup").object, np.multiply(MIDDLE_PX, 2), 100
    )


def test_empty_scene_publishes_no_objects_with_the_source_frame_header(harness):
    frame = harness.publish_frame(create_messages(render_table()))
    assert (frame.objects, frame.header.frame_id) == ([], "camera_optical")
