"""Ray-cast depth images of simple solids, so that true poses are known exactly.

The world has z up and the table at z = 0. A shape maps rays to the depth at which they hit it.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.pose.depth_image import CameraIntrinsics, DepthImage

CAMERA = CameraIntrinsics(640, 480, 525.0, 525.0, 319.5, 239.5)


def make_plane(normal=(0, 0, 1), offset=0.0):
    def intersect(origin, rays):
        depth = (offset - origin @ normal) / (rays @ np.array(normal, float))
        return np.where(depth > 0, depth, np.inf)

    return intersect


def _intersect_slab(start, direction, half_size):
    ends = (-half_size - start) / direction, (half_size - start) / direction
    return np.minimum(*ends), np.maximum(*ends)


def _intersect_sphere(start, direction, radius):
    a, b, c = (direction**2).sum(-1), direction @ start, start @ start - radius**2
    root = np.sqrt(b**2 - a * c)
    return (-b - root) / a, (-b + root) / a


def make_cuboid(center, size, yaw=0.0):
    axes = cv2.Rodrigues(np.array([0, 0, np.radians(yaw)]))[0]

    def intersect(origin, rays):
        near, far = _intersect_slab((origin - center) @ axes, rays @ axes, np.array(size) / 2)
        return np.where(near.max(-1) < far.min(-1), near.max(-1), np.inf)

    return intersect


def make_cylinder(center, radius, height, is_hollow=False):
    def intersect(origin, rays):
        start = origin - center
        front, back = _intersect_sphere(start[:2], rays[..., :2], radius)
        top, bottom = _intersect_slab(start[2], rays[..., 2], height / 2)
        near, far = np.maximum(front, top), np.minimum(back, bottom)
        return np.where(near < far, np.where(is_hollow & (top > front), far, near), np.inf)

    return intersect


def make_sphere(center, radius):
    return lambda origin, rays: np.nan_to_num(
        _intersect_sphere(origin - center, rays, radius)[0], nan=np.inf
    )


@dataclass
class RenderedScene:
    """A depth image, the visible mask of each shape, and the camera's pose in the world."""

    view: DepthImage
    masks: list
    origin: np.ndarray
    axes: np.ndarray

    def compute_box(self, index):
        return Box(*cv2.boundingRect(self.masks[index].view(np.uint8)))

    def transform_to_world(self, points):
        return points @ self.axes.T + self.origin


def render_depth(shapes, pitch=40.0, distance=0.8, noise=0.001, camera=CAMERA, roll=0.0):
    """Render from `pitch` degrees above the origin. `noise` is the standard deviation at 1 m."""
    axes = cv2.Rodrigues(np.array([-np.radians(90 + pitch), 0, 0]))[0]
    axes = axes @ cv2.Rodrigues(np.array([0, 0, np.radians(roll)]))[0]
    origin = np.array([0, 0, 0.05]) - distance * axes[:, 2]
    size = camera.width, camera.height
    rays = DepthImage(np.ones(size[::-1]), camera, size).compute_points(slice(None), slice(None))
    with np.errstate(all="ignore"):
        depths = np.array([shape(origin, rays @ axes.T) for shape in shapes])
    depth = np.where(depths.min(0) < 10, depths.min(0), 0)
    masks = [(depths.argmin(0) == index) & (depth > 0) for index in range(len(shapes))]
    depth += np.random.default_rng(0).normal(0, noise, depth.shape) * depth**2
    return RenderedScene(DepthImage(depth.astype(np.float32), camera, size), masks, origin, axes)
