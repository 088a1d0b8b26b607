"""`PoseCache` reuses a static object's pose, and recomputes that of a moved one."""

import numpy as np
import pytest

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.pose.cache import PoseCache
from ros_refexp.core.pose.depth_image import CameraIntrinsics, DepthImage
from ros_refexp.core.pose.estimation import NoPose

CAMERA = CameraIntrinsics(320, 240, 300, 300, 160, 120)


def test_estimate_pose_reuses_solid_under_noise_but_not_after_motion_or_holes():
    def estimate_at(distance_m, noise=0.0):
        depth = np.random.default_rng(0).normal(distance_m, noise, (120, 160)).astype(np.float32)
        return cache.estimate_pose(DepthImage(depth, CAMERA, (320, 240)), Box(100, 80, 90, 70))

    cache = PoseCache()
    first = estimate_at(1.0)
    assert estimate_at(1.0, noise=0.002) is first
    assert estimate_at(1.03).centre[2] == pytest.approx(1.03, abs=0.01)
    assert isinstance(estimate_at(0.0), NoPose)


def test_estimate_pose_jittered_box_reuses_solid_only_with_allow_jitter():
    view = DepthImage(np.ones((240, 320), np.float32), CAMERA, (320, 240))
    cache = PoseCache()
    first = cache.estimate_pose(view, Box(100, 80, 90, 70))
    assert cache.estimate_pose(view, Box(102, 80, 90, 70), allow_jitter=True) is first
    assert cache.estimate_pose(view, Box(120, 80, 90, 70), allow_jitter=True) is not first
    assert cache.estimate_pose(view, Box(102, 80, 90, 70)) is not first
