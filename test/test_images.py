"""`ros.images` decodes every supported encoding, and rejects invalid messages with the reason."""

import struct
import subprocess

import cv2
import numpy as np
import pytest
import skimage.data
from sensor_msgs.msg import CameraInfo, CompressedImage, RegionOfInterest
from std_msgs.msg import Header
from support.image_messages import (
    encode_all_formats,
    encode_rvl,
    make_compressed_image,
    make_raw_image,
)

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.ros.images import from_rgb, to_camera, to_metres, to_rgb

RGB = cv2.GaussianBlur(cv2.resize(skimage.data.coffee(), (96, 64)), (0, 0), 2)
DEPTH_MM = np.arange(64 * 96, dtype=np.uint16).reshape(64, 96)
SYSTEM_PYTHON = "/usr/bin/python3"
CV_BRIDGE_SCRIPT = """
import sys, numpy, cv_bridge
from sensor_msgs.msg import Image
bridge, results = cv_bridge.CvBridge(), {}
for encoding, samples in numpy.load(sys.argv[1]).items():
    message = Image(height=len(samples), width=samples.shape[1], encoding=encoding,
                    step=samples[0].nbytes, data=samples.tobytes())
    try:
        results[encoding] = bridge.imgmsg_to_cv2(message, "rgb8")
    except cv_bridge.CvBridgeError:
        pass
numpy.savez(sys.argv[2], **results)
"""
ENCODINGS = encode_all_formats(RGB)


def assert_close(image, expected):
    assert (image.shape, image.dtype) == (RGB.shape, np.uint8)
    assert np.abs(image.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_to_rgb_any_encoding_padding_and_byte_order_returns_same_image(encoding):
    image = to_rgb(make_raw_image(ENCODINGS[encoding], encoding))
    assert_close(image, RGB[..., 1:2] if "mono" in encoding else RGB)
    assert np.array_equal(
        to_rgb(make_raw_image(ENCODINGS[encoding], encoding, padding=5, is_bigendian=True)), image
    )


@pytest.mark.parametrize("bit_depth", [10, 12, 14])
@pytest.mark.parametrize("order", ["rgb", "bgra", "mono", "bayer_gbrg"])
def test_to_rgb_low_bit_depth_in_16_bit_samples_returns_full_brightness(order, bit_depth):
    samples = ENCODINGS[f"{order}16"] >> (16 - bit_depth)
    assert_close(
        to_rgb(make_raw_image(samples, f"{order}16")), RGB[..., 1:2] if order == "mono" else RGB
    )


def test_to_rgb_raw_encodings_equals_cv_bridge(tmp_path):
    command = ["env", "-i", SYSTEM_PYTHON, "-c"]
    if subprocess.run([*command, "import cv_bridge, sensor_msgs"], check=False).returncode:
        pytest.skip("needs the Debian packages python3-cv-bridge and python3-sensor-msgs")
    np.savez(tmp_path / "in.npz", **ENCODINGS)
    subprocess.run(
        [*command, CV_BRIDGE_SCRIPT, tmp_path / "in.npz", tmp_path / "out.npz"], check=True
    )
    with np.load(tmp_path / "out.npz") as expected:
        assert {"bgr8", "mono16", "yuv422", "bayer_gbrg8"} <= set(expected)
        for encoding, image in expected.items():
            assert np.array_equal(to_rgb(make_raw_image(ENCODINGS[encoding], encoding)), image), (
                encoding
            )


@pytest.mark.parametrize(
    ("encoding", "suffix", "image_format"),
    [
        ("bgr8", ".jpg", "jpeg"),
        ("bgr8", ".jpg", "rgb8; jpeg compressed bgr8"),
        ("rgb8", ".jpg", "rgb8; jpeg compressed rgb8"),
        ("rgb8", ".jpg", "bgr8; jpeg compressed rgb8"),
        ("rgba8", ".png", "rgba8; png compressed rgba8"),
        ("rgb16", ".png", "rgb16; png compressed rgb16"),
        ("bgr8", ".jpg", "bgra8; jpeg compressed bgr8"),
        ("bgr8", ".jpg", "8UC3; jpeg compressed "),
        ("bgr8", ".jpg", "yuv422_yuy2; jpeg compressed bgr8"),
        ("bgra8", ".png", "png"),
        ("bgr16", ".png", "rgb16; png compressed bgr16"),
        ("bayer_grbg8", ".png", "bayer_grbg8; png compressed "),
    ],
)
def test_to_rgb_compressed_formats_returns_same_image(encoding, suffix, image_format):
    assert_close(to_rgb(make_compressed_image(ENCODINGS[encoding], suffix, image_format)), RGB)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.8])
def test_to_rgb_truncated_file_raises_input_error(suffix, fraction):
    message = make_compressed_image(RGB, suffix, suffix[1:])
    message.data = message.data[: int(fraction * len(message.data))]
    with pytest.raises(InputError, match="truncated"):
        to_rgb(message)


