"""Assign stable ids to the detected objects, and track the one that is the target."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from threading import Lock

import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate
from ros_refexp.core.perception.scene import Objects, Scene
from ros_refexp.core.tracking.appearance import extract_appearance_features
from ros_refexp.core.tracking.camera_motion import (
    CameraMotion,
    create_thumbnail,
    estimate_camera_motion,
)
from ros_refexp.core.tracking.frame_timing import (
    SkippedFrames,
    compute_interval_s,
    read_skipped_frames,
)
from ros_refexp.core.tracking.id_assignment import IdAssigner
from ros_refexp.core.tracking.skipped_frame_matcher import SkippedFrameSource
from ros_refexp.core.tracking.target_tracker import TargetTracker
from ros_refexp.core.tracking.tracker_config import TrackerConfig
from ros_refexp.core.tracking.tracks import Tracks


@dataclass(frozen=True, eq=False)
class TrackedFrame:
    """An immutable snapshot of one encoded frame, with an id for each of its objects."""

    scene: Scene
    objects: Objects
    ids: Ints
    """One id for each of `objects`, from 1."""
    frame_index: int
    time_s: float
    """The sum of the frame intervals so far, without the periods of an unchanged scene."""
    thumbnail: Floats
    target: Candidate | None = None
    """The target in this frame, or None if it is lost or there is none."""
    target_id: int = 0
    """The target's id, whether it is visible or lost; 0 if there is no target."""

    def get_object_id(self, box: Box) -> int:
        """Return the id of the object or the target in `box`, or 0."""
        return self._match_ids([box])[0]

    def identify_candidates(self, answer: Answer) -> Answer:
        """Return `answer` with each candidate's `object_id` in this frame, or 0 if it has none."""
        ids = self._match_ids([candidate.box for candidate in answer.candidates])
        candidates = (
            replace(candidate, object_id=object_id)
            for candidate, object_id in zip(answer.candidates, ids, strict=True)
        )
        return replace(answer, candidates=tuple(candidates))

    def get_candidate(self, object_id: int) -> Candidate | None:
        """Return the object or the target with `object_id`, if it is visible."""
        objects = self.objects
        for index in np.flatnonzero(self.ids == object_id):
            box, score = Box.from_corners(objects.cells.boxes[index]), float(objects.scores[index])
            is_person = bool(objects.person_mask[index])
            return Candidate(box, objects.labels[index], score, is_person, object_id)
        return self.target if object_id == self.target_id else None

    def _match_ids(self, query_boxes: list[Box]) -> list[int]:
        corners, ids = self.objects.cells.boxes, self.ids
        if self.target:
            corners, ids = np.vstack([self.target.box.corners, corners]), np.r_[self.target_id, ids]
        indices = (
            boxes.match_boxes(boxes.stack_corners(query_boxes), corners) if query_boxes else ()
        )
        return [int(ids[index]) if index >= 0 else 0 for index in indices]


@dataclass(frozen=True, eq=False)
class PreparedTarget:
    """A target and its tracking state in one frame. `Tracker.set_target` commits it."""

    tracked: TrackedFrame
    """The frame that was the newest when the target was prepared, with the target in it."""
    candidate: Candidate
    """The object as it was requested."""
    target_tracker: TargetTracker
    """The state after `tracked`. It is copied before it is advanced."""

    @property
    def target_id(self) -> int:
        """The id that the target has once it is committed."""
        return self.tracked.target_id


@dataclass(frozen=True, eq=False)
class _State:
    """Everything that threads share. It is replaced as a whole, and never modified."""

    id_assigner: IdAssigner
    newest: TrackedFrame | None = None
    target: PreparedTarget | None = None


