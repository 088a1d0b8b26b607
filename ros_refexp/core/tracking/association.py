"""The cost of associating a track with a detection, and the limits on what that proves."""

from dataclasses import replace

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats, Ints
from ros_refexp.core.tracking.appearance import compute_appearance_distance
from ros_refexp.core.tracking.camera_motion import CameraMotion
from ros_refexp.core.tracking.motion_model import MotionLikelihood
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


class Associations:
    """Every pair of one of `[...]` tracks and one of `M` detections, as `[..., M]` arrays."""

    def __init__(
        self, tracks: Tracks, detections: Tracks, motion: CameraMotion, config: TrackerConfig
    ) -> None:
        self.tracks, self.detections, self.motion, self._config = tracks, detections, motion, config
        self._likelihood = MotionLikelihood(tracks, detections.boxes, motion.interval_s, config)
        self.distances = compute_appearance_distance(tracks.appearance, detections.appearance)
        self.residuals = np.minimum(self._likelihood.residuals, 1)
        """The prediction errors in object sizes, up to 1."""
        self.out_of_view = tracks.find_out_of_view(motion, config)
        self.predicted_boxes = tracks.extrapolate_boxes(motion.interval_s)
        growth = np.log(
            boxes.compute_sizes(detections.boxes) / boxes.compute_sizes(tracks.boxes)[..., None, :]
        )
        self._truncated = motion.find_truncated(detections.boxes, config)
        self._log_growth = np.where(self._truncated, np.maximum(growth, growth / 10), growth)

    def compute_costs(self, motion_residual: float, allow_jumps: bool = True) -> Floats:
        """Return each pair's cost. Without `allow_jumps`, only the motion model explains a pair."""
        config, tracks, interval_s = self._config, self.tracks, self.motion.interval_s
        local, self._displacements = self._likelihood.compute_densities(motion_residual)
        local *= ~(self.out_of_view[..., None] & (self.residuals == 1))
        is_absent = (tracks.frames_since_seen > 1) | np.isinf(tracks.position_uncertainty)
        p_jump = np.where(is_absent, config.return_probability, config.jump_probability)
        p_jump *= allow_jumps * ~self.out_of_view
        jump = (
            p_jump[..., None]
            * self._likelihood.object_size**2
            / boxes.compute_areas(self.motion.view)
        )
        excess = np.maximum(self.distances - config.max_jump_distance, 0)
        jump = jump * np.exp(-config.jump_distance_cost * excess)
        self._is_local = local >= jump
        shape = np.log1p((self._log_growth / config.log_size_spread) ** 2).sum(axis=-1) / 2
        excess = np.maximum(self.distances - config.noise_distance, 0)
        appearance = np.log1p((excess / config.distance_spread) ** 2)
        absence_s = np.minimum(tracks.time_since_seen_s, config.max_absence_s)
        absence = np.log(np.maximum(absence_s / interval_s, 1))[..., None]
        return np.asarray(shape + appearance + absence - np.log(local + jump + 1e-30))

    def update_tracks(self, *pairs: Ints) -> Tracks:
        """Return the tracks that result from `pairs`, which index the last `compute_costs`."""
        config, old, new = self._config, self.tracks[pairs[:-1]], self.detections[pairs[-1]]
        truncated, is_local = self._truncated[pairs[-1]], self._is_local[pairs][:, None]
        displacements, growth = self._displacements[pairs], self._log_growth[pairs]
        # A box that is truncated, or includes a neighbor, must not drag the track with it.
        distortion = (growth**2).sum(axis=1, keepdims=True) / config.velocity_gain_log_size**2
        elapsed_s = old.time_since_seen_s[:, None]
        gain = config.velocity_gain / (1 + distortion) / np.where(truncated, 3, 1)
        gain *= np.minimum(elapsed_s / config.min_motion_interval_s, 1)
        velocities = old.velocities + gain * (displacements / elapsed_s - old.velocities)
        gain = config.size_gain / (1 + (np.maximum(growth, 0) / config.size_gain_log_size) ** 2)
        retained = np.tile(1 - gain * ~(truncated & (growth < 0)), 2) * is_local
        # Without this update, one change of appearance would be a cost in every later frame.
        gain = config.appearance_gain * ~truncated.any(axis=1, keepdims=True)
        return replace(
            new,
            ids=old.ids,
            boxes=new.boxes + retained * (old.boxes + np.tile(displacements, 2) - new.boxes),
            velocities=velocities * is_local,
            appearance=old.appearance + gain * (new.appearance - old.appearance),
            min_target_distance=np.minimum(old.min_target_distance, new.min_target_distance),
        )

    def find_distant_reappearances(self, is_occluded: bool = False) -> Bools:
        """Mark the pairs that a new, similar object would explain as well as a hidden track.

        A track is hidden if the previous frame missed it, or if it `is_occluded` in this one.
        """
        errors = self._compute_excess_residuals(self._config.uncertainty_multiple)
        is_hidden = self.tracks.is_missing | is_occluded
        return np.asarray(is_hidden[..., None] & (errors > self._config.max_reappearance_sizes))

    def find_possible_exchanges(self, is_crowded: bool = False) -> Bools:
        """Mark the tracks whose identity a similar object may have taken between two frames.

        If `is_crowded`, detections are incomplete, so a missed neighbor is no sign of that.
        """
        config, tracks, interval_s = self._config, self.tracks, self.motion.interval_s
        if interval_s < config.min_exchange_interval_s:
            return np.zeros(tracks.ids.shape, bool)
        is_similar = self.distances < config.max_id_distance
        excess = self._compute_excess_residuals(1)
        errors = excess.min(axis=-1, where=is_similar, initial=np.inf)
        errors[self.motion.find_unchanged(tracks.boxes, config)] = 0  # Boxes jitter; pixels do not.
        centers = boxes.compute_centers(tracks.boxes)
        separations = np.linalg.norm(centers[..., None, :] - centers[..., None, :, :], axis=-1)
        max_travel = config.max_speed_sizes_per_s * interval_s * self._likelihood.object_size
        has_moved = errors > config.predicted_residual_sizes
        self_moved, other_moved = has_moved[..., None], has_moved[..., None, :]
        # Both left their predictions, so their paths may have crossed.
        pairs = self_moved & other_moved & (separations < 2 * max_travel)
        # The other one left its prediction, and may be the object that is now at this one's.
        pairs |= other_moved & (separations < max_travel) & (not is_crowded)
        # A small displacement is also what remains after each took the other's position.
        is_small = errors[..., None] < config.max_swap_residual_sizes
        pairs |= self_moved & is_small & (separations < max_travel)
        distances = compute_appearance_distance(tracks.appearance, tracks.appearance)
        pairs &= (distances < config.max_exchange_distance) & ~np.eye(errors.shape[-1], dtype=bool)
        pairs &= ((tracks.ids > 0) & ~tracks.is_missing & ~self.out_of_view)[..., None, :]
        # It left its prediction, and several detections that no track predicts resemble it.
        is_claimed = (excess <= config.predicted_residual_sizes).any(axis=-2, keepdims=True)
        matches = (self.distances < config.max_exchange_distance) & ~is_claimed
        has_split = has_moved & (matches.sum(axis=-1) > 1) & ~tracks.is_missing
        return np.asarray(~self.out_of_view & (pairs.any(axis=-1) | has_split))

    def _compute_excess_residuals(self, uncertainty_multiple: float) -> Floats:
        """Return the residuals minus a multiple of the position uncertainty, where it is finite."""
        uncertainty = np.nan_to_num(self._likelihood.uncertainty, posinf=0)
        return np.asarray(self._likelihood.residuals - uncertainty_multiple * uncertainty)


def update_motion_residual(
    previous: float, residuals: Floats, pairs: Bools, interval_s: float, config: TrackerConfig
) -> float:
    """Return the decayed `previous`, or the worst prediction among the marked `[N, M]` pairs."""
    # An object that enters or leaves is no prediction error, so both axes must show it.
    minima = (residuals.min(axis=axis, where=pairs, initial=np.inf) for axis in (0, 1))
    worst = min(values[values < np.inf].max(initial=0) for values in minima)
    return float(max(previous * 0.5 ** (interval_s / config.residual_half_life_s), worst))
