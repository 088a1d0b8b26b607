"""Cache the poses of static objects, which saves computation and removes jitter."""

from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import Box, compute_iou
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.depth_image import CameraIntrinsics, DepthImage
from ros_refexp.core.pose.estimation import NoPose, locate

_SAMPLES_PER_AXIS = 16
"""The size of the grid of depth samples that is compared in a box."""
_DEPTH_NOISE = 0.01
"""The relative change up to which a reading counts as unchanged."""
_MIN_UNCHANGED_FRACTION = 0.95
"""The fraction of the samples that must be unchanged for a cache hit."""
_JITTER_IOU = 0.9
"""The IoU from which two boxes may differ only by the encoder's jitter."""
_EXACT_IOU = 0.9999
"""The IoU from which two boxes are equal."""
_MAX_ENTRY_COUNT = 128
"""The oldest entries beyond this number are evicted."""
_MIN_UP_COSINE = 0.9998
"""A cached solid stays valid while gravity turns by about one degree or less."""


class _CacheEntry(NamedTuple):
    corners: Floats
    camera: CameraIntrinsics
    up: Floats
    samples: Floats
    solid: Solid | NoPose

    def is_valid_for(self, view: DepthImage) -> bool:
        """Return whether the box's depth, the intrinsics and gravity are unchanged in `view`."""
        samples = _sample_depth(view, self.corners)
        is_unchanged = (
            np.mean(np.abs(samples - self.samples) <= _DEPTH_NOISE * samples)
            >= _MIN_UNCHANGED_FRACTION
        )
        return (
            bool(is_unchanged)
            and view.camera == self.camera
            and bool(view.up @ self.up >= _MIN_UP_COSINE)
        )


class PoseCache:
    """Memoizes `locate` for each box while its depth is unchanged. Thread-safe."""

    def __init__(self) -> None:
        self._entries: list[_CacheEntry] = []

    def estimate_pose(
        self, view: DepthImage, box: Box, allow_jitter: bool = False
    ) -> Solid | NoPose:
        """Return `locate(view, box)`. With `allow_jitter`, a nearly equal box's entry is reused."""
        entries = self._entries
        cached_corners = np.reshape([entry.corners for entry in entries], (-1, 4))
        ious = compute_iou(box.corners[None], cached_corners)[0]
        min_iou = _JITTER_IOU if allow_jitter else _EXACT_IOU
        matches = (entries[i] for i in np.flatnonzero(ious >= min_iou))
        if (cached := next(matches, None)) and cached.is_valid_for(view):
            return cached.solid
        samples = _sample_depth(view, box.corners)
        new_entry = _CacheEntry(box.corners, view.camera, view.up, samples, locate(view, box))
        self._entries = [new_entry, *(entry for entry in entries if entry is not cached)][
            :_MAX_ENTRY_COUNT
        ]
        return new_entry.solid


def _sample_depth(view: DepthImage, corners: Floats) -> Floats:
    pixels = np.linspace(corners[:2], corners[2:], _SAMPLES_PER_AXIS) * view.size / view.image_size
    columns, rows = np.clip(pixels.astype(int), 0, np.subtract(view.size, 1)).T
    return np.asarray(view.depth[np.ix_(rows, columns)])
