"""A real RGB-D scene: Middlebury 2014's "Motorcycle" (Scharstein et al.), from scikit-image."""

import numpy as np
from skimage.data import stereo_motorcycle

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.ros.images import from_rgb
from ros_refexp.ros.testing.camera_publisher import (
    CameraMessages,
    create_camera_info,
    create_depth_message,
    create_header,
)

SAMPLE_CAMERA = CameraIntrinsics(
    width=741, height=500, fx=994.978, fy=994.978, cx=311.193, cy=254.877
)
"""The intrinsics of the left camera."""
_BASELINE_M = 0.193001
"""The distance between the two cameras."""
_DISPARITY_OFFSET_PX = 31.086
"""The x difference of the two principal points: Middlebury's `doffs`."""


def load_sample_scene() -> tuple[Image, Floats]:
    """Return the left image, and its depth in meters with 0 for invalid pixels."""
    image, _, disparity = stereo_motorcycle()
    depth_m = SAMPLE_CAMERA.fx * _BASELINE_M / (disparity + _DISPARITY_OFFSET_PX)
    return image, np.nan_to_num(depth_m).astype(np.float32)


def create_sample_messages() -> CameraMessages:
    """Return the image, depth and camera_info messages of the sample scene."""
    image, depth_m = load_sample_scene()
    return CameraMessages(
        from_rgb(image, create_header()),
        create_depth_message(depth_m),
        create_camera_info(SAMPLE_CAMERA),
    )
