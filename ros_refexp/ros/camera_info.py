"""Derive the intrinsics of the published images from a `CameraInfo` message."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from sensor_msgs.msg import CameraInfo

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose import camera_validation
from ros_refexp.core.pose.depth_image import CameraIntrinsics


def read_intrinsics(
    info: CameraInfo, rectified: bool = False, image_size: tuple[int, int] = (0, 0)
) -> CameraIntrinsics:
    """Return the validated intrinsics of the raw images or, if `rectified`, of `image_rect`.

    The result has the message's `roi` and binning applied. `image_size`, if given, is checked
    against the `roi`.
    """
    sensor_intrinsics = _select_matrix(info, rectified)
    x, y = info.roi.x_offset, info.roi.y_offset
    width, height = info.roi.width or info.width - x, info.roi.height or info.height - y
    binning = _get_binning(info)
    roi = x, y, max(width, 1), max(height, 1)
    camera_validation.validate_roi((info.width, info.height), roi, binning, image_size)
    cropped = replace(sensor_intrinsics, cx=sensor_intrinsics.cx - x, cy=sensor_intrinsics.cy - y)
    binned = _scale_matrix(cropped, 1 / binning[0], 1 / binning[1])
    return replace(binned, width=width // binning[0], height=height // binning[1])


def _select_matrix(info: CameraInfo, rectified: bool) -> CameraIntrinsics:
    """Read K for raw images and P for rectified ones, or either if the two must be equal."""
    has_rotation = any(info.r) and not np.allclose(info.r, np.eye(3).ravel(), atol=1e-6)
    if any(info.d) or has_rotation or info.distortion_model in camera_validation.FISHEYE_MODELS:
        return _read_matrix(info, rectified)
    by_matrix = {}
    for use_projection in (False, True):
        with suppress(InputError):
            by_matrix[use_projection] = _read_matrix(info, use_projection)
    if len(by_matrix) == 2:
        camera_validation.validate_matching_matrices(by_matrix[False], by_matrix[True])
    return by_matrix.get(rectified) or by_matrix.get(not rectified) or _read_matrix(info, rectified)


def _read_matrix(info: CameraInfo, use_projection: bool) -> CameraIntrinsics:
    """Return the intrinsics in K or P, at the resolution of the full sensor."""
    matrix = np.reshape(info.p if use_projection else info.k, (3, -1))
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
    distortion = tuple(info.d) if any(info.d) and not use_projection else ()
    if distortion:
        camera_validation.validate_distortion_model(info.distortion_model)
    is_fisheye = not use_projection and info.distortion_model in camera_validation.FISHEYE_MODELS
    intrinsics = CameraIntrinsics(info.width, info.height, fx, fy, cx, cy, distortion, is_fisheye)
    if _get_binning(info) != (1, 1):
        # Some drivers divide the matrix by the binning, but keep the full sensor's size.
        unbinned = _scale_matrix(intrinsics, *_get_binning(info))
        if camera_validation.is_centered(unbinned):
            intrinsics = unbinned
    camera_validation.validate_intrinsics(intrinsics)
    return intrinsics


def _get_binning(info: CameraInfo) -> tuple[int, int]:
    return info.binning_x or 1, info.binning_y or 1


def _scale_matrix(intrinsics: CameraIntrinsics, scale_x: float, scale_y: float) -> CameraIntrinsics:
    """Scale the pixel coordinates about the image's corner. The size is unchanged."""
    return replace(
        intrinsics,
        fx=intrinsics.fx * scale_x,
        fy=intrinsics.fy * scale_y,
        cx=intrinsics.cx * scale_x + (scale_x - 1) / 2,
        cy=intrinsics.cy * scale_y + (scale_y - 1) / 2,
    )
