"""Node tests of misconfigured and rolled cameras, on a Kinect frame."""

import cv2
import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from harness import start_node
from sensor_msgs.msg import PointCloud2
from support.image_messages import make_camera_info, make_raw_image
from synthetic_scenes import (
    LEFT_PX,
    RIGHT_PX,
    create_messages,
    get_position,
    is_centered_at,
    render_table,
    render_wall_depth,
)
from visualization_msgs.msg import MarkerArray

from ros_refexp.core.common.images import read_image
from ros_refexp.msg import Target
from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.doctor.findings import FAIL
from ros_refexp.ros.doctor.graph_checks import check_graph
from ros_refexp.ros.testing.camera_publisher import CAMERA_FRAME_ID, CameraMessages

TIN_EXPRESSION = "the round brown tin"
"""Refers to one object in `rgbd_frame`."""
TIN_POSITION_M = (0.03, 0.18, 0.73)
"""Expected position of that object in the optical frame."""
VGA_INTRINSICS = (525, 319.5, 239.5)
"""(focal length, cx, cy) in pixels that match the 640x480 `rgbd_frame`."""
QVGA_INTRINSICS = (277, 160, 120)
"""(focal length, cx, cy) in pixels of a 320x240 camera."""


@pytest.fixture(scope="module")
def camera_node(ros_context, tmp_path_factory):
    """A separate node, because a camera fault stays on `/diagnostics` for 5 s."""
    with start_node(tmp_path_factory.mktemp("node")) as harness:
        harness.wait_for_engines()
        yield harness


@pytest.fixture
def harness(camera_node):
    yield camera_node
    camera_node.reset()
    camera_node.select_target(0)
    for name in ("depth_scale", "float_depth_scale", "optical_frame", "camera_roll"):
        assert camera_node.set_parameter(name, getattr(NodeParameters, name)).successful
    assert "Traceback" not in camera_node.log_path.read_text()


@pytest.fixture(scope="module")
def rgbd_frame(data_directory):
    """The color image, and depth in millimeters."""
    directory = data_directory / "rgbd" / "mosd"
    depth = cv2.imread(str(directory / "test33_depth.png"), cv2.IMREAD_UNCHANGED)
    return read_image(directory / "test33_rgb.jpg"), depth


def publish_rgbd_frame(
    harness, rgb, depth, camera_info=None, encoding="rgb8", frame_id=CAMERA_FRAME_ID
):
    depth_message = make_raw_image(depth, "16UC1" if depth.dtype == np.uint16 else "32FC1")
    messages = CameraMessages(
        make_raw_image(rgb, encoding),
        depth_message,
        camera_info or make_camera_info(VGA_INTRINSICS),
    )
    for message in messages:
        message.header.frame_id = frame_id
    harness.publish_frame(messages)
    harness.wait_for_frame()


def test_missing_camera_info_is_reported_before_any_request(harness):
    """This test must run first, because the node caches the last `camera_info`."""
    harness.publish_frame(
        create_messages(render_table(LEFT_PX), render_wall_depth())._replace(camera_info=None)
    )
    status = harness.wait_for_status(lambda status: "calibration" in status.message)
    assert "remap camera_info" in status.message


def assert_tin_position(harness):
    answer = harness.request_answer(TIN_EXPRESSION)
    assert answer.object.has_pose, answer.message
    assert get_position(answer.object.pose) == pytest.approx(TIN_POSITION_M, abs=0.015)
    return answer


def assert_pose_rejected(harness, reason):
    """Assert that `/diagnostics` has `reason` before any request, and no output has a pose."""
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.wait_for_status(lambda status: reason in status.message)
    answer = harness.request_answer(TIN_EXPRESSION)
    assert (answer.status, answer.object.has_pose) == (Target.FOUND, False)
    assert reason in answer.message
    assert not any(scene_object.has_pose for scene_object in harness.wait_for_frame().objects)
    assert not poses.messages


@pytest.mark.parametrize(
    "camera_info",
    [
        make_camera_info(QVGA_INTRINSICS, VGA_INTRINSICS),
        make_camera_info(VGA_INTRINSICS, size=(1280, 960), binning_x=2, binning_y=2),
    ],
    ids=["from P", "from binning"],
)
def test_recoverable_intrinsics_give_the_true_pose(harness, rgbd_frame, camera_info):
    publish_rgbd_frame(harness, *rgbd_frame, camera_info)
    assert_tin_position(harness)


