"""Assign an id to every listed object, and a new id wherever the association is uncertain."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.optimize import linear_sum_assignment

from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.tracking.association import Associations, update_motion_residual
from ros_refexp.core.tracking.camera_motion import CameraMotion
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


class IdAssigner:
    """Holds the detected objects in listing order, then the recently hidden ones.

    Methods rebind attributes and modify no array, so a shallow copy is independent.
    """

    def __init__(self, unused_ids: Iterator[int], config: TrackerConfig) -> None:
        self._unused_ids, self._config = unused_ids, config
        self._tracks = Tracks.from_detections(np.zeros((0, 4)), np.zeros((0, 0)), config)
        self._motion_residual = 0.0

    def clear_velocities(self) -> None:
        """Record that every object is at rest."""
        self._tracks = self._tracks.clear_velocities()

    def assign_ids(self, detections: Tracks, motion: CameraMotion) -> Ints:
        """Process one frame's `detections`, and return their ids."""
        config = self._config
        tracks = (self._tracks or detections[:0]).apply_motion(motion, config)
        associations = Associations(tracks, detections, motion, config)
        scores = self._compute_scores(associations)
        old, new = _solve_assignment(scores)
        is_certain = _compute_margins(scores, old, new) > config.min_id_margin_cost
        is_certain &= ~associations.find_distant_reappearances()[old, new]
        is_certain &= ~associations.find_possible_exchanges()[old]
        updated = detections[np.arange(len(detections))]
        updated[new[is_certain]] = associations.update_tracks(old[is_certain], new[is_certain])
        updated.ids[updated.ids == 0] = self._take_ids(len(updated) - int(is_certain.sum()))
        # A detection with a new id now occupies the position of every track that it could be.
        is_displaced = (scores[:, new[~is_certain]] > config.min_id_margin_cost).any(axis=1)
        tracks.position_uncertainty[is_displaced] = np.inf
        hidden = np.setdiff1d(np.arange(len(tracks)), old[is_certain])
        self._tracks = updated + tracks[hidden[: config.max_hidden_id_count]]
        return updated.ids

    def reserve_id(self, object_id: int, index: int | None) -> Ints:
        """Give `object_id` to the detection at `index` alone, and return the detections' ids."""
        tracks = self._tracks
        ids, is_detected = tracks.ids.copy(), tracks.frames_since_seen == 0
        holders = (ids == object_id) & (np.arange(len(ids)) != index)
        ids[holders] = self._take_ids(int(holders.sum()))
        if index is not None:
            ids[index] = object_id
        self._tracks = replace(tracks, ids=ids)[is_detected | ~holders]
        return np.asarray(ids[is_detected])

    def _take_ids(self, count: int) -> list[int]:
        return list(islice(self._unused_ids, count))

    def _compute_scores(self, associations: Associations) -> Floats:
        """Update the motion residual, and return the cost that each pair saves over a new id."""
        config, distances = self._config, associations.distances
        was_seen = (associations.tracks.frames_since_seen == 1)[:, None]
        self._motion_residual = update_motion_residual(
            self._motion_residual,
            associations.residuals,
            (distances < config.max_distractor_distance) & was_seen,
            associations.motion.interval_s,
            config,
        )
        savings = config.new_id_cost - associations.compute_costs(self._motion_residual)
        return np.asarray(np.maximum(savings, 0) * (distances < config.max_id_distance))


def _solve_assignment(scores: Floats) -> tuple[Ints, Ints]:
    rows, columns = linear_sum_assignment(scores, maximize=True)
    is_positive = scores[rows, columns] > 0
    return rows[is_positive], columns[is_positive]


def _compute_margins(scores: Floats, rows: Ints, columns: Ints) -> Floats:
    """Return the score that the best assignment would lose without each of its pairs."""
    margins = scores[rows, columns]
    total, is_possible = margins.sum(), scores > 0
    is_contested = is_possible.sum(axis=1)[rows] + is_possible.sum(axis=0)[columns] > 2
    for pair in np.flatnonzero(is_contested):
        without_pair = scores.copy()
        without_pair[rows[pair], columns[pair]] = 0
        margins[pair] = total - without_pair[_solve_assignment(without_pair)].sum()
    return margins
