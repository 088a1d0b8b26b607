"""The frame thread: encode the newest frame, track its objects and publish them."""

from contextlib import nullcontext, suppress
from threading import Condition, Event, Thread
from time import monotonic, thread_time
from typing import Any

from ros_refexp.core.change import ChangeDetector
from ros_refexp.core.common.arrays import Image
from ros_refexp.core.common.errors import InputError, RefexpError
from ros_refexp.core.streams.synchronization import Frame
from ros_refexp.msg import Object, ObjectArray
from ros_refexp.ros.common.conversions import to_object
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.limits import REQUEST_TIMEOUT_S, NoImageError
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.shared_pipeline import SharedPipeline
from ros_refexp.ros.frames.camera_input import CameraInput, get_stamp_s
from ros_refexp.ros.frames.snapshot import FrameSnapshot
from ros_refexp.ros.frames.snapshot_selector import SnapshotSelector
from ros_refexp.ros.frames.target_manager import TargetManager
from ros_refexp.ros.images import to_rgb
from ros_refexp.ros.outputs.publishers import OutputPublishers

_STATIC_SCENE_PERIOD_S = 0.1
"""The interval between two processed frames while the scene is static."""
_REQUEST_YIELD_TIMEOUT_S = 0.25
"""How long the next frame waits for the active request to end."""
_FINE_GRID_DELAY_S = 0.5
"""The fine-grid pass runs once the scene has been static this long, so no request waits for it."""
_MAX_FRAME_WAIT_S = 1.0
"""How long a request waits for the camera to send a frame."""
_MAX_DEPTH_WAIT_S = 2.0
"""How long a request waits for a frame with depth, while one is likely to come."""
_DECODING_BUDGET_S = 0.1
"""The CPU time for decoding skipped frames, for each encoded frame."""
_POLL_PERIOD_S = 0.1
"""The timeout of each blocking wait, after which the worker's state is checked again."""