def test_to_rgb_oversized_header_raises_input_error():
    data = bytearray(make_compressed_image(RGB, ".jpg", "jpeg").data)
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 8000, 9000)
    with pytest.raises(InputError, match="9000x8000, over the limit"):
        to_rgb(CompressedImage(format="jpeg", data=bytes(data)))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"data": b"123"}, "truncated"),
        ({"width": 0}, "empty"),
        ({"step": 96}, "step is 96"),
        ({"encoding": "h264"}, "'h264' is not a colour encoding"),
        ({"encoding": "16UC1"}, "colour topic"),
        ({"encoding": "nv12", "height": 63}, "even"),
        ({"encoding": "yuyv", "width": 95}, "even"),
        ({"width": 10_000, "height": 10_000}, "over the limit"),
    ],
)
def test_to_rgb_invalid_message_raises_with_reason(fields, reason):
    message = make_raw_image(RGB, "rgb8")
    for name, value in fields.items():
        setattr(message, name, value)
    with pytest.raises(InputError, match=reason):
        to_rgb(message)


def test_from_rgb_round_trip_preserves_image():
    assert np.array_equal(to_rgb(from_rgb(RGB[::2, ::-1], Header())), RGB[::2, ::-1])


def test_to_metres_any_encoding_returns_meters():
    depth_m = DEPTH_MM / np.float32(1000)
    for depth in (
        to_metres(make_raw_image(DEPTH_MM, "16UC1")),
        to_metres(
            make_raw_image(DEPTH_MM * 10, "mono16", padding=3, is_bigendian=True), scale=0.0001
        ),
        to_metres(make_raw_image(depth_m, "32FC1", padding=4, is_bigendian=True), scale=0.0001),
        to_metres(make_compressed_image(DEPTH_MM, ".png", "16UC1; compressedDepth png", bytes(12))),
        to_metres(encode_rvl(DEPTH_MM)),
        to_metres(make_raw_image(DEPTH_MM.astype(np.float32), "32FC1"), float_scale=0.001),
    ):
        assert depth.dtype == np.float32
        np.testing.assert_allclose(depth, depth_m, atol=1e-6)


def test_to_metres_compressed_float_decodes_inverse_depth():
    gain, offset = 10100.0, -1009.0
    levels = np.array([[0, gain / 0.5 + offset, gain / 2 + offset]], np.uint16)
    header = struct.pack("<iff", 0, gain, offset)
    png = make_compressed_image(levels, ".png", "32FC1; compressedDepth", header)
    for message in (png, encode_rvl(levels, "32FC1", gain, offset)):
        assert to_metres(message)[0] == pytest.approx([0, 0.5, 2])


@pytest.mark.parametrize("hole_fraction", [0, 0.05, 0.5, 1])
def test_to_metres_rvl_is_lossless(hole_fraction):
    rng = np.random.default_rng(0)
    samples = rng.integers(1, 65535, (31, 45), np.uint16)
    samples[rng.random(samples.shape) < hole_fraction] = 0
    assert np.array_equal(to_metres(encode_rvl(samples), scale=1), samples)


def test_to_metres_corrupt_rvl_raises_input_error():
    intact, rng = bytes(encode_rvl(DEPTH_MM).data), np.random.default_rng(0)
    payloads = [intact[20:-8], b"", b"\xff" * 63 + b"\0", *(rng.bytes(64) for _ in range(50))]
    for payload in payloads:
        message = CompressedImage(format="16UC1; compressedDepth rvl", data=intact[:20] + payload)
        with pytest.raises(InputError, match="RVL"):
            to_metres(message)


def test_to_metres_saturated_16_bit_depth_returns_zero():
    assert not to_metres(make_raw_image(np.full((64, 96), 65535, np.uint16), "16UC1")).any()


@pytest.mark.parametrize("reading", [np.nan, np.inf, -np.inf, -1, 65535, 3e38])
def test_to_metres_invalid_float_reading_returns_zero(reading):
    assert not to_metres(make_raw_image(np.full((64, 96), reading, np.float32), "32FC1")).any()


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (make_raw_image(RGB, "rgb8"), "depth topic"),
        (make_compressed_image(RGB, ".jpg", "jpeg"), "16-bit"),
        (CompressedImage(format="16UC1; compressedDepth rvl"), "RVL"),
        (CompressedImage(format="32FC1; compressedDepth png", data=bytes(5)), "truncated"),
    ],
)
def test_to_metres_invalid_message_raises_with_reason(message, reason):
    with pytest.raises(InputError, match=reason):
        to_metres(message)


def test_to_camera_uses_k_or_rectified_p_and_rejects_zero_matrices():
    info = CameraInfo(width=640, height=480, d=[0.1, 0.0, 0.0, 0.0, 0.0])
    with pytest.raises(InputError, match="not calibrated"):
        to_camera(info)
    info.k = np.array([500.0, 0, 320, 0, 501, 240, 0, 0, 1])
    info.p = np.array([450.0, 0, 321, 0, 0, 451, 241, 0, 0, 0, 1, 0])
    assert to_camera(info) == CameraIntrinsics(640, 480, 500, 501, 320, 240, (0.1, 0, 0, 0, 0))
    info.roi = RegionOfInterest(x_offset=20, y_offset=40, width=200, height=100)
    assert to_camera(info, rectified=True) == CameraIntrinsics(200, 100, 450, 451, 301, 201)
