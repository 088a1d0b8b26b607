"""The state of tracked objects between frames. Lengths are in image widths."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats, Ints
from ros_refexp.core.tracking.camera_motion import CameraMotion
from ros_refexp.core.tracking.tracker_config import TrackerConfig


@dataclass(frozen=True, eq=False)
class Tracks:
    """Objects, detected or not, as parallel arrays of any leading shape."""

    ids: Ints
    boxes: Floats
    """The last detected corners, shifted by the camera's motion since."""
    position_uncertainty: Floats
    """Infinite once the position no longer distinguishes the object from a similar one."""
    velocities: Floats
    """Image widths per second."""
    frames_since_seen: Ints
    time_since_seen_s: Floats
    """Neither of these accumulates while the object is out of view."""
    is_missing: Bools
    """Whether the previous frame had no detection of it."""
    appearance: Floats
    min_target_distance: Floats
    """The smallest appearance distance that it has had to the target."""

    @classmethod
    def from_detections(
        cls, corners: Floats, appearance: Floats, config: TrackerConfig
    ) -> "Tracks":
        """Create one track for each detection, with the id 0."""
        count = len(corners)
        return cls(
            ids=np.zeros(count, int),
            boxes=np.hstack([corners[:, :2], np.maximum(corners[:, 2:], corners[:, :2] + 1e-4)]),
            position_uncertainty=np.full(count, config.position_uncertainty_widths),
            velocities=np.zeros((count, 2)),
            frames_since_seen=np.zeros(count, int),
            time_since_seen_s=np.zeros(count),
            is_missing=np.zeros(count, bool),
            appearance=appearance,
            min_target_distance=np.zeros(count),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> "Tracks":
        return Tracks(*(column[index] for column in vars(self).values()))

    def __setitem__(self, index: Any, other: "Tracks") -> None:
        for column, values in zip(vars(self).values(), vars(other).values(), strict=True):
            column[index] = values

    def __add__(self, other: "Tracks") -> "Tracks":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Tracks(*(np.concatenate(pair, axis=self.ids.ndim - 1) for pair in pairs))

    def extrapolate_boxes(self, interval_s: float) -> Floats:
        """Return the boxes after `interval_s` at constant velocity."""
        return np.asarray(self.boxes + np.tile(self.velocities * interval_s, 2))

    def clear_velocities(self) -> "Tracks":
        """Return the same tracks at rest."""
        return replace(self, velocities=np.zeros_like(self.velocities))

    def apply_motion(self, motion: CameraMotion, config: TrackerConfig) -> "Tracks":
        """Advance to the next frame, before any of its detections is associated."""
        is_missing = self.frames_since_seen > 0
        out_of_view = self.find_out_of_view(motion, config) & is_missing
        return replace(
            self,
            boxes=self.boxes + np.tile(motion.shift, 2),
            position_uncertainty=np.hypot(self.position_uncertainty, motion.uncertainty),
            velocities=self.velocities * ~out_of_view[..., None],
            frames_since_seen=self.frames_since_seen * ~out_of_view + 1,
            time_since_seen_s=self.time_since_seen_s * ~out_of_view + motion.interval_s,
            is_missing=is_missing,
        )

    def find_out_of_view(self, motion: CameraMotion, config: TrackerConfig) -> Bools:
        """Mark the stationary objects that the camera has turned away from."""
        uncertainty = self.position_uncertainty
        object_sizes = np.sqrt(boxes.compute_areas(self.boxes))
        max_speed = config.max_stationary_speed_sizes_per_s * object_sizes
        max_speed += config.uncertainty_multiple * uncertainty / motion.interval_s
        is_stationary = np.linalg.norm(self.velocities, axis=-1) < max_speed
        has_panned = (uncertainty > config.position_uncertainty_widths) & np.isfinite(uncertainty)
        is_outside = motion.compute_in_view_fractions(self.boxes) < config.min_in_view_fraction
        return np.asarray(is_stationary & has_panned & is_outside)