class FrameWorker:
    """Processes frames between `resume` and `pause` or `close`. None of those blocks on a frame."""

    def __init__(
        self,
        camera_input: CameraInput,
        shared_pipeline: SharedPipeline,
        target_manager: TargetManager,
        outputs: OutputPublishers,
        parameters: ParameterManager,
        diagnostics: Diagnostics,
    ) -> None:
        self._camera_input = camera_input
        self._shared_pipeline = shared_pipeline
        self._target_manager = target_manager
        self._outputs, self._parameters, self._diagnostics = outputs, parameters, diagnostics
        self._change_detector = ChangeDetector()
        self._resume_time = monotonic()
        self._last_change_time = 0.0
        self.snapshot_selector = SnapshotSelector()
        self._processed_until = 0.0
        """The arrival time of the last processed frame, whether or not it raised an error."""
        self._frame_processed, self._close_event = Condition(), Event()
        self._active_event = Event()
        self._wake_event = Event()
        """Interrupts the sleep between two frames."""
        self._thread = Thread(target=self._run, name="frames", daemon=True)
        self._thread.start()

    def wait_for_snapshot(self, request_time: float) -> FrameSnapshot:
        """Return a snapshot within `max_frame_age`, blocking while a frame is expected.

        `request_time` is when the request arrived. Raises `NoImageError` on a timeout.
        """
        max_age = self._parameters.current.max_frame_age
        min_arrival_time, depth_deadline = monotonic() - max_age, monotonic() + _MAX_DEPTH_WAIT_S
        with self._frame_processed:
            while self._active_event.is_set() and not self._close_event.is_set():
                snapshot = self._target_manager.snapshot
                if snapshot and snapshot.frame.arrival_time >= min_arrival_time:
                    is_depth_pending = self._camera_input.is_depth_pending(snapshot.frame)
                    if monotonic() > depth_deadline or not is_depth_pending:
                        return self.snapshot_selector.select_snapshot(
                            snapshot, request_time, min_arrival_time
                        )
                else:
                    expiry_time = (
                        snapshot.frame.arrival_time + max_age if snapshot else self._resume_time
                    )
                    wait_start_time = max(request_time, expiry_time, self._resume_time)
                    frame_deadline = wait_start_time + min(max_age, _MAX_FRAME_WAIT_S)
                    is_processing = (
                        self._processed_until < frame_deadline and self._has_unprocessed_frame()
                    )
                    if monotonic() > frame_deadline + (REQUEST_TIMEOUT_S if is_processing else 0):
                        raise NoImageError(f"no fresh image: {self.get_no_image_reason()}")
                self._wake_event.set()
                self._frame_processed.wait(_POLL_PERIOD_S)
        raise NoImageError("the node is being deactivated")

    def get_no_image_reason(self) -> str:
        """Return the reason that there is no snapshot within `max_frame_age`."""
        warning = self._diagnostics.get_warning("image")
        if self._camera_input.is_timed_out or not warning:
            return self._camera_input.image_subscription.get_timeout_reason()
        return warning

    def resume(self) -> None:
        """Start processing frames."""
        self._resume_time = monotonic()
        self._active_event.set()

    def pause(self) -> None:
        """Stop processing frames. The results of the current one are not published."""
        self._active_event.clear()

    def close(self) -> None:
        """End the thread after its current frame."""
        self._close_event.set()
        self._wake_event.set()

    def join(self) -> None:
        """Block until the thread has ended."""
        self._thread.join()

    def _has_unprocessed_frame(self) -> bool:
        newest_frame = self._camera_input.newest_frame
        return newest_frame is not None and newest_frame.arrival_time > self._processed_until

    def _run(self) -> None:
        while not self._close_event.is_set():
            if not self._active_event.wait(_POLL_PERIOD_S):
                continue
            self._shared_pipeline.wait_for_request(_REQUEST_YIELD_TIMEOUT_S)
            if frame := self._camera_input.wait_for_frame(self._processed_until, _POLL_PERIOD_S):
                start_time = monotonic()
                self._sleep_until_next_frame(start_time, frame, is_static=self._handle_frame(frame))
            if self._is_image_unavailable():
                self._target_manager.publish_no_image(self.get_no_image_reason)

    def _sleep_until_next_frame(self, start_time: float, frame: Frame, is_static: bool) -> None:
        period = max(
            _STATIC_SCENE_PERIOD_S if is_static else 0, 1 / self._parameters.current.max_rate
        )
        # With a low `max_rate` or a slow camera, pausing would only make the next frame older.
        is_pause_useful = (
            self._camera_input.image_subscription.is_unqueued
            and 2 * frame.period < period <= _STATIC_SCENE_PERIOD_S
        )
        should_pause = is_static and is_pause_useful and self._is_scene_stable()
        with self._camera_input.pause_subscriptions() if should_pause else nullcontext():
            self._wake_event.wait(start_time + period - monotonic())
        self._wake_event.clear()

    def _is_scene_stable(self) -> bool:
        return monotonic() - self._last_change_time > _FINE_GRID_DELAY_S

    def _is_image_unavailable(self) -> bool:
        snapshot = self._target_manager.snapshot
        failure_duration_s = (
            self._processed_until - snapshot.frame.arrival_time if snapshot else 0.0
        )
        return (
            self._camera_input.is_timed_out
            or failure_duration_s > self._parameters.current.max_frame_age
        )

    def _handle_frame(self, frame: Frame) -> bool:
        """Process and publish `frame`, reporting any error. Return whether the scene is static."""
        previous = self._target_manager.snapshot
        try:
            snapshot = self._process_frame(frame)
            if not self._active_event.is_set():
                return False
            self._publish_snapshot(snapshot)
            self._diagnostics.record_event("frame latency", monotonic() - frame.arrival_time)
            if previous and snapshot.scene is previous.scene:
                self._run_fine_grid_pass(snapshot)
                return True
            self._last_change_time = monotonic()
        except NoImageError:
            pass  # The node was cleaned up during this frame.
        except RefexpError as error:
            self._diagnostics.report_warning(
                "image",
                f"frames on {self._camera_input.image_subscription.topic} are skipped: {error}",
            )
        except Exception as error:
            self._diagnostics.report_warning(
                "image", f"internal error, please report it: {error!r}", error
            )
        return False

    def _run_fine_grid_pass(self, snapshot: FrameSnapshot) -> None:
        if self._parameters.current.closer_look and self._is_scene_stable():
            with self._shared_pipeline.acquire_for_encoding() as pipeline:
                pipeline.look_closer(snapshot.scene)

    def _process_frame(self, frame: Frame) -> FrameSnapshot:
        try:
            return self._encode_and_track(frame)
        finally:
            with self._frame_processed:
                self._processed_until = frame.arrival_time
                self._frame_processed.notify_all()

    def _encode_and_track(self, frame: Frame) -> FrameSnapshot:
        start_time = thread_time()
        image = to_rgb(frame.color.message)
        skipped_messages = self._camera_input.take_skipped_images(
            frame, int(_DECODING_BUDGET_S / (thread_time() - start_time + 1e-6))
        )
        self._diagnostics.record_event("frames taken up")
        rotation = self._camera_input.inspect_frame(frame, image)
        if (
            self._target_manager.snapshot
            and self._target_manager.snapshot.scene.rotation != rotation
        ):
            self._change_detector.reset()
        if (
            not self._change_detector.is_new(image)
            and self._target_manager.snapshot
            and not self._shared_pipeline.fault
        ):
            return self._target_manager.track_unchanged_frame(frame, self._target_manager.snapshot)
        try:
            with self._shared_pipeline.acquire_for_encoding() as pipeline:
                scene = pipeline.see(image, rotation)
                objects = pipeline.objects(scene)
            self._diagnostics.record_event("frames encoded")
            skipped_frames = (
                (get_stamp_s(message), _decode_skipped_image(message))
                for message in skipped_messages
            )
            return self._target_manager.track_frame(frame, scene, objects, skipped_frames)
        except Exception:
            self._change_detector.reset()
            raise

    def _publish_snapshot(self, snapshot: FrameSnapshot) -> None:
        target = self._target_manager.publish_update(snapshot)
        outputs, visualization = self._outputs, self._outputs.visualization
        include_poses = bool(
            outputs.objects.subscription_count or visualization.markers.subscription_count
        )
        if include_poses or visualization.debug_image.subscription_count:
            objects = _build_object_messages(
                snapshot, include_poses and self._parameters.current.object_poses
            )
            outputs.objects.publish(lambda: ObjectArray(header=snapshot.header, objects=objects))
            visualization.publish(snapshot.header, snapshot.scene, objects, target)


def _decode_skipped_image(message: Any) -> Image | None:
    with suppress(InputError):
        return to_rgb(message)
    return None


def _build_object_messages(snapshot: FrameSnapshot, include_poses: bool) -> list[Object]:
    include_poses = include_poses and snapshot.depth_m is not None
    return [
        to_object(
            candidate,
            snapshot.estimate_pose(candidate, allow_jitter=True) if include_poses else None,
        )
        for object_id in snapshot.tracked.ids.tolist()
        if (candidate := snapshot.tracked.get_candidate(object_id))
    ]
