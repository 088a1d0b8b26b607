"""Pose estimation on rendered scenes with exact ground truth, and on real sensor data."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
from support.depth_renderer import (
    CAMERA,
    make_cuboid,
    make_cylinder,
    make_plane,
    make_sphere,
    render_depth,
)

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.rotation import compute_up_vector
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.depth_image import CameraIntrinsics, DepthImage
from ros_refexp.core.pose.estimation import NoPose, locate

QVGA_CAMERA = CameraIntrinsics(320, 240, 300.0, 300.0, 159.5, 119.5)
BACKGROUND = [make_plane(), make_plane((0, 1, 0), 0.3)]
CARTON = make_cuboid((0, 0, 0.05), (0.2, 0.08, 0.1), yaw=30)
BOX = Box(100, 80, 80, 80)
SHAPES = {
    "carton": (CARTON, (0.2, 0.08, 0.1)),
    "can": (make_cylinder((0, 0, 0.06), 0.035, 0.12), (0.07, 0.07, 0.12)),
    "cup": (make_cylinder((0, 0, 0.051), 0.04, 0.1, is_hollow=True), (0.08, 0.08, 0.1)),
    "ball": (make_sphere((0, 0, 0.04), 0.04), (0.08, 0.08, 0.08)),
    "pen": (make_cuboid((0, 0, 0.006), (0.15, 0.012, 0.012), yaw=45), (0.15, 0.012, 0.012)),
}


def render_scene(*shapes, camera=QVGA_CAMERA, **options):
    return render_depth([*shapes, *BACKGROUND], camera=camera, **options)


def assert_solid(scene, solid, center, size, tolerance=0.015):
    assert isinstance(solid, Solid), solid
    assert scene.transform_to_world(solid.centre) == pytest.approx(center, abs=tolerance)
    assert solid.size == pytest.approx(size, abs=tolerance)
    assert scene.axes @ solid.axes[:, 2] == pytest.approx((0, 0, 1), abs=0.02)


def make_flat_view(depth):
    return DepthImage(np.full((240, 320), depth, np.float32), QVGA_CAMERA, (320, 240))


@pytest.mark.parametrize("pitch", [5, 40, 75])
@pytest.mark.parametrize("name", SHAPES)
def test_locate_shape_returns_volume_center(name, pitch):
    shape, size = SHAPES[name]
    scene = render_scene(shape, pitch=pitch)
    assert_solid(scene, locate(scene.view, scene.compute_box(0)), (0, 0, size[2] / 2), size)


@pytest.mark.parametrize("roll", [30, 45, 90, 135, 180, 270])
@pytest.mark.parametrize("name", ["carton", "can"])
def test_locate_rolled_camera_returns_correct_pose(name, roll):
    shape, size = SHAPES[name]
    scene = render_scene(shape, pitch=20, roll=roll)
    for up in (compute_up_vector(roll), scene.axes[2]):
        solid = locate(replace(scene.view, up=up), scene.compute_box(0))
        assert_solid(scene, solid, (0, 0, size[2] / 2), size)


def test_locate_top_down_view_extends_box_to_table():
    scene = render_scene(CARTON, pitch=90)
    assert_solid(scene, locate(scene.view, scene.compute_box(0)), (0, 0, 0.05), (0.2, 0.08, 0.1))


@pytest.mark.parametrize("yaw", [-70, -20, 0, 45, 89])
def test_locate_rotated_object_returns_long_x_axis_and_matching_quaternion(yaw):
    scene = render_scene(make_cuboid((0, 0, 0.05), (0.2, 0.08, 0.1), yaw))
    solid = locate(scene.view, scene.compute_box(0))
    long_axis = np.cos(np.radians(yaw)), np.sin(np.radians(yaw)), 0
    assert abs(scene.axes @ solid.axes[:, 0] @ long_axis) > np.cos(np.radians(3))
    *vector, w = solid.quaternion
    rotated_axes = np.eye(3) + 2 * np.cross(vector, np.cross(vector, np.eye(3)) + w * np.eye(3))
    assert w >= 0
    assert rotated_axes == pytest.approx(solid.axes.T, abs=1e-4)


def test_locate_stacked_objects_separates_them():
    scene = render_scene(
        make_cuboid((0, 0, 0.025), (0.3, 0.2, 0.05)), make_cylinder((0, -0.03, 0.09), 0.03, 0.08)
    )
    assert_solid(scene, locate(scene.view, scene.compute_box(0)), (0, 0, 0.025), (0.3, 0.2, 0.05))
    assert_solid(
        scene, locate(scene.view, scene.compute_box(1)), (0, -0.03, 0.09), (0.06, 0.06, 0.08)
    )


def test_locate_object_split_by_occluder_returns_full_extent():
    scene = render_scene(
        make_cuboid((0, 0, 0.03), (0.3, 0.06, 0.06)), make_cylinder((0, -0.12, 0.12), 0.04, 0.24)
    )
    assert_solid(scene, locate(scene.view, scene.compute_box(0)), (0, 0, 0.03), (0.3, 0.06, 0.06))


def test_locate_hollow_object_excludes_background():
    view = make_flat_view(2.0)
    cv2.circle(view.depth, (140, 120), 38, 1.0, thickness=3)
    assert locate(view, BOX).points[:, 2] == pytest.approx(1.0)


@pytest.mark.parametrize("padding", [-4, 8])
def test_locate_inaccurate_box_returns_same_pose(padding):
    scene = render_scene(CARTON)
    box = Box.from_corners(
        scene.compute_box(0).corners + np.array([-padding, -padding, padding, padding])
    )
    assert_solid(scene, locate(scene.view, box), (0, 0, 0.05), (0.2, 0.08, 0.1))


@pytest.mark.parametrize("scale", [0.5, 3])
def test_locate_rescaled_depth_returns_same_pose(scale):
    scene = render_scene(CARTON)
    depth = cv2.resize(scene.view.depth, None, None, scale, scale, cv2.INTER_NEAREST_EXACT)
    solid = locate(replace(scene.view, depth=depth), scene.compute_box(0))
    assert_solid(scene, solid, (0, 0, 0.05), (0.2, 0.08, 0.1))


@pytest.mark.parametrize("is_fisheye", [False, True])
def test_compute_rays_with_distortion_inverts_opencv_projection(is_fisheye):
    camera = replace(CAMERA, distortion=(-0.2, 0.05, 0.002, -0.001), is_fisheye=is_fisheye)
    points = np.array([[[0.5, 0.35, 1.0], [-0.3, 0.1, 1.0]]])
    matrix = np.array([[525, 0, 319.5], [0, 525, 239.5], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
    pixels = project(points, np.zeros(3), np.zeros(3), matrix, np.array(camera.distortion))[0]
    assert camera.compute_rays(pixels.reshape(2, 2)) == pytest.approx(points[0, :, :2], abs=5e-4)


def test_locate_at_distorted_image_edge_returns_correct_pose():
    camera = replace(QVGA_CAMERA, distortion=(-0.3, 0.08, 0, 0, 0))
    scene = render_scene(make_cuboid((0.33, 0, 0.05), (0.1, 0.06, 0.1)), camera=camera)
    assert_solid(
        scene, locate(scene.view, scene.compute_box(0)), (0.33, 0, 0.05), (0.1, 0.06, 0.1), 0.006
    )


@pytest.mark.parametrize("reading", [0, np.nan, np.inf])
def test_locate_object_without_depth_returns_no_pose(reading):
    scene = render_scene(SHAPES["can"][0])
    scene.view.depth[scene.masks[0]] = reading
    assert "no depth" in locate(scene.view, scene.compute_box(0)).reason


@pytest.mark.parametrize("pitch", [5, 40])
@pytest.mark.parametrize("has_edge_holes", [False, True])
def test_locate_glass_before_plane_returns_no_pose(pitch, has_edge_holes):
    glass, empty = render_scene(SHAPES["can"][0], pitch=pitch), render_scene(pitch=pitch)
    outline = cv2.morphologyEx(glass.masks[0].view(np.uint8), cv2.MORPH_GRADIENT, np.ones((5, 5)))
    empty.view.depth[has_edge_holes & (outline > 0)] = 0
    assert isinstance(locate(empty.view, glass.compute_box(0)), NoPose)


def test_locate_glass_before_object_returns_no_pose():
    carton = make_cuboid((0, 0.2, 0.07), (0.1, 0.06, 0.14))
    glass, without_glass = (
        render_scene(SHAPES["can"][0], carton, pitch=10),
        render_scene(carton, pitch=10),
    )
    without_glass.view.depth[110:125][glass.masks[0][110:125]] = 0
    assert isinstance(locate(without_glass.view, glass.compute_box(0)), NoPose)


def test_locate_sparse_reflections_returns_no_pose():
    view = make_flat_view(1.0)
    view.depth[80:85, 100:105] = view.depth[155:160, 175:180] = 0.9
    assert isinstance(locate(view, BOX), NoPose)


def test_locate_with_scattered_holes_returns_correct_pose():
    scene = render_scene(CARTON)
    scene.view.depth[np.random.default_rng(0).random((240, 320)) < 0.2] = 0
    assert_solid(scene, locate(scene.view, scene.compute_box(0)), (0, 0, 0.05), (0.2, 0.08, 0.1))


def test_locate_flat_object_on_only_plane_returns_pose_unless_it_has_holes():
    view = make_flat_view(1.0)
    assert locate(view, BOX).centre == pytest.approx((-20 / 300, 0, 1), abs=0.003)
    view.depth[100:110, 120:130] = 0
    assert isinstance(locate(view, BOX), NoPose)


def test_locate_random_input_returns_finite_pose_or_reason():
    rng = np.random.default_rng(0)
    views = [
        render_scene(CARTON).view,
        make_flat_view(0),
        make_flat_view(1),
        make_flat_view(rng.random((240, 320))),
    ]
    views.append(DepthImage(np.ones((3, 4), np.float32), QVGA_CAMERA, (320, 240)))
    for view in views:
        for _ in range(40):
            box = Box(*rng.integers(-20, 330, 2), *(2 ** rng.uniform(0, 9, 2)).astype(int))
            result = locate(view, box)
            assert result.reason if isinstance(result, NoPose) else np.isfinite(result.centre).all()


def test_depth_image_with_other_aspect_ratio_raises_input_error():
    with pytest.raises(InputError, match=r"depth \(848x480\) is not aligned"):
        DepthImage(np.ones((480, 848), np.float32), CAMERA, (640, 480))


def test_locate_motorcycle_excludes_background():
    depth = np.nan_to_num(994.978 * 0.193 / (skimage.data.stereo_motorcycle()[2] + 31.086))
    view = DepthImage(
        depth, CameraIntrinsics(741, 500, 994.978, 994.978, 311.193, 254.877), (741, 500)
    )
    solid = locate(view, Box(115, 75, 575, 375))
    assert solid.points[:, 2].max() < 2.8  # The shelves behind it are at 3.6 m.
    assert solid.size[0] > 1.3
    assert solid.axes[1, 2] < -0.9


def test_locate_kinect_objects_returns_centroids_within_3_cm(data_directory):
    directory, is_accurate = data_directory / "rgbd" / "mosd", []
    for row in map(json.loads, (directory / "objects.jsonl").read_text().splitlines()):
        depth = (
            cv2.imread(str(directory / f"{row['frame']}_depth.png"), cv2.IMREAD_UNCHANGED) / 1000
        )
        solid = locate(DepthImage(depth, CAMERA, (640, 480)), Box(*row["bbox"]))
        has_pose = isinstance(solid, Solid)
        is_accurate.append(
            has_pose and np.linalg.norm(solid.points.mean(0) - row["centroid"]) < 0.03
        )
    assert np.mean(is_accurate) >= 0.9


@pytest.mark.parametrize("frame", ["080", "123", "130", "153"])
def test_locate_real_glass_returns_no_pose_or_correct_pose(data_directory, frame):
    raw_depth, true_depth, mask = (
        cv2.imread(
            str(data_directory / "rgbd" / "cleargrasp" / f"{frame}_{name}.png"),
            cv2.IMREAD_UNCHANGED,
        )
        for name in ("depth_raw", "depth_true", "mask")
    )
    camera, size = CameraIntrinsics(1280, 720, 921, 921, 642, 359), (1280, 720)
    true_points = DepthImage(true_depth / 1000, camera, size).compute_points(
        slice(None), slice(None)
    )
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    for label in range(1, count):
        result = locate(DepthImage(raw_depth / 1000, camera, size), Box(*stats[label, :4]))
        centroid = true_points[(labels == label) & (true_depth > 0)].mean(axis=0)
        assert isinstance(result, NoPose) or np.linalg.norm(result.centre - centroid) < 0.05
