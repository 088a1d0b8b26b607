"""Box geometry, non-maximum suppression, patch extraction and box depth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ros_refexp.core.common.boxes import (
    Box,
    apply_nms,
    compute_containment,
    compute_iou,
    stack_corners,
)
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, PATCH_SIZE_PX
from ros_refexp.core.spatial.box_depth import estimate_box_depths

BOX_STRATEGY = st.builds(Box, *[st.integers(0, 99)] * 2, *[st.integers(1, 99)] * 2)


def test_iou_and_containment_of_left_half_match_area_ratio():
    full, half = stack_corners([Box(10, 10, 40, 20)]), stack_corners([Box(10, 10, 20, 20)])
    assert compute_iou(full, half).item() == pytest.approx(0.5)
    assert compute_containment(half, full).item() == pytest.approx(1)
    assert compute_containment(full, half).item() == pytest.approx(0.5)


@given(BOX_STRATEGY)
def test_from_corners_of_box_corners_returns_same_box(box):
    assert Box.from_corners(box.corners) == box


def test_from_corners_with_subpixel_box_at_border_keeps_one_pixel_inside():
    assert Box.from_corners(np.array([639.8, 0, 640, 0.2])) == Box(639, 0, 1, 1)


@given(st.lists(BOX_STRATEGY, min_size=1, max_size=12))
def test_apply_nms_with_any_boxes_keeps_distinct_boxes_that_cover_all(boxes):
    corners = stack_corners(boxes)
    kept_indices = apply_nms(corners, np.arange(len(boxes), dtype=float))
    assert kept_indices[0] == len(boxes) - 1
    assert (np.triu(compute_iou(corners[kept_indices], corners[kept_indices]), 1) < 0.5).all()
    assert (compute_iou(corners, corners[kept_indices]).max(axis=1) >= 0.5).all()


@pytest.mark.parametrize("grid", [COARSE_GRID, FINE_GRID])
@pytest.mark.parametrize("shape", [(1, 2), (480, 640), (1920, 1080), (2160, 3840), (3, 5000)])
def test_extract_patches_with_any_image_size_returns_fixed_patch_count(grid, shape):
    patches, layout_index = grid.extract_patches(np.zeros((*shape, 3), np.uint8))
    rows, columns = grid.layouts[layout_index]
    assert patches.shape == (len(grid), PATCH_SIZE_PX * PATCH_SIZE_PX * 3)
    assert (rows > columns) == (shape[0] > shape[1])


def test_estimate_box_depths_at_lower_resolution_returns_object_depth_or_zero():
    depth = np.full((48, 64), 3, np.float32)
    depth[10:20, 10:20], depth[30:40, 30:40] = 1, np.nan
    corners = stack_corners([Box(100, 100, 100, 100), Box(300, 300, 100, 100)])
    assert estimate_box_depths(depth, corners, (640, 480)).tolist() == [1, 0]
