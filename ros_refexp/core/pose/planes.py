"""Detect the large planes in a depth image: tables, floors, shelves and walls."""

from dataclasses import dataclass

import numpy as np

from ros_refexp.core.common.arrays import Floats

_MAX_PLANE_COUNT = 5
"""The search stops after this many planes."""
_HYPOTHESIS_COUNT = 96
"""The number of RANSAC hypotheses, which all planes share."""
_MIN_INLIER_FRACTION = 0.03
"""The fraction of the valid points that a plane must contain."""
_SPACING = 2
"""The distance, in grid samples, between the three points of a hypothesis."""


@dataclass(frozen=True, eq=False)
class Plane:
    """The plane `normal @ point + offset == 0`, with `normal` on the camera's side."""

    normal: Floats
    offset: float
    points: Floats
    """`[N, 3]` inliers, uniformly sampled in the image."""

    def compute_heights(self, points: Floats) -> Floats:
        """Return the signed distance of `[..., 3]` points above the plane, in meters."""
        return points @ self.normal + self.offset


def compute_depth_tolerance(distance: Floats) -> Floats:
    """Return the sensor's planarity error at `distance`, in meters. It grows quadratically."""
    return 0.004 + 0.004 * distance**2


def find_planes(grid: Floats) -> list[Plane]:
    """Run RANSAC on neighboring triples of `[rows, columns, 3]` points; largest plane first."""
    origins, right, below = (
        grid[:-_SPACING, :-_SPACING],
        grid[:-_SPACING, _SPACING:],
        grid[_SPACING:, :-_SPACING],
    )
    normals = np.cross(below - origins, right - origins)
    is_valid = origins[..., 2] * right[..., 2] * below[..., 2] > 0
    origins, normals = origins[is_valid], normals[is_valid]
    if len(origins) == 0:
        return []
    indices = np.random.default_rng(0).choice(len(origins), _HYPOTHESIS_COUNT)
    normals = normals[indices] / (np.linalg.norm(normals[indices], axis=1, keepdims=True) + 1e-12)
    points = grid[grid[..., 2] > 0]
    tolerances = compute_depth_tolerance(points[:, 2])
    offsets = -(normals * origins[indices]).sum(axis=1, keepdims=True)
    votes = (np.abs(normals @ points.T + offsets) < tolerances).astype(np.float32)

    planes: list[Plane] = []
    is_unassigned = np.ones(len(points), bool)
    min_inlier_count = max(_MIN_INLIER_FRACTION * len(points), 10)
    while len(planes) < _MAX_PLANE_COUNT:
        is_inlier = is_unassigned & (votes[np.argmax(votes @ is_unassigned.astype(np.float32))] > 0)
        for _ in range(3):
            if is_inlier.sum() < min_inlier_count:
                return planes
            plane = _fit_plane(points[is_inlier])
            residuals = np.abs(plane.compute_heights(points)) / tolerances
            is_inlier = is_unassigned & (residuals < 1)
        planes.append(plane)
        is_unassigned &= residuals > 2
    return planes


def _fit_plane(points: Floats) -> Plane:
    """Return the total least squares plane of `[N, 3]` points."""
    centroid = points.mean(axis=0)
    centered = points - centroid
    normal = np.linalg.eigh(centered.T @ centered)[1][:, 0]
    normal = -normal if normal @ centroid > 0 else normal
    return Plane(normal, -float(normal @ centroid), points)
