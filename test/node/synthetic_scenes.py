"""Synthetic scenes with known ground truth, composed from scikit-image's sample images."""

import cv2
import numpy as np
import skimage.data

from ros_refexp.core.common.boxes import Box, compute_centers, compute_iou
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.ros.common.conversions import to_box
from ros_refexp.ros.images import from_rgb
from ros_refexp.ros.testing.camera_publisher import (
    CameraMessages,
    create_camera_info,
    create_depth_message,
    create_header,
)

MOTORCYCLE_BOX = Box(95, 75, 592, 378)
"""Ground-truth box of the motorcycle in `sample_scene`."""
CAMERA_INTRINSICS = CameraIntrinsics(640, 480, 600, 600, 319.5, 239.5)
"""Intrinsics of the 640x480 synthetic images."""
LEFT_PX = (120, 300)
"""Center (x, y) of an object on the left of the table."""
MIDDLE_PX = (320, 300)
"""Center (x, y) of an object in the middle of the table."""
RIGHT_PX = (520, 300)
"""Center (x, y) of an object on the right of the table."""


def _create_cup_sprite():
    """Return a 120x150 image of the cup without its saucer, and its boolean mask."""
    image = skimage.data.coffee()
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.ellipse(mask, (290, 114), (117, 95), 0, 0, 360, 1, -1)
    cv2.ellipse(mask, (226, 270), (26, 41), 25, 0, 360, 1, -1)
    body_polygon = [
        (174, 120),
        (180, 185),
        (215, 240),
        (258, 282),
        (322, 280),
        (370, 226),
        (406, 130),
    ]
    cv2.fillConvexPoly(mask, np.array(body_polygon, np.int32), 1)
    sprite, mask = (
        cv2.resize(source[14:314, 170:410], (120, 150), interpolation=cv2.INTER_AREA)
        for source in (image, mask)
    )
    return sprite, mask > 0


_CUP_SPRITE, _CUP_MASK = _create_cup_sprite()
_CAT_SPRITE = cv2.resize(
    skimage.data.chelsea()[:, 40:400], (180, 150), interpolation=cv2.INTER_AREA
)
"""A 180x150 image of a cat."""


def render_table(*cup_centers, cat_center=None):
    """Return a plain 640x480 image with a cup at each of `cup_centers` and an optional cat."""
    image = np.full((480, 640, 3), (196, 200, 205), np.uint8)
    for x, y in cup_centers:
        image[y - 75 : y + 75, x - 60 : x + 60][_CUP_MASK] = _CUP_SPRITE[_CUP_MASK]
    if cat_center:
        x, y = cat_center
        image[y - 75 : y + 75, x - 90 : x + 90] = _CAT_SPRITE
    return image


def render_wall_depth(distance_m=1.0):
    return np.full((480, 640), distance_m, np.float32)


def render_cup_depth(center_px):
    """Return registered depth for a cup at `center_px`: 1 m, in front of a wall at 2 m."""
    depth_m, (x, y) = render_wall_depth(2.0), center_px
    depth_m[y - 75 : y + 75, x - 60 : x + 60][_CUP_MASK] = 1.0
    return depth_m


def create_messages(image, depth_m=None):
    """Return the messages of `image`, including depth and `camera_info` if `depth_m` is given."""
    if depth_m is None:
        return CameraMessages(from_rgb(image, create_header()))
    return CameraMessages(
        from_rgb(image, create_header()),
        create_depth_message(depth_m),
        create_camera_info(CAMERA_INTRINSICS),
    )


def set_camera_header(message):
    message.header = create_header()
    return message


def is_centered_at(object_message, center_px, tolerance_px=50):
    return (
        np.abs(compute_centers(to_box(object_message.box).corners) - center_px).max() < tolerance_px
    )


def compute_box_iou(object_message, box):
    return compute_iou(to_box(object_message.box).corners[None], box.corners[None]).item()


def get_position(pose):
    return np.array([pose.position.x, pose.position.y, pose.position.z])


def get_stamp_ns(message):
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
