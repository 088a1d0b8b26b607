"""Fit an oriented 3D box to an object's points."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.pose.planes import Plane, compute_depth_tolerance

MIN_POINT_COUNT = 12
"""The minimum number of points for any fit."""
MIN_FRONTAL_COSINE = 0.9
"""The minimum cosine between the view direction and a plane's normal in a frontal view."""
_MAX_HIDDEN_HEIGHT_M = 0.15
"""The maximum height added to an object that is viewed from above, with its sides occluded."""
_YAW_CANDIDATES_RAD = np.radians(np.arange(0, 90, 1.5, dtype=np.float32))
"""The orientations tried for the footprint's bounding rectangle."""


@dataclass(frozen=True, eq=False)
class Solid:
    """An object's upright oriented bounding box, in meters in the camera's optical frame."""

    centre: Floats
    axes: Floats
    """A rotation matrix. Its columns are x (the long horizontal axis), y and z (up)."""
    size: Floats
    points: Floats
    """`[N, 3]` uniform samples of the visible surface."""

    @property
    def quaternion(self) -> tuple[float, float, float, float]:
        """The axes as `(x, y, z, w)`, with `w >= 0`."""
        x, y, z, w = Rotation.from_matrix(self.axes.astype(float)).as_quat().tolist()
        return (x, y, z, w) if w >= 0 else (-x, -y, -z, -w)

    def contains_points(self, points: Floats, margin: float = 0.0) -> Bools:
        """Return which of `[N, 3]` points are inside the box, enlarged by `margin` meters."""
        offsets = np.abs((points - self.centre) @ self.axes)
        return np.asarray((offsets <= self.size / 2 + margin).all(axis=-1))


def fit_upright_box(points: Floats, support: Plane | None, world_up: Floats) -> Solid:
    """Fit a box to an object's `[N, 3]` visible points, upright on `support` if there is one."""
    view_direction = points.mean(axis=0) / np.linalg.norm(points.mean(axis=0))
    up, base_height = _estimate_base(points, view_direction, support, world_up)
    right = np.eye(3, dtype=np.float32)[0 if abs(up[0]) < 0.9 else 2]
    right = (right - up * (up @ right)) / np.sqrt(1 - (up @ right) ** 2)
    level_axes = np.stack([right, np.cross(up, right), up], axis=1)
    local_points = points[:: len(points) // 1000 + 1] @ level_axes
    local_points = np.concatenate([local_points, _mirror_cylinder(local_points)])
    yaw = _estimate_yaw(local_points[:, :2])
    yaw_rotation = cv2.Rodrigues(np.array([0, 0, yaw]))[0]
    low, high = np.percentile(local_points @ yaw_rotation, (0.3, 99.7), axis=0)
    low[2] = min(low[2], base_height)
    axes = level_axes @ yaw_rotation
    return Solid(axes @ (low + high) / 2, axes, np.maximum(high - low, 0.001), points)


def _estimate_base(
    points: Floats, view_direction: Floats, support: Plane | None, world_up: Floats
) -> tuple[Floats, float]:
    """Return the up vector, and the height of the object's base along it (inf if unknown)."""
    if support is None:
        return world_up, np.inf
    gap = float(support.compute_heights(points).min())
    width = float(np.ptp(points[:, :2], axis=0).min())
    # The support's noise hides the object's base, and a top-down view hides all its sides.
    max_gap = min(
        3 * float(compute_depth_tolerance(np.asarray(points[:, 2].mean()))),
        _MAX_HIDDEN_HEIGHT_M / 3,
    )
    if -view_direction @ support.normal > MIN_FRONTAL_COSINE:
        max_gap = max(max_gap, min(2 * width, _MAX_HIDDEN_HEIGHT_M))
    if gap <= max_gap:
        return support.normal, -support.offset
    is_wall = support.normal @ world_up < 0.2 and gap > 2 * _MAX_HIDDEN_HEIGHT_M
    return (world_up if is_wall else support.normal), np.inf


def _mirror_cylinder(points: Floats) -> Floats:
    """Return an upright cylinder's occluded half, mirrored about its axis; empty otherwise."""
    bottom, top = points[:, 2].min(), points[:, 2].max()
    section = points[np.abs(points[:, 2] - (0.6 * bottom + 0.4 * top)) <= 0.15 * (top - bottom), :2]
    if len(section) < MIN_POINT_COUNT:
        return points[:0]
    centroid = section.mean(axis=0)
    section = section - centroid
    design_matrix = np.c_[2 * section, np.ones(len(section))]
    axis = np.linalg.lstsq(design_matrix, (section**2).sum(axis=1), rcond=None)[0][:2]
    radii = np.linalg.norm(section - axis, axis=1)
    # The centroid is 0.64 radii from the axis for a semicircle, and 1 radius for a flat face.
    if radii.std() > 0.06 * radii.mean() or np.linalg.norm(axis) > 0.87 * radii.mean():
        return points[:0]
    lateral_points = points[
        np.linalg.norm(points[:, :2] - centroid - axis, axis=1) < 1.1 * radii.mean()
    ]
    return np.column_stack([2 * (centroid + axis) - lateral_points[:, :2], lateral_points[:, 2]])


def _estimate_yaw(footprint: Floats) -> float:
    """Return the angle in radians of the long side of the best rectangle around `[N, 2]` points."""
    directions = np.stack([np.cos(_YAW_CANDIDATES_RAD), np.sin(_YAW_CANDIDATES_RAD)], axis=1)
    directions = np.stack([directions, directions[:, ::-1] * np.array([-1, 1], np.float32)])
    projections = directions @ footprint[:: len(footprint) // 400 + 1].T.astype(np.float32)
    low, high = projections.min(axis=2, keepdims=True), projections.max(axis=2, keepdims=True)
    side_lengths = (high - low)[..., 0]
    # Area alone does not distinguish two faces of a box from the triangle that they span.
    edge_distances = np.minimum(projections - low, high - projections).min(axis=0).mean(axis=1)
    best_index = np.argmin(side_lengths.prod(axis=0) + edge_distances * side_lengths.sum(axis=0))
    yaw = float(_YAW_CANDIDATES_RAD[best_index])
    return yaw if side_lengths[0, best_index] >= side_lengths[1, best_index] else yaw - np.pi / 2
