"""The tracked target, and everything that is published about it.

A change of target and its message are committed under one lock, so no update precedes its answer
and no pose follows a "stop". Tracking, pose estimation and tf lookups run outside that lock.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from threading import Lock
from weakref import WeakKeyDictionary

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Candidate, Status
from ros_refexp.core.perception.scene import Objects, Scene
from ros_refexp.core.pose.cache import PoseCache
from ros_refexp.core.pose.estimation import NoPose
from ros_refexp.core.streams.synchronization import Frame
from ros_refexp.core.tracking.skipped_frame_matcher import SkippedFrameSource
from ros_refexp.core.tracking.tracker import TrackedFrame, Tracker
from ros_refexp.msg import Object, Target
from ros_refexp.ros.common.conversions import StampedSolid, copy_with_object, copy_with_status
from ros_refexp.ros.common.job import Job
from ros_refexp.ros.frames.camera_input import CameraInput
from ros_refexp.ros.frames.snapshot import FrameSnapshot
from ros_refexp.ros.outputs.publishers import OutputPublishers
from ros_refexp.ros.outputs.transforms import TransformClient

LOST_MESSAGE = "I can no longer see it."
"""The `message` of a LOST target, which is also spoken."""


class TargetManager:
    """Owns the tracker and the newest snapshot. Thread-safe."""

    def __init__(
        self,
        outputs: OutputPublishers,
        camera_input: CameraInput,
        transform_client: TransformClient | None,
    ) -> None:
        self._outputs = outputs
        self._camera_input = camera_input
        self._transform_client = transform_client
        self._lock = Lock()
        self._tracker, self._pose_cache = Tracker(), PoseCache()
        self._frame_by_scene: WeakKeyDictionary[Scene, Frame] = WeakKeyDictionary()
        """The newest frame that showed each scene that is still in use."""
        self._update_template: Target | None = None
        """The fields that all updates of the target share. None while there is no target."""
        self._no_image_template: Target | None = None
        """The `_update_template` for which the current camera outage has been published."""
        self.snapshot: FrameSnapshot | None = None

    @property
    def target_id(self) -> int:
        """The id of the target, or 0."""
        return self._tracker.target_id

    def track_frame(
        self, frame: Frame, scene: Scene, objects: Objects, skipped: SkippedFrameSource
    ) -> FrameSnapshot:
        """Advance to an encoded `frame`, through the frames that were `skipped` before it."""
        self._frame_by_scene[scene] = frame
        return self._set_snapshot(
            frame, self._tracker.update(scene, objects, skipped, frame.color.stamp)
        )

    def track_unchanged_frame(self, frame: Frame, previous: FrameSnapshot) -> FrameSnapshot:
        """Advance to a `frame` that shows the same scene as `previous`."""
        self._frame_by_scene[previous.scene] = frame
        tracked = self._tracker.mark_unchanged(frame.color.stamp)
        return self._set_snapshot(frame, tracked or previous.tracked)

    def is_visible(self, candidate: Candidate, source: TrackedFrame) -> bool:
        """Return whether `candidate`, an object of the frame `source`, is in the newest frame."""
        return self._tracker.prepare_target(source, candidate).tracked.target is not None

    def set_target(
        self,
        job: Job,
        answer: Target,
        candidate: Candidate,
        source: TrackedFrame,
        snapshot: FrameSnapshot,
    ) -> Target:
        """Track `candidate`, an object of `source`, and answer from `snapshot` or a later one."""
        prepared = self._tracker.prepare_target(source, candidate)
        tracked, current_candidate = prepared.tracked, prepared.tracked.target
        if snapshot.scene is source.scene:
            current_candidate = candidate
        elif snapshot.scene is not tracked.scene:
            snapshot = self._create_snapshot(self._frame_by_scene[tracked.scene], tracked)
        answer.candidates[0].id = prepared.target_id
        message, stamped_solid = self._build_update(
            answer, snapshot, current_candidate, prepared.target_id
        )
        template = copy(answer)
        template.is_update, template.candidates = True, []
        with self._lock:
            job.claim()
            if prepared.target_id != self.target_id:
                self._outputs.planner.remove_collision_object()
            newest = self._tracker.set_target(prepared)
            if self.snapshot and self.snapshot.scene is newest.scene:
                self.snapshot.tracked = newest  # An undetected target now has an id.
            self._update_template = template
            self._publish_target(message, stamped_solid)
        return message

    def clear_target(self, answer: Target | None = None, job: Job | None = None) -> None:
        """Clear the target and publish `answer`. Raise `JobCancelledError` if `job` is rejected."""
        with self._lock:
            if job:
                job.claim()
            self._update_template = None
            self._tracker.release()
            self._outputs.planner.remove_collision_object()
            if answer is not None:
                self._publish_target(answer, None)

    def publish_update(self, snapshot: FrameSnapshot) -> Object | None:
        """Publish the target's state in `snapshot`, and return the target if it is visible."""
        with self._lock:
            template, tracked = self._update_template, snapshot.tracked
        if template is None or tracked.target_id != self.target_id:
            return None
        message, stamped_solid = self._build_update(
            template, snapshot, tracked.target, tracked.target_id
        )
        # A single depth image that DDS lost is not a fault: the next update has a pose.
        is_withheld = tracked.target is not None and self._camera_input.is_depth_pending(
            snapshot.frame
        )
        with self._lock:
            if self._update_template is template and not is_withheld:
                self._publish_target(message, stamped_solid)
        return message.object if tracked.target else None

    def publish_no_image(self, get_reason: Callable[[], str]) -> None:
        """Publish one NO_IMAGE update for each camera outage."""
        self._tracker.interrupt()
        with self._lock:
            template = self._update_template
            if template and template is not self._no_image_template:
                self._no_image_template = template
                self._publish_target(
                    copy_with_status(template, Status.NO_IMAGE, get_reason()), None
                )

    def _create_snapshot(self, frame: Frame, tracked: TrackedFrame) -> FrameSnapshot:
        return FrameSnapshot(frame, tracked, self._pose_cache, self._camera_input)

    def _set_snapshot(self, frame: Frame, tracked: TrackedFrame) -> FrameSnapshot:
        with self._lock:  # The target may have changed since `tracked` was computed.
            self._no_image_template = None
            self.snapshot = self._create_snapshot(frame, self._tracker.newest or tracked)
            return self.snapshot

    def _build_update(
        self,
        template: Target,
        snapshot: FrameSnapshot,
        current_candidate: Candidate | None,
        target_id: int,
    ) -> tuple[Target, StampedSolid | None]:
        if current_candidate is None:
            lost_message = copy_with_status(template, Status.LOST, LOST_MESSAGE)
            lost_message.header = snapshot.header
            return lost_message, None
        solid, stamped_solid = snapshot.estimate_pose(current_candidate), None
        if not isinstance(solid, NoPose):
            try:
                transform = (
                    self._transform_client.transform_solid
                    if self._transform_client
                    else StampedSolid
                )
                stamped_solid = transform(snapshot.header, solid)
            except InputError as error:
                solid = NoPose(str(error))
        message = copy_with_object(template, replace(current_candidate, object_id=target_id), solid)
        message.header = snapshot.header
        return message, stamped_solid

    def _publish_target(self, message: Target, stamped_solid: StampedSolid | None) -> None:
        self._outputs.target.publish(lambda: message)
        if message.status == Status.FOUND:
            self._outputs.planner.publish(message, stamped_solid)
