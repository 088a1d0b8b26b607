"""The likelihood that an object moved from one box to another in a given time."""

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


class MotionLikelihood:
    """The motion from each of `[...]` tracks to each of `M` boxes, as `[..., M]` arrays.

    It is a mixture of three models: rest, constant velocity, and a maneuver in any direction.
    """

    def __init__(
        self, tracks: Tracks, corners: Floats, interval_s: float, config: TrackerConfig
    ) -> None:
        self._config, self._interval_s = config, interval_s
        previous = tracks.boxes[..., None, :]
        self._elapsed_s = tracks.time_since_seen_s[..., None]
        self.object_size = np.sqrt(boxes.compute_areas(previous))
        self.uncertainty = tracks.position_uncertainty[..., None] / self.object_size
        """The uncertainty of each track's position, in object sizes."""
        self._speed = np.linalg.norm(tracks.velocities, axis=-1)[..., None] / self.object_size
        self._coast_s = np.minimum(self._elapsed_s, max(config.max_coast_s, interval_s))
        self._travel = tracks.velocities[..., None, :] * self._coast_s[..., None]
        self._rest_error = _compute_displacement(previous, corners)
        self._velocity_error = _compute_displacement(previous + np.tile(self._travel, 2), corners)
        errors = np.linalg.norm([self._rest_error, self._velocity_error], axis=-1)
        self._residuals = errors / self.object_size
        self.residuals: Floats = self._residuals.min(axis=0)
        """The error of the better prediction, rest or constant velocity, in object sizes."""

    def compute_densities(self, motion_residual: float) -> tuple[Floats, Floats]:
        """Return each motion's density per square object size, and its likeliest displacement.

        `motion_residual` is the worst recent prediction error, which widens the spreads.
        """
        config, (rest_residual, velocity_residual) = self._config, self._residuals
        interval_s = max(self._interval_s, config.min_motion_interval_s)
        # A spread grows linearly within one interval, and as a random walk over several.
        diffusion_s = np.minimum(self._elapsed_s, config.max_diffusion_s)
        diffusion = np.sqrt(np.maximum(diffusion_s / interval_s, 1))
        step = config.drift_sizes_per_s * interval_s + config.residual_drift_gain * motion_residual
        drift = step * diffusion + config.drift_speed_fraction * self._speed * self._coast_s
        maneuver = diffusion * max(
            config.maneuver_sizes_per_s * interval_s,
            config.residual_maneuver_gain * motion_residual,
        )
        jitter = config.jitter_sizes * diffusion**0.3

        p_maneuver = (
            config.maneuver_probability + config.residual_probability_gain * motion_residual
        )
        slowness = 1 / (1 + (self._speed / config.slow_speed_sizes_per_s) ** 2)
        p_rest = config.max_rest_probability * slowness
        p_rest += config.min_rest_probability * (1 - slowness)
        from_rest = (1 - p_maneuver) * p_rest * self._compute_density(rest_residual, jitter)
        from_rest += p_maneuver * self._compute_density(rest_residual, maneuver)
        moving = (1 - p_maneuver) * (1 - p_rest) * self._compute_density(velocity_residual, drift)
        is_moving = ((moving > from_rest) | (velocity_residual <= rest_residual))[..., None]
        displacements = np.where(is_moving, self._travel + self._velocity_error, self._rest_error)
        return from_rest + moving, displacements

    def _compute_density(self, residual: Floats, spread: Floats) -> Floats:
        """Return the density of Student's t in the plane, with three degrees of freedom."""
        spread = spread + self.uncertainty
        return np.asarray((1 + (residual / spread) ** 2 / 3) ** -2.5 / (2 * np.pi * spread**2))


def _compute_displacement(old: Floats, new: Floats) -> Floats:
    """Return the `[..., (x, y)]` that both edges moved. Occlusion moves one edge alone."""
    first, second = new[..., :2] - old[..., :2], new[..., 2:] - old[..., 2:]
    return np.asarray(np.clip(0, np.minimum(first, second), np.maximum(first, second)))