class Tracker:
    """Tracks all objects through the frames of one camera.

    One thread at a time calls `update` and `mark_unchanged`. Any thread may use the other members
    meanwhile: no lock is held across tracking, or while `skipped` is read.
    """

    def __init__(self, config: TrackerConfig | None = None) -> None:
        self._config = config or TrackerConfig()
        self._lock = Lock()
        self._unused_ids = count(1)
        self._state = _State(IdAssigner(self._unused_ids, self._config))
        self._is_interrupted = False
        self._last_stamp_s: float | None = None
        self._still_s = 0.0
        """How long the scene has been unchanged. Only the frame thread uses this and the stamp."""

    @property
    def newest(self) -> TrackedFrame | None:
        """The newest encoded frame, with the current target."""
        return self._state.newest

    @property
    def target_id(self) -> int:
        """The target's id, whether it is visible or lost; 0 if there is no target."""
        newest = self.newest
        return newest.target_id if newest else 0

    @property
    def target(self) -> Candidate | None:
        """The target in the newest frame, or None if it is lost or there is none."""
        newest = self.newest
        return newest.target if newest else None

    def update(
        self,
        scene: Scene,
        objects: Objects,
        skipped: SkippedFrameSource = (),
        stamp_s: float | None = None,
    ) -> TrackedFrame:
        """Process the next encoded frame, captured at `stamp_s`, and return its snapshot.

        `skipped` yields `(stamp_s, image)` for the frames since the previous one. It is read at
        most once, and only if the target has a distractor.
        """
        with self._lock:
            state, is_interrupted, self._is_interrupted = self._state, self._is_interrupted, False
        config, previous, cells = self._config, state.newest, objects.cells
        start_s, was_still = self._last_stamp_s, self._still_s >= config.min_still_duration_s
        self._last_stamp_s, self._still_s = stamp_s, 0.0
        interval_s = np.inf if is_interrupted else compute_interval_s(start_s, stamp_s, config)
        thumbnail = create_thumbnail(scene.image)
        previous_thumbnail = previous.thumbnail if previous else thumbnail
        motion = estimate_camera_motion(
            previous_thumbnail, thumbnail, scene.size, interval_s, config
        )
        features = extract_appearance_features(scene.image, cells.boxes, cells.embeddings, config)
        detections = Tracks.from_detections(cells.boxes / scene.size[0], features, config)
        id_assigner = copy(state.id_assigner)
        if was_still:
            id_assigner.clear_velocities()
        ids = id_assigner.assign_ids(detections, motion)
        index, time_s = (previous.frame_index + 1, previous.time_s) if previous else (0, 0.0)
        frame = TrackedFrame(scene, objects, ids, index, time_s + motion.interval_s, thumbnail)
        read_skipped = cache(lambda: read_skipped_frames(skipped, start_s, stamp_s, config))

        def advance_target(target: PreparedTarget) -> PreparedTarget:
            target = self._catch_up_target(target, previous or frame)
            return _track_target(
                target, frame, motion, None if is_interrupted else read_skipped, was_still
            )

        return self._commit_frame(frame, id_assigner, advance_target)

    def mark_unchanged(self, stamp_s: float | None = None) -> TrackedFrame | None:
        """Record that the frame at `stamp_s` equals the last encoded one, and return `newest`."""
        with self._lock:
            state, self._is_interrupted = self._state, False
        self._still_s += compute_interval_s(self._last_stamp_s, stamp_s, self._config)
        self._last_stamp_s = stamp_s
        frame, target = state.newest, state.target
        if frame and target and target.tracked.frame_index != frame.frame_index:
            catch_up = partial(self._catch_up_target, frame=frame)
            return self._commit_frame(frame, state.id_assigner, catch_up)
        return frame

    def interrupt(self) -> None:
        """Record that frames were missed, in which similar objects may have exchanged positions."""
        with self._lock:
            self._is_interrupted = True

    def prepare_target(self, source_frame: TrackedFrame, candidate: Candidate) -> PreparedTarget:
        """Locate `candidate`, an object of `source_frame`, in the newest frame.

        This is the slow part of `follow`. It does not change the current target. A candidate
        without an `object_id` is matched by its box.
        """
        target_id = (
            candidate.object_id
            or source_frame.get_object_id(candidate.box)
            or next(self._unused_ids)
        )
        candidate = replace(candidate, object_id=target_id)
        tracked = replace(source_frame, target=candidate, target_id=target_id)
        target = PreparedTarget(
            tracked, candidate, TargetTracker(source_frame.scene, candidate.box, self._config)
        )
        state = self._state
        frame = state.newest or source_frame
        target = self._catch_up_target(target, frame)
        return replace(target, tracked=_apply_target(frame, copy(state.id_assigner), target))

    def set_target(self, prepared: PreparedTarget) -> TrackedFrame:
        """Make `prepared` the target at once, and return the newest snapshot.

        If a frame was processed after `prepare_target`, the target is looked up in it by its id.
        One that is not a listed object is then None until the next `update` or `mark_unchanged`.
        """
        with self._lock:
            state = self._state
            return self._store_state(state.newest or prepared.tracked, state.id_assigner, prepared)

    def follow(self, source_frame: TrackedFrame, candidate: Candidate) -> int:
        """Make `candidate`, an object of `source_frame`, the target, and return its id."""
        return self.set_target(self.prepare_target(source_frame, candidate)).target_id

    def release(self) -> None:
        """Clear the target."""
        with self._lock:
            if self._state.newest:
                self._store_state(self._state.newest, self._state.id_assigner, None)

    def _catch_up_target(self, target: PreparedTarget, frame: TrackedFrame) -> PreparedTarget:
        """Advance `target` to `frame`, past any number of frames that it was not tracked in."""
        config, start = self._config, target.tracked
        if start.frame_index == frame.frame_index:
            return target
        if located := _look_up_by_id(target, frame):
            tracked = replace(frame, target=located, target_id=target.target_id)
            return PreparedTarget(
                tracked, target.candidate, TargetTracker(frame.scene, located.box, config)
            )
        interval_s = compute_interval_s(start.time_s, frame.time_s, config)
        if target.target_id in start.ids:  # Its id was dropped, so its position is no evidence.
            interval_s = np.inf
        motion = estimate_camera_motion(
            start.thumbnail, frame.thumbnail, frame.scene.size, interval_s, config
        )
        return _track_target(target, frame, motion)

    def _commit_frame(
        self,
        frame: TrackedFrame,
        id_assigner: IdAssigner,
        advance_target: Callable[[PreparedTarget], PreparedTarget],
    ) -> TrackedFrame:
        """Advance the target outside the lock, again if it is replaced meanwhile, and commit."""
        while True:
            target = self._state.target
            advanced = advance_target(target) if target else None
            with self._lock:
                if self._state.target is target:
                    return self._store_state(frame, id_assigner, advanced)

    def _store_state(
        self, frame: TrackedFrame, id_assigner: IdAssigner, target: PreparedTarget | None
    ) -> TrackedFrame:
        """Replace the shared state. The caller holds the lock."""
        id_assigner = copy(id_assigner)
        newest = _apply_target(frame, id_assigner, target)
        self._state = _State(id_assigner, newest, target)
        return newest


