"""Estimate an object's 3D box from its 2D box and depth, or report why that is unreliable."""

from dataclasses import dataclass

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.pose import segmentation
from ros_refexp.core.pose.box_fitting import (
    MIN_FRONTAL_COSINE,
    MIN_POINT_COUNT,
    Solid,
    fit_upright_box,
)
from ros_refexp.core.pose.depth_image import DepthImage
from ros_refexp.core.pose.planes import Plane, compute_depth_tolerance
from ros_refexp.core.pose.segmentation import DepthWindow

_MIN_FIT_SCORE = 0.5
"""The minimum score of the selected segments. Depth holes raise it, since they may be glass."""
_MIN_COVERAGE = 0.04
"""The fraction of the box that they must cover. Glass gives sparse reflections all over it."""


@dataclass(frozen=True)
class NoPose:
    """The result when depth does not give a reliable pose."""

    reason: str


_NO_OBJECT = NoPose(
    "nothing in the depth image stands out and fills the box: the object may be transparent, "
    "very thin or mostly hidden"
)


def locate(view: DepthImage, box: Box) -> Solid | NoPose:
    """Segment the object in `box` from its surroundings, and fit a `Solid` to its points."""
    corners = np.clip(box.corners, 0, view.image_size * 2)
    if (corners[2:] <= corners[:2]).any():
        return NoPose("the box is outside the image")
    window = DepthWindow.from_box(view, corners)
    box_mask, has_depth = window.create_box_mask(), window.depth > 0
    if box_mask.sum() < MIN_POINT_COUNT:
        return NoPose("the object is too small in the depth image: move the camera closer")
    hole_fraction, box_points = (
        float(np.mean(~has_depth[box_mask])),
        window.points[box_mask & has_depth],
    )
    no_depth = NoPose(
        f"{hole_fraction:.0%} of the box has no depth: the object may be transparent, "
        "shiny, or out of the camera's range"
    )
    if len(box_points) < MIN_POINT_COUNT:
        return no_depth

    support = _select_support_plane(view.planes, box_points[:: len(box_points) // 256 + 1], view.up)
    if hole_fraction == 0 and _is_flat_on_only_plane(box_points, view.planes):
        return fit_upright_box(box_points, support, view.up)
    distance = float(np.median(box_points[:, 2]))
    labels = segmentation.segment_depth(
        window, _create_background_mask(window, view.planes, support), distance
    )
    object_mask, fit_score = segmentation.select_segments(window, labels)
    min_point_count = max(MIN_POINT_COUNT, box_mask.sum() * max(_MIN_COVERAGE, 0.6 * hole_fraction))
    if fit_score < _MIN_FIT_SCORE + hole_fraction / 2 or object_mask.sum() < min_point_count:
        return no_depth if hole_fraction > 0.25 else _NO_OBJECT
    solid = fit_upright_box(window.points[object_mask], support, view.up)
    # Segments inside the solid also belong to the object: a cup's interior, a wheel's spokes.
    unselected = window.points[segmentation.find_enclosed_segments(window, labels) & ~object_mask]
    points = np.concatenate([solid.points, unselected[solid.contains_points(unselected, 0.005)]])
    return Solid(solid.centre, solid.axes, solid.size, points)


def _select_support_plane(planes: list[Plane], box_points: Floats, up: Floats) -> Plane | None:
    """Select the plane that supports `box_points`: below them, large, near and facing `up`."""
    center, tolerances = (
        np.median(box_points, axis=0),
        2 * compute_depth_tolerance(box_points[:, 2]),
    )
    radius = 0.1 + float(np.median(np.linalg.norm(box_points - center, axis=1)))

    def score_plane(plane: Plane) -> float:
        heights = plane.compute_heights(box_points)
        proximities = 1 / (1 + (np.linalg.norm(plane.points - center, axis=1) / (2 * radius)) ** 2)
        support_weight = np.mean(heights > -tolerances) ** 2 * min(
            np.mean(heights > tolerances / 2) + 0.02, 0.2
        )
        return float(proximities.sum() * support_weight * np.exp(3 * plane.normal @ up))

    return max(planes, key=score_plane, default=None)


def _is_flat_on_only_plane(box_points: Floats, planes: list[Plane]) -> bool:
    """Detect a flat object, such as a card, on the only plane, which the camera faces.

    In any other scene, a box that contains only a plane is more likely glass in front of it.
    """
    if len(planes) != 1 or planes[0].normal[2] > -MIN_FRONTAL_COSINE:
        return False
    return bool(
        (
            np.abs(planes[0].compute_heights(box_points))
            < compute_depth_tolerance(box_points[:, 2])
        ).all()
    )


def _create_background_mask(
    window: DepthWindow, planes: list[Plane], support: Plane | None
) -> Bools:
    """Return the mask of points on `support`, or on any plane that passes behind the box."""
    is_outside = ~window.create_box_mask(padded=True) & (window.depth > 0)
    tolerances = compute_depth_tolerance(window.depth)
    background = np.zeros_like(is_outside)
    for plane in planes:
        heights = plane.compute_heights(window.points)
        is_on_plane = is_outside & (np.abs(heights) < 1.5 * tolerances)
        if is_on_plane.sum() < 0.05 * is_outside.sum() + MIN_POINT_COUNT:
            continue
        if plane is support or window.find_surrounding_labels(is_on_plane, 0.6)[1]:
            # Sensors distort planes, so estimate the offset and thickness locally.
            low, offset, high = np.percentile(heights[is_on_plane], (16, 50, 84))
            thickness = max(1.5 * (high - low), 0.003)
            background |= np.abs(heights - offset) < thickness
    return background
