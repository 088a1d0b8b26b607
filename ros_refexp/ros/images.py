"""Convert camera messages to arrays, with the same results as `cv_bridge`."""

import struct
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from sensor_msgs import msg
from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.images import convert_to_8_bit, open_image_header, validate_pixel_count
from ros_refexp.core.common.rvl import decode_rvl
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.ros.camera_info import read_intrinsics

_INVALID_DEPTH_VALUE = 65535
"""Drivers mark invalid depth with this value, and in 32FC1 also with larger ones."""


class _PixelLayout(NamedTuple):
    """The sample type, channel count and OpenCV conversion to RGB of one encoding."""

    dtype: str
    channel_count: int
    conversion_code: int | None = None


_CHANNEL_ORDERS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # ROS names a Bayer pattern by its first row and column, OpenCV by its second.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
"""The channel count and conversion code for each encoding name without its bit depth."""
_PACKED_LAYOUTS = {
    **dict.fromkeys(("uyvy", "yuv422"), _PixelLayout("u1", 2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuyv", "yuv422_yuy2"), _PixelLayout("u1", 2, cv2.COLOR_YUV2RGB_YUY2)),
}
"""The YUV 4:2:2 encodings, which need an even width."""
_PLANAR_LAYOUTS = {
    "nv12": _PixelLayout("u1", 1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": _PixelLayout("u1", 1, cv2.COLOR_YUV2RGB_NV21),
}
"""The YUV 4:2:0 encodings, which need an even width and height."""
_COLOR_LAYOUTS = {
    **{
        f"{order}8": _PixelLayout("u1", *channel_format)
        for order, channel_format in _CHANNEL_ORDERS.items()
    },
    **{
        f"{order}16": _PixelLayout("u2", *channel_format)
        for order, channel_format in _CHANNEL_ORDERS.items()
    },
    # Generic types have OpenCV's channel order. 16UC1 is depth.
    "8UC1": _PixelLayout("u1", *_CHANNEL_ORDERS["mono"]),
    "8UC3": _PixelLayout("u1", *_CHANNEL_ORDERS["bgr"]),
    "8UC4": _PixelLayout("u1", *_CHANNEL_ORDERS["bgra"]),
    "16UC3": _PixelLayout("u2", *_CHANNEL_ORDERS["bgr"]),
    "16UC4": _PixelLayout("u2", *_CHANNEL_ORDERS["bgra"]),
    **_PACKED_LAYOUTS,
    **_PLANAR_LAYOUTS,
}
"""The encodings that `to_rgb` accepts."""
_DEPTH_LAYOUTS = {
    "16UC1": _PixelLayout("u2", 1),
    "mono16": _PixelLayout("u2", 1),
    "32FC1": _PixelLayout("f4", 1),
}
"""The encodings that `to_metres` accepts."""

_DEPTH_HEADER = struct.Struct("<4xff")
"""The `compressedDepth` header: the gain and offset that quantize inverse depth."""
_RVL_HEADER = struct.Struct("<II")
"""The width and height that precede RVL data."""
_JPEG_SOS_MARKER = b"\xff\xda"
"""Start of scan."""
_JPEG_EOI_MARKER = b"\xff\xd9"
"""End of image."""


def to_rgb(message: msg.Image | msg.CompressedImage) -> Image:
    """Return the image as `[H, W, 3]` uint8 RGB. It may share the message's memory."""
    if isinstance(message, msg.CompressedImage):
        pixels, layout = _decompress_color(message)
    else:
        layout = _get_layout(message.encoding, _COLOR_LAYOUTS, "colour")
        pixels = _unpack_samples(message, layout)
    if layout.conversion_code is not None:
        pixels = cv2.cvtColor(pixels, layout.conversion_code)
    return convert_to_8_bit(pixels)


def to_metres(
    message: msg.Image | msg.CompressedImage, scale: float = 0.001, float_scale: float = 1.0
) -> Floats:
    """Return a new array of depth in meters, with 0 for invalid pixels.

    `scale` is the unit of 16-bit depth in meters, and `float_scale` that of 32FC1.
    """
    if isinstance(message, msg.CompressedImage):
        depth = _decompress_depth(message)
    else:
        depth = _unpack_samples(message, _get_layout(message.encoding, _DEPTH_LAYOUTS, "depth"))
    depth_m = np.multiply(
        depth, scale if depth.dtype == np.uint16 else float_scale, dtype=np.float32
    )
    depth_m[~((depth > 0) & (depth < _INVALID_DEPTH_VALUE))] = 0
    return np.asarray(depth_m)


def to_camera(info: msg.CameraInfo, rectified: bool = False) -> CameraIntrinsics:
    """Return the intrinsics of the raw images or, if `rectified`, of `image_rect`."""
    return read_intrinsics(info, rectified)


def from_rgb(image: Image, header: Header) -> msg.Image:
    """Convert an RGB array to an `rgb8` message."""
    height, width = image.shape[:2]
    message = msg.Image(header=header, height=height, width=width, encoding="rgb8", step=3 * width)
    message.data.frombytes(image.tobytes())  # Assigning would check each byte in Python.
    return message


def _get_layout(encoding: str, layouts: dict[str, _PixelLayout], stream_name: str) -> _PixelLayout:
    if encoding not in layouts:
        raise InputError(
            f"{encoding!r} is not a {stream_name} encoding: check that this is the "
            f"{stream_name} topic, and publish one of {', '.join(layouts)}"
        )
    return layouts[encoding]


def _validate_size(width: int, height: int) -> None:
    if width * height == 0:
        raise InputError(f"the image is empty ({width}x{height}): check the camera's driver")
    validate_pixel_count(width, height)


def _unpack_samples(message: msg.Image, layout: _PixelLayout) -> NDArray[Any]:
    """Return the message's samples, in native byte order and without row padding."""
    width, height, encoding = message.width, message.height, message.encoding
    _validate_size(width, height)
    is_planar = encoding in _PLANAR_LAYOUTS
    if (is_planar and height % 2) or ((is_planar or encoding in _PACKED_LAYOUTS) and width % 2):
        raise InputError(f"{encoding} cannot be {width}x{height}: set the camera to an even size")
    row_count = height * 3 // 2 if is_planar else height
    sample_type = np.dtype(layout.dtype).newbyteorder(">" if message.is_bigendian else "<")
    row_bytes = width * layout.channel_count * sample_type.itemsize
    if message.step < row_bytes:
        raise InputError(
            f"step is {message.step}, but a row of {width} {encoding} pixels takes "
            f"{row_bytes} bytes: correct the publisher's step or encoding"
        )
    if len(message.data) < row_count * message.step:
        raise InputError(
            f"the image is truncated: {width}x{height} {encoding} takes {row_count * message.step} "
            f"bytes and data has {len(message.data)}; check the camera's driver"
        )
    padded = np.frombuffer(message.data, np.uint8, row_count * message.step).reshape(row_count, -1)
    samples = np.ascontiguousarray(padded[:, :row_bytes]).view(sample_type)
    shape = (
        (row_count, width, layout.channel_count) if layout.channel_count > 1 else (row_count, width)
    )
    return samples.astype(layout.dtype, copy=False).reshape(shape)


def _decode_image(data: bytes, flags: int) -> NDArray[Any]:
    """Decode JPEG or PNG `data`, after validating the size in its header."""
    error_message = (
        "the compressed image is damaged, truncated, or not JPEG or PNG: check its publisher"
    )
    try:
        header = open_image_header(data)
    except (OSError, ValueError) as error:
        raise InputError(error_message) from error
    # OpenCV 4 pads a truncated JPEG instead of failing.
    is_truncated = header.format == "JPEG" and data.rfind(_JPEG_EOI_MARKER) < data.rfind(
        _JPEG_SOS_MARKER
    )
    pixels = None if is_truncated else cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise InputError(error_message)
    return pixels


def _decompress_color(message: msg.CompressedImage) -> tuple[NDArray[Any], _PixelLayout]:
    if "compressedDepth" in message.format:
        raise InputError(f"{message.format!r} is depth: check that this is the colour topic")
    source_encoding, separator, compression = message.format.partition(";")
    is_bayer = source_encoding.startswith("bayer")
    flags = cv2.IMREAD_GRAYSCALE if is_bayer else cv2.IMREAD_COLOR
    pixels = _decode_image(
        bytes(message.data), flags | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    )
    # As in compressed_image_transport: a color image is stored as RGB unless it says "bgr".
    is_rgb = (
        separator
        and source_encoding.startswith(("rgb", "bgr"))
        and "compressed bgr" not in compression
    )
    return pixels, _get_layout(
        source_encoding if is_bayer else "rgb8" if is_rgb else "bgr8", _COLOR_LAYOUTS, "colour"
    )


def _decompress_depth(message: msg.CompressedImage) -> NDArray[Any]:
    data = bytes(message.data)
    has_header = "compressedDepth" in message.format
    payload = data[_DEPTH_HEADER.size :] if has_header else data
    if "compressedDepth rvl" in message.format:
        quantized = _decode_rvl_payload(payload)
    else:
        quantized = _decode_image(payload, cv2.IMREAD_UNCHANGED)
    is_inverse = message.format.startswith("32FC1")
    if quantized.dtype != np.uint16 or quantized.ndim != 2 or (is_inverse and not has_header):
        raise InputError(
            f"{message.format!r} does not hold 16-bit depth: use the compressedDepth transport"
        )
    if not is_inverse:
        return quantized
    gain, offset = _DEPTH_HEADER.unpack_from(data)
    inverse_depth = quantized.astype(np.float32) - offset
    return np.asarray(
        np.divide(gain, inverse_depth, out=np.zeros_like(inverse_depth), where=quantized > 0)
    )


def _decode_rvl_payload(payload: bytes) -> NDArray[Any]:
    if len(payload) < _RVL_HEADER.size:
        raise InputError("the RVL depth image is truncated: check its publisher")
    width, height = _RVL_HEADER.unpack_from(payload)
    _validate_size(width, height)
    return decode_rvl(payload[_RVL_HEADER.size :], width, height)
