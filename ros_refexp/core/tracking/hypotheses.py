"""Multiple hypothesis tracking (Reid, 1979).

A hypothesis is one assignment of detections to objects. The most probable ones are all kept, so
that later frames can resolve a crossing.
"""

from dataclasses import dataclass, replace

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Bools, Floats, Ints, apply_softmax
from ros_refexp.core.tracking.association import Associations
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


@dataclass(frozen=True, eq=False)
class HypothesisSet:
    """The hypotheses, most probable first."""

    tracks: Tracks
    """`[hypothesis, track]`. Track 0 is the target, and an id of 0 marks an unused track."""
    probabilities: Floats
    target_detection_indices: Ints
    """The detection that each hypothesis assigns to the target."""
    matches_last_report: Bools
    """Whether its target is traceable to the detection that was last reported."""

    @classmethod
    def from_tracks(cls, tracks: Tracks) -> "HypothesisSet":
        """Create one hypothesis, in which the first of `tracks` is the target."""
        return cls(tracks[None], np.ones(1), np.zeros(1, int), np.ones(1, bool))

    def continues_last_report(self, index: int) -> bool:
        """Return whether detection `index` is probably the object that was last reported."""
        agrees = self.matches_last_report & (self.target_detection_indices == index)
        return bool(self.probabilities @ agrees > 0.5)

    def mark_reported(self, index: int) -> "HypothesisSet":
        """Record that detection `index` was reported as the target."""
        return replace(self, matches_last_report=self.target_detection_indices == index)

    def extend_by_frame(
        self,
        costs: Floats,
        untraceable: Bools,
        associations: Associations,
        is_skipped: bool,
        config: TrackerConfig,
    ) -> tuple["HypothesisSet", Floats]:
        """Return the next hypotheses, and the probability that each detection is the target.

        `costs` is `[hypothesis, track, M + 1]`: one for each detection, then one for a miss.
        `untraceable` is `[hypothesis, M]`: the detections that must not be reported as the target.
        A frame that `is_skipped` neither creates nor deletes tracks.
        """
        parents, choices, totals = _search_assignments(-np.log(self.probabilities), costs, config)
        probabilities, indices = apply_softmax(-totals), choices[:, 0]
        target_probabilities = np.bincount(indices, probabilities, costs.shape[2])[:-1]
        tracks = _apply_assignments(associations, parents, choices, is_skipped, config)
        is_traceable = ~np.pad(untraceable, [(0, 0), (0, 1)])[parents, indices]
        matches_last_report = self.matches_last_report[parents] & is_traceable
        extended = HypothesisSet(tracks, probabilities, indices, matches_last_report)
        return _merge_hypotheses(extended, config), np.asarray(target_probabilities, float)


def _search_assignments(
    totals: Floats, costs: Floats, config: TrackerConfig
) -> tuple[Ints, Ints, Floats]:
    """Beam-search one choice for each track, using no detection twice.

    Returns each assignment's parent hypothesis, its choices and its total cost, best first.
    """
    _, track_count, choice_count = costs.shape
    parents, choices = np.arange(len(totals)), np.zeros((len(totals), 0), int)
    min_costs = costs.min(axis=2)
    for track in range(track_count):
        extended = totals[:, None] + costs[parents, track]
        extended[:, :-1][(choices[..., None] == np.arange(choice_count - 1)).any(axis=1)] = np.inf
        bounds = (extended + min_costs[parents, track + 1 :].sum(axis=1, keepdims=True)).ravel()
        best = np.argsort(bounds)[: 4 * config.max_hypothesis_count]
        rows, columns = np.divmod(best[np.isfinite(bounds[best])], choice_count)
        parents, totals = parents[rows], extended[rows, columns]
        choices = np.column_stack([choices[rows], columns])
    kept = totals < totals[0] + config.max_hypothesis_cost
    return parents[kept], choices[kept], totals[kept]


def _apply_assignments(
    associations: Associations,
    parents: Ints,
    choices: Ints,
    is_skipped: bool,
    config: TrackerConfig,
) -> Tracks:
    """Update the assigned tracks, add unassigned detections, and delete missed clutter."""
    tracks = associations.tracks[parents]
    detection_indices = np.arange(len(associations.detections))
    rows, columns = np.nonzero(choices < len(detection_indices))
    tracks[rows, columns] = associations.update_tracks(
        parents[rows], columns, choices[rows, columns]
    )
    if is_skipped:
        return tracks
    is_clutter = tracks.min_target_distance > config.max_distractor_distance
    tracks.ids[(tracks.frames_since_seen > 0) & is_clutter] = 0
    new = associations.detections[np.tile(detection_indices, (len(parents), 1))]
    new.ids[:] = ~(choices[..., None] == detection_indices).any(axis=1)
    return tracks + new


def _merge_hypotheses(hypotheses: HypothesisSet, config: TrackerConfig) -> HypothesisSet:
    """Merge hypotheses that differ only in their history, or in the order of distractors."""
    tracks = hypotheses.tracks
    size = np.sqrt(boxes.compute_areas(tracks.boxes[0, 0]))
    is_used, is_hidden = tracks.ids > 0, tracks.frames_since_seen > 0
    positions = boxes.compute_centers(tracks.boxes) / (size * config.merge_position_sizes)
    velocities = tracks.velocities / (size * config.merge_speed_sizes_per_s)
    states = np.dstack([positions, velocities, is_hidden]).round()
    # A sum of per-track hashes does not depend on their order, except for the target's.
    hashes = np.sin(states @ np.sqrt([2, 3, 5, 7, 11]) + 1) * is_used
    keys = (hashes.sum(axis=1) + np.pi * hashes[:, 0]).round(9)
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    probabilities = np.bincount(groups, hypotheses.probabilities)
    best = np.argsort(-probabilities)[: config.max_hypothesis_count]
    rows, is_other = first_rows[best], np.arange(is_used.shape[1]) > 0
    order = np.lexsort(
        (tracks.min_target_distance[rows], (is_hidden & is_other)[rows], ~is_used[rows])
    )
    order = order[:, : min(is_used[rows].sum(axis=1).max(), config.max_track_count)]
    return HypothesisSet(
        tracks[rows[:, None], order],
        probabilities[best] / probabilities[best].sum(),
        hypotheses.target_detection_indices[rows],
        hypotheses.matches_last_report[rows],
    )
