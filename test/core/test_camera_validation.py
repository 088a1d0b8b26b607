"""A misconfigured camera is corrected or rejected with the reason, and a valid one passes."""

from dataclasses import astuple

import numpy as np
import pytest
from sensor_msgs.msg import RegionOfInterest
from support.image_messages import make_camera_info

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose.camera_validation import (
    DepthRange,
    RegistrationValidator,
    validate_depth_units,
    validate_object_distance,
    validate_optical_frame,
)
from ros_refexp.ros.camera_info import read_intrinsics
from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.testing.sample_scene import load_sample_scene

VGA, QVGA, DOUBLE_VGA = (525, 319.5, 239.5), (277, 160, 120), (1050, 639.5, 479.5)
BINNED = {"size": (1280, 960), "binning_x": 2, "binning_y": 2}
DISTORTED = {"distortion_model": "plumb_bob", "d": [-0.2, 0.05, 0.0, 0.0, 0.0]}
LIMITS = DepthRange(NodeParameters.min_depth, NodeParameters.max_depth)
IMAGE, DEPTH = load_sample_scene()


def make_roi(x, y, width, height):
    return RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height)


@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize(
    "info",
    [
        make_camera_info(QVGA, VGA),
        make_camera_info(VGA, QVGA),
        make_camera_info(DOUBLE_VGA, VGA),
        make_camera_info((1, 0, 0), VGA),
        make_camera_info((), VGA),
        make_camera_info(VGA, ()),
        make_camera_info(DOUBLE_VGA, **BINNED),
        make_camera_info(VGA, **BINNED),
        make_camera_info((525, 639.5, 479.5), size=(1280, 960), roi=make_roi(320, 240, 640, 480)),
    ],
)
def test_read_intrinsics_recoverable_message_returns_correct_values(info, rectified):
    camera = read_intrinsics(info, rectified, (640, 480))
    assert astuple(camera)[:6] == pytest.approx((640, 480, 525, 525, 319.5, 239.5))


def test_read_intrinsics_with_roi_and_per_axis_binning_applies_roi_first():
    roi = make_roi(100, 200, 800, 400)
    info = make_camera_info(DOUBLE_VGA, size=(1280, 960), binning_x=2, binning_y=1, roi=roi)
    assert astuple(read_intrinsics(info))[:6] == (400, 400, 525, 1050, 269.5, 279.5)


@pytest.mark.parametrize(
    ("info", "reason"),
    [
        (make_camera_info(QVGA), "another resolution"),
        (make_camera_info(DOUBLE_VGA), "another resolution"),
        (make_camera_info((660, 400, 300)), "another resolution"),
        (make_camera_info((610, 424, 240)), "another resolution"),
        (make_camera_info(VGA, size=(848, 480)), "another resolution"),
        (make_camera_info(VGA, size=(1280, 720)), "another resolution"),
        (make_camera_info((525, 0, 0)), "another resolution"),
        (make_camera_info(QVGA, VGA, **DISTORTED), "another resolution"),
        (make_camera_info((1, 0, 0)), "not calibrated"),
        (make_camera_info((3.6, 320, 240)), "not calibrated"),
        (make_camera_info((0.82, 0.5, 0.5)), "not calibrated"),
        (make_camera_info((np.nan, 320, 240)), "not calibrated"),
        (make_camera_info((277, 320, 240), VGA), "contradicts"),
        (make_camera_info(VGA, d=[0.5, 0.6], distortion_model="double_sphere"), "double_sphere"),
        (make_camera_info(VGA, roi=make_roi(100, 0, 640, 480)), "exceeds"),
        (make_camera_info(VGA, roi=make_roi(0, 0, 320, 240)), "full size"),
    ],
)
def test_read_intrinsics_implausible_values_raises_input_error(info, reason):
    with pytest.raises(InputError, match=reason):
        read_intrinsics(info, image_size=(640, 480))


@pytest.mark.parametrize(
    "info",
    [
        make_camera_info((130, 325, 235), (90, 330, 230), **DISTORTED),
        make_camera_info((286, 421, 398), size=(848, 800), distortion_model="equidistant"),
        make_camera_info((20_000, 1010, 790), size=(2048, 1536)),
        make_camera_info((995, 311, 255), size=(741, 500)),
        make_camera_info((721, 610, 173), size=(1242, 375)),
        make_camera_info((1100, 410, 515), size=(1280, 1024)),
    ],
    ids=["wide", "fisheye", "narrow", "cropped", "panoramic", "verged stereo"],
)
def test_read_intrinsics_valid_values_accepts_them(info):
    assert read_intrinsics(info).fx == info.k[0]


@pytest.mark.parametrize(
    "frame_id",
    ["rgbd_camera_link", "robot/base_link/camera", "camera_color_frame", "zed_left_camera_frame"],
)
def test_validate_optical_frame_x_forward_name_raises_input_error(frame_id):
    with pytest.raises(InputError, match="optical_frame"):
        validate_optical_frame(frame_id)


def test_validate_optical_frame_neutral_or_optical_name_passes():
    for frame_id in ("", "camera", "camera_frame", "usb_cam", "camera_link_optical", "blinky"):
        assert validate_optical_frame(frame_id) is None


@pytest.mark.parametrize("factor", [1000, 100, 10, 0.01, 0.001])
def test_validate_depth_units_wrong_scale_raises_input_error(factor):
    with pytest.raises(InputError, match=r"units \(depth_scale"):
        validate_depth_units(DEPTH * factor, LIMITS)


@pytest.mark.parametrize("factor", [1, 0.035, 0], ids=["garage", "close range", "no readings"])
def test_validate_depth_units_plausible_depth_passes(factor):
    assert validate_depth_units(DEPTH * factor, LIMITS) is None


@pytest.mark.parametrize(("distance", "limit"), [(7.3, "max_depth"), (0.05, "min_depth")])
def test_validate_object_distance_out_of_range_raises_input_error(distance, limit):
    with pytest.raises(InputError, match=limit):
        validate_object_distance(np.full((20, 3), distance), LIMITS)


@pytest.mark.parametrize(
    "depth",
    [np.roll(DEPTH, 29, 1), np.roll(DEPTH, -29, 0), np.pad(DEPTH, ((83, 83), (123, 123)))],
    ids=["right", "up", "wider field of view"],
)
def test_registration_validator_after_misregistration_raises_until_aligned_frame(depth):
    validator = RegistrationValidator()
    validator.validate(IMAGE, DEPTH, 0)
    for now, frame in ((1, depth), (2, np.ones_like(DEPTH))):
        with pytest.raises(InputError, match="not aligned"):
            validator.validate(IMAGE, frame, now)
    validator.validate(IMAGE, DEPTH, 3)


def test_registration_validator_without_color_edges_passes():
    assert RegistrationValidator().validate(np.full_like(IMAGE, 200), DEPTH, 0) is None
