"""Build image messages in the byte layouts that drivers use, independently of `ros.images`."""

import struct
from itertools import groupby

import cv2
import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image


def encode_all_formats(rgb):
    """Return the samples of `rgb` in each supported encoding, by encoding name."""
    height, width = rgb.shape[:2]
    half_shape = height // 2, width // 2
    rgba = np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])
    layouts = {"rgb": rgb, "bgr": rgb[..., ::-1], "rgba": rgba, "bgra": rgba[..., [2, 1, 0, 3]]}
    layouts["mono"] = rgb[..., 1]
    for order in ("rggb", "bggr", "gbrg", "grbg"):
        channel = np.tile(np.reshape(["rgb".index(c) for c in order], (2, 2)), half_shape)
        layouts[f"bayer_{order}"] = np.take_along_axis(rgb, channel[..., None], 2)[..., 0]
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    y, (u, v) = planes[:height], planes[height:].reshape(2, *half_shape)
    uv, vu = np.dstack([u, v]).reshape(-1, width), np.dstack([v, u]).reshape(-1, width)
    return {
        **{f"{name}8": samples for name, samples in layouts.items()},
        **{f"{name}16": samples * np.uint16(256) + 99 for name, samples in layouts.items()},
        **dict.fromkeys(("yuv422", "uyvy"), np.dstack([uv.repeat(2, axis=0), y])),
        **dict.fromkeys(("yuv422_yuy2", "yuyv"), np.dstack([y, uv.repeat(2, axis=0)])),
        "8UC3": layouts["bgr"],
        "8UC4": layouts["bgra"],
        "16UC3": layouts["bgr"] * np.uint16(257),
        "nv12": np.vstack([y, uv]),
        "nv21": np.vstack([y, vu]),
    }


def make_raw_image(samples, encoding, padding=0, is_bigendian=False):
    ordered = np.ascontiguousarray(
        samples, samples.dtype.newbyteorder(">" if is_bigendian else "<")
    )
    rows = np.pad(ordered.reshape(len(samples), -1).view(np.uint8), ((0, 0), (0, padding)))
    height = len(samples) * 2 // 3 if encoding.startswith("nv") else len(samples)
    message = Image(height=height, width=samples.shape[1], encoding=encoding, step=rows.shape[1])
    message.is_bigendian = int(is_bigendian)
    message.data.frombytes(rows.tobytes())
    return message


def make_compressed_image(samples, suffix, image_format, prefix=b""):
    return CompressedImage(
        format=image_format, data=prefix + cv2.imencode(suffix, samples)[1].tobytes()
    )


def encode_rvl(samples, encoding="16UC1", gain=0.0, offset=0.0):
    """Encode one sample at a time, as compressed_depth_image_transport does."""
    integers, previous = [], 0
    for is_reading, group in groupby(samples.ravel().tolist(), bool):
        run = list(group)
        if is_reading and not integers:
            integers.append(0)
        integers.append(len(run))
        for sample in run if is_reading else ():
            delta, previous = sample - previous, sample
            integers.append(2 * delta if delta >= 0 else -2 * delta - 1)
    integers += [] if is_reading else [0]
    digits = ""
    for integer in integers:
        *low, high = reversed(f"{integer:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in low) + high
    words = [int(digits[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(digits), 8)]
    data = struct.pack(f"<iffII{len(words)}I", 0, gain, offset, *samples.shape[::-1], *words)
    return CompressedImage(format=f"{encoding}; compressedDepth rvl", data=data)


def make_camera_info(k, p=None, size=(640, 480), **fields):
    """`k` and `p` are (focal length, cx, cy). `p` defaults to `k`, and () leaves a matrix zero."""
    info = CameraInfo(width=size[0], height=size[1], **fields)
    if k:
        info.k = np.array([k[0], 0, k[1], 0, k[0], k[2], 0, 0, 1], float)
    if p := k if p is None else p:
        info.p = np.array([p[0], 0, p[1], 0, 0, p[0], p[2], 0, 0, 0, 1, 0], float)
    return info
