"""Track the target among its distractors, and report it only if nearly all hypotheses agree.

A new distractor is a costly explanation. No cost accrues per frame, so a repeated image cannot
turn an ambiguous association into a certain one.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.tracking.appearance import (
    AppearanceModel,
    compute_appearance_distance,
    suppress_duplicates,
)
from ros_refexp.core.tracking.association import Associations, update_motion_residual
from ros_refexp.core.tracking.camera_motion import (
    CameraMotion,
    create_thumbnail,
    estimate_camera_motion,
)
from ros_refexp.core.tracking.frame_timing import SkippedFrames
from ros_refexp.core.tracking.hypotheses import HypothesisSet
from ros_refexp.core.tracking.occlusion import detect_occlusion
from ros_refexp.core.tracking.skipped_frame_matcher import Keyframe, SkippedFrameMatcher
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


class TargetTracker:
    """Tracks the object in `box`, from the frame `scene` on.

    Methods rebind attributes and modify no array, so a shallow copy is independent.
    """

    def __init__(self, scene: Scene, box: Box, config: TrackerConfig) -> None:
        self._config = config
        self._model = model = AppearanceModel.from_box(scene, box, config)
        corners, features = model.detect_similar(scene, model.corners[None])
        corners = np.vstack([model.corners, corners])
        features = np.vstack([model.features, features])
        rows = suppress_duplicates(corners, np.arange(len(corners), dtype=float), config)
        detections = Tracks.from_detections(corners[rows] / scene.size[0], features[rows], config)
        distances = model.compute_distances(detections.appearance)
        distances[0] = -np.inf
        tracks = replace(detections, ids=detections.ids + 1, min_target_distance=distances)
        self._hypotheses = HypothesisSet.from_tracks(tracks)
        self._size, self._appearance = boxes.compute_sizes(tracks.boxes[0]), tracks.appearance[:1]
        """Moving averages over the frames in which the target was reported."""
        similar = detections[distances < config.max_distractor_distance]
        self._similar_boxes, self._keyframe = similar.boxes, Keyframe(scene.image, similar)
        self._is_crowded = len(similar) >= config.min_crowd_count
        self._motion_residual = self._cost_temperature = self._accumulated_ambiguity_s = 0.0
        self._last_interval_s = np.inf
        self._skipped_count = 0
        """The skipped frames that were processed since the last encoded one."""
        self._last_distance = 0.0
        """The target's appearance distance in the last frame; minus infinity if it was lost."""

    def clear_velocities(self) -> None:
        """Record that every object is at rest."""
        tracks = self._hypotheses.tracks.clear_velocities()
        self._hypotheses = replace(self._hypotheses, tracks=tracks)

    def locate_target(
        self, scene: Scene, motion: CameraMotion, read_skipped: Callable[[], SkippedFrames] | None
    ) -> Box | None:
        """Return the target's box in the next encoded frame, or None if it is lost."""
        if self._is_permanently_lost:
            return None
        config, width = self._config, scene.size[0]
        best = self._hypotheses.tracks[0].apply_motion(motion, config)
        extrapolated = best.extrapolate_boxes(motion.interval_s)[self._find_similar(best)]
        centers = boxes.compute_centers(extrapolated)
        predicted = np.hstack([centers - self._size / 2, centers + self._size / 2])
        corners, features = self._model.detect_similar(scene, predicted * width)
        detections = Tracks.from_detections(corners / width, features, config)
        distances = self._model.compute_distances(features)
        similar = detections[distances < config.max_distractor_distance]
        previous, self._keyframe = self._keyframe, Keyframe(scene.image, similar)
        self._skipped_count = 0
        last_motion = None
        if max(len(predicted), len(similar)) == 1:
            motion = motion.ignore_interruption()  # No object can have taken the target's identity.
        elif read_skipped:
            last_motion = self._process_skipped_frames(previous, read_skipped())
        is_occluded = last_motion is None and detect_occlusion(
            previous.image, scene.image, self._hypotheses.tracks.boxes[0, 0], motion, config
        )
        index = self._process_detections(detections, last_motion or motion, is_occluded=is_occluded)
        if index is None:
            return None
        if not motion.find_truncated(detections.boxes, config)[index].any():
            gain, size = config.target_average_gain, boxes.compute_sizes(detections.boxes[index])
            self._size = self._size + gain * (size - self._size)
            self._appearance = self._appearance + gain * (features[index] - self._appearance)
        return Box.from_corners(np.clip(self._model.refine_box(corners[index]), 0, scene.size * 2))

    @property
    def _is_permanently_lost(self) -> bool:
        return self._accumulated_ambiguity_s > self._config.max_accumulated_ambiguity_s

    def _process_skipped_frames(
        self, previous: Keyframe, skipped: SkippedFrames
    ) -> CameraMotion | None:
        """Return the motion from the last skipped frame on, or None if they cannot be used."""
        images = previous.image, *skipped.images, self._keyframe.image
        if not skipped.images or len({image.shape for image in images}) > 1:
            return None
        config, size = self._config, (previous.image.shape[1], previous.image.shape[0])
        steps = zip(pairwise(map(create_thumbnail, images)), skipped.intervals_s, strict=True)
        motions = [estimate_camera_motion(*pair, size, seconds, config) for pair, seconds in steps]
        matcher = SkippedFrameMatcher(
            (previous, self._keyframe), np.sqrt(self._size.prod()), config
        )
        for image, motion in zip(skipped.images, motions[:-1], strict=True):
            self._process_detections(matcher.detect_matches(image), motion, is_skipped=True)
            self._skipped_count += 1
        return motions[-1]

    def _process_detections(
        self,
        detections: Tracks,
        motion: CameraMotion,
        is_skipped: bool = False,
        is_occluded: bool = False,
    ) -> int | None:
        """Extend the hypotheses by one frame, and return the index of the detection to report."""
        if self._is_permanently_lost:
            return None
        config, hypotheses = self._config, self._hypotheses
        tracks = hypotheses.tracks.apply_motion(motion, config)
        distances = self._model.compute_distances(detections.appearance)
        is_similar = distances < config.max_distractor_distance
        penalized = distances + self._compute_shape_distances(detections.boxes)
        detections = replace(detections, min_target_distance=penalized)
        associations = Associations(tracks, detections, motion, config)
        # After an absence, the target may match its latest appearance or its first.
        was_absent = (tracks.frames_since_seen > 1) & (
            tracks.time_since_seen_s > config.min_absence_s
        )
        latest = associations.distances[:, 0]
        np.minimum(latest, distances, out=latest, where=was_absent[:, :1])
        covered = _compute_covered_fractions(hypotheses.tracks.boxes, self._similar_boxes)
        has_vanished = (tracks.frames_since_seen > 1) & (covered < config.min_overlap_fraction)
        is_ambiguous = associations.find_possible_exchanges(self._is_crowded)[:, 0]
        if not is_skipped:  # Template matching misses too much to show a joint occlusion.
            is_ambiguous |= self._detect_joint_occlusion(associations, has_vanished)
        if hypotheses.probabilities @ is_ambiguous > 0.5:
            self._accumulated_ambiguity_s = np.inf
            return None

        self._update_motion_statistics(associations, is_similar)
        untraceable = associations.find_distant_reappearances(is_occluded)[:, 0]
        pair_costs = self._compute_association_costs(associations, has_vanished)
        pair_costs[:, 0] += config.distant_reappearance_cost * untraceable
        costs = np.dstack([pair_costs, self._compute_miss_costs(associations, is_skipped)])
        costs /= 1 + config.temperature_gain * self._cost_temperature
        self._hypotheses, probabilities = hypotheses.extend_by_frame(
            costs, untraceable, associations, is_skipped, config
        )
        self._similar_boxes = detections.boxes[is_similar]
        recent = compute_appearance_distance(self._appearance, detections.appearance)[0]
        distances = np.minimum(distances, recent)
        is_reportable = self._find_reportable(associations, distances)
        index = self._select_detection(probabilities, is_similar, is_reportable, motion.interval_s)
        self._last_distance = -np.inf if index is None else float(distances[index])
        return index

    def _find_similar(self, tracks: Tracks) -> Bools:
        """Mark the target and its distractors."""
        return (tracks.ids > 0) & (
            tracks.min_target_distance < self._config.max_distractor_distance
        )

    def _compute_shape_distances(self, corners: Floats) -> Floats:
        """Return the distance to add for boxes that may hold part of an object, or two objects."""
        config = self._config
        containment = boxes.compute_containment(corners, corners)
        overlaps = (containment > config.min_overlap_fraction).sum(axis=1) > 1
        growth = np.abs(np.log(boxes.compute_sizes(corners) / self._size)).sum(axis=1)
        excess = np.maximum(growth - config.log_size_tolerance, 0)
        return np.asarray(config.overlap_distance * overlaps + config.log_size_distance * excess)

    def _detect_joint_occlusion(self, associations: Associations, has_vanished: Bools) -> Bools:
        """Mark the hypotheses that hide the target and a distractor, and not behind each other."""
        config, tracks, detected = self._config, associations.tracks, associations.detections.boxes
        covered = np.maximum(
            _compute_covered_fractions(tracks.boxes, detected),
            _compute_covered_fractions(associations.predicted_boxes, detected),
        )
        is_hidden = has_vanished & (tracks.frames_since_seen > 1 + self._skipped_count)
        is_hidden |= covered < config.max_uncovered_fraction
        is_hidden &= (tracks.ids > 0) & (tracks.min_target_distance < config.max_exchange_distance)
        is_hidden &= ~associations.out_of_view
        return np.asarray(is_hidden[:, 0] & is_hidden[:, 1:].any(axis=1))

    def _update_motion_statistics(self, associations: Associations, is_similar: Bools) -> None:
        """Measure, in the best hypothesis, how well motion is being predicted."""
        config, interval_s = self._config, associations.motion.interval_s
        best, residuals = associations.tracks[0], associations.residuals[0]
        if self._last_interval_s < interval_s < config.min_exchange_interval_s:
            # After a few dropped frames, a larger error does not mean less predictable motion.
            residuals = residuals * (self._last_interval_s / interval_s)
        self._last_interval_s = max(interval_s, config.min_motion_interval_s)
        self._is_crowded |= bool(is_similar.sum() >= config.min_crowd_count)
        # An object that reappears may be far from its prediction without being fast.
        was_seen = self._find_similar(best) & (best.frames_since_seen == 1)
        self._motion_residual = update_motion_residual(
            self._motion_residual, residuals, was_seen[:, None] & is_similar, interval_s, config
        )
        if self._is_crowded:  # Distractors enter and leave the detections without moving.
            self._motion_residual = 0.0
        centers = boxes.compute_centers(best.boxes)
        separations = np.linalg.norm(centers - centers[0], axis=1) / np.sqrt(self._size.prod())
        is_neighbor = was_seen & (separations < config.neighbor_radius_sizes)
        errors = residuals.min(axis=1, initial=1) * (is_neighbor & ~associations.out_of_view[0])
        self._cost_temperature = max(
            self._cost_temperature * 0.5 ** (interval_s / config.temperature_half_life_s),
            min(errors[0], errors[1:].max(initial=0)) - config.calm_residual_sizes,
        )

    def _compute_association_costs(self, associations: Associations, has_vanished: Bools) -> Floats:
        """Return the cost of each pair, minus that of the new object which the pair avoids."""
        config, tracks, detections = self._config, associations.tracks, associations.detections
        motion = associations.motion
        overlap = motion.compute_in_view_fractions(detections.boxes - np.tile(motion.shift, 2))
        is_revealed = np.isinf(motion.uncertainty) | (
            overlap < config.max_revealed_overlap_fraction
        )
        birth = np.where(is_revealed, config.revealed_distractor_cost, config.new_distractor_cost)
        distances = np.maximum(
            detections.min_target_distance, tracks.min_target_distance[..., None]
        )
        span = config.clutter_distance - config.full_distractor_distance
        similarity = np.clip((config.clutter_distance - distances) / span, 0, 1)
        avoided = (config.crowd_distractor_cost if self._is_crowded else birth) * similarity
        was_seen = self._find_similar(tracks) & (tracks.frames_since_seen == 1)
        is_near = associations.residuals < config.near_residual_sizes
        is_occupied = (was_seen[..., None] & is_near).any(axis=1, keepdims=True)
        costs = associations.compute_costs(self._motion_residual, allow_jumps=not self._is_crowded)
        costs -= config.new_detection_cost + avoided
        costs += config.occupied_position_cost * (has_vanished[..., None] & is_occupied)
        return np.where(tracks.ids[..., None] > 0, costs, np.inf)

    def _compute_miss_costs(self, associations: Associations, is_skipped: bool) -> Floats:
        """Return the cost of each track having no detection in this frame."""
        config, tracks, predicted = self._config, associations.tracks, associations.predicted_boxes
        exposed = np.minimum(
            associations.motion.compute_in_view_fractions(predicted),
            1 - _compute_covered_fractions(predicted, associations.detections.boxes),
        )
        is_similar = self._find_similar(tracks)
        exposure = np.minimum(exposed / config.fully_exposed_fraction, 1) * is_similar
        costs = config.occlusion_cost * (1 - exposure) + config.disappearance_cost * exposure
        is_expected = (tracks.ids > 0) & (tracks.frames_since_seen == 1) & ~associations.out_of_view
        return np.asarray(
            is_expected * costs * (config.skipped_miss_cost_fraction if is_skipped else 1)
        )

    def _find_reportable(self, associations: Associations, distances: Floats) -> Bools:
        """Mark the detections that match the target, and are neither a fragment nor two objects."""
        config, best = self._config, self._hypotheses.tracks[0]
        corners = associations.detections.boxes
        hold_distance = self._last_distance + config.max_distance_increase
        hold_distance = np.clip(
            hold_distance, config.max_acquire_distance, config.max_hold_distance
        )
        is_near = associations.residuals[0, 0] < config.near_residual_sizes
        matches = distances < np.where(is_near, hold_distance, config.max_acquire_distance)
        area_ratios = boxes.compute_areas(corners) / self._size.prod()
        is_truncated = associations.motion.find_truncated(corners, config).any(axis=1)
        is_fragment = is_truncated & (area_ratios < config.min_truncated_area_ratio)
        is_recent = (best.frames_since_seen == 1) | (best.time_since_seen_s < config.max_merge_s)
        is_missing = self._find_similar(best) & (best.frames_since_seen > 0) & is_recent
        is_merged = is_missing[1:].any() & (area_ratios > config.merged_area_ratio)
        return np.asarray(matches & ~is_fragment & ~is_merged)

    def _select_detection(
        self, probabilities: Floats, is_similar: Bools, is_reportable: Bools, interval_s: float
    ) -> int | None:
        """Return the detection to report, or else accumulate the distractors' probability."""
        config, decay = self._config, self._config.error_probability_decay
        ambiguity = self._accumulated_ambiguity_s / config.max_accumulated_ambiguity_s
        max_error = config.max_error_probability / (1 + decay * self._cost_temperature)
        max_error /= 1 + decay * ambiguity
        for index in map(int, np.flatnonzero(is_reportable & (probabilities > 1 - max_error))):
            # If the hypotheses now favor another object, that object is never reported.
            if self._hypotheses.continues_last_report(index):
                self._hypotheses = self._hypotheses.mark_reported(index)
                self._accumulated_ambiguity_s = 0.0
                return index
        distractor_probability = np.sort(probabilities[is_similar])[:-1].sum()
        if distractor_probability > max_error:
            self._accumulated_ambiguity_s += float(distractor_probability * interval_s)
        return None


def _compute_covered_fractions(corners: Floats, covers: Floats) -> Floats:
    """Return the largest fraction of each of `[..., 4]` boxes that is inside one of `covers`."""
    fractions = boxes.compute_containment(corners.reshape(-1, 4), covers).max(axis=1, initial=0)
    return np.asarray(fractions.reshape(corners.shape[:-1]))