def _apply_target(
    frame: TrackedFrame, id_assigner: IdAssigner, target: PreparedTarget | None
) -> TrackedFrame:
    """Return `frame` with `target` in it, and reserve the target's id for the target alone."""
    if target is None:
        return replace(frame, target=None, target_id=0)
    is_current = target.tracked.frame_index == frame.frame_index
    located = target.tracked.target if is_current else _look_up_by_id(target, frame)
    index = _find_box_index(located.box.corners, frame.objects.cells.boxes) if located else None
    ids = id_assigner.reserve_id(target.target_id, index)
    return replace(frame, ids=ids, target=located, target_id=target.target_id)


def _look_up_by_id(target: PreparedTarget, frame: TrackedFrame) -> Candidate | None:
    listed = frame.get_candidate(target.target_id)
    return listed and replace(target.candidate, box=listed.box)


def _track_target(
    target: PreparedTarget,
    frame: TrackedFrame,
    motion: CameraMotion,
    read_skipped: Callable[[], SkippedFrames] | None = None,
    was_still: bool = False,
) -> PreparedTarget:
    """Return `target` advanced to `frame`. If the scene `was_still`, objects start from rest."""
    target_tracker = copy(target.target_tracker)
    if was_still:
        target_tracker.clear_velocities()
    box = target_tracker.locate_target(frame.scene, motion, read_skipped)
    located = box and replace(target.candidate, box=box)
    tracked = replace(frame, target=located, target_id=target.target_id)
    return PreparedTarget(tracked, target.candidate, target_tracker)


def _find_box_index(box: Floats, corners: Floats) -> int | None:
    index = int(boxes.match_boxes(box[None], corners)[0])
    return index if index >= 0 else None