@pytest.mark.parametrize(
    ("intrinsics", "reason"),
    [(QVGA_INTRINSICS, "another resolution"), ((1, 0, 0), "not calibrated")],
)
def test_implausible_intrinsics_give_no_pose(harness, rgbd_frame, intrinsics, reason):
    publish_rgbd_frame(harness, *rgbd_frame, make_camera_info(intrinsics))
    assert_pose_rejected(harness, reason)


def test_saturated_holes_and_12_bit_color_give_the_true_pose(harness, rgbd_frame):
    rgb, depth = rgbd_frame
    saturated_depth = np.where(depth > 0, depth, np.uint16(65535))
    publish_rgbd_frame(harness, rgb.astype(np.uint16) << 4, saturated_depth, encoding="rgb16")
    assert_tin_position(harness)


@pytest.mark.parametrize(
    ("factor", "parameter", "scale"),
    [(np.float32(1), "float_depth_scale", 0.001), (np.uint16(10), "depth_scale", 0.0001)],
)
def test_wrong_depth_units_give_no_pose_until_the_scale_is_set(
    harness, rgbd_frame, factor, parameter, scale
):
    publish_rgbd_frame(harness, rgbd_frame[0], rgbd_frame[1] * factor)
    assert_pose_rejected(harness, "beyond max_depth")
    assert harness.set_parameter(parameter, scale).successful
    assert_tin_position(harness)


def test_too_small_depth_scale_gives_no_pose(harness, rgbd_frame):
    assert harness.set_parameter("depth_scale", 0.0001).successful
    publish_rgbd_frame(harness, *rgbd_frame)
    assert_pose_rejected(harness, "nearer than min_depth")


def test_misregistered_depth_gives_no_pose(harness, rgbd_frame):
    publish_rgbd_frame(harness, rgbd_frame[0], np.roll(rgbd_frame[1], 25, axis=1))
    assert_pose_rejected(harness, "edges are offset")
    findings = check_graph(f"{harness.namespace}/refexp")
    assert any(severity == FAIL and "edges are offset" in text for severity, text in findings)


def test_link_frame_gives_no_pose_until_optical_frame_is_set(harness, rgbd_frame):
    publish_rgbd_frame(harness, *rgbd_frame, frame_id="rgbd_camera_link")
    assert_pose_rejected(harness, "set optical_frame")
    assert harness.set_parameter("optical_frame", "rgbd_optical").successful
    collectors = [
        harness.collect_messages(PoseStamped, "target/pose"),
        harness.collect_messages(PointCloud2, "target/points"),
    ]
    markers = harness.collect_messages(MarkerArray, "markers")
    messages = [
        assert_tin_position(harness),
        harness.ground_expression(TIN_EXPRESSION),
        harness.wait_for_frame(),
    ]
    messages += [
        *(collector.wait_for_message() for collector in collectors),
        *markers.wait_for_message().markers,
    ]
    assert {message.header.frame_id for message in messages} == {"rgbd_optical"}


@pytest.mark.parametrize("roll_deg", [90, 180, 270])
def test_rolled_camera_gives_the_true_pose(harness, rgbd_frame, roll_deg):
    rgb, depth = (np.rot90(image, roll_deg // 90) for image in rgbd_frame)
    height, width = depth.shape
    assert harness.set_parameter("camera_roll", float(roll_deg)).successful
    camera_info = make_camera_info((525, (width - 1) / 2, (height - 1) / 2), size=(width, height))
    publish_rgbd_frame(harness, rgb, depth, camera_info)
    tin = harness.request_answer(TIN_EXPRESSION).object
    upright_rotation = cv2.Rodrigues(np.array([0, 0, np.radians(roll_deg)]))[0]
    assert upright_rotation @ get_position(tin.pose) == pytest.approx(TIN_POSITION_M, abs=0.015)


def test_left_follows_camera_roll_in_requests_and_replies(harness):
    harness.publish_frame(create_messages(np.rot90(render_table(LEFT_PX, RIGHT_PX), 2)))
    assert harness.set_parameter("camera_roll", 180.0).successful
    harness.wait_for_frame()
    harness.wait_for_frame()
    left_cup_px = 640 - LEFT_PX[0], 480 - LEFT_PX[1]
    assert is_centered_at(harness.ground_expression("the left cup").object, left_cup_px)
    assert harness.request_answer("the cup").status == Target.AMBIGUOUS
    assert is_centered_at(harness.request_answer("the first from the left").object, left_cup_px)


def test_dark_frame_is_reported_and_gives_no_image(harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX) // 20))
    harness.wait_for_status(lambda status: "too dark" in status.message)
    for answer in (harness.request_answer("the cup"), harness.ground_expression("the cup")):
        assert (answer.status, "too dark" in answer.message) == (Target.NO_IMAGE, True)
