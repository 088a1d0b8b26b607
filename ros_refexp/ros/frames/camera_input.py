"""The camera subscriptions. Only the newest frames are kept, so latency cannot accumulate."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from threading import Condition
from time import monotonic
from typing import Any

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from ros_refexp.core.common.arrays import Image as Pixels
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose.depth_image import DepthImage
from ros_refexp.core.streams.frame_buffer import SkippedFrameBuffer
from ros_refexp.core.streams.synchronization import Frame, RgbdSynchronizer, StampedMessage
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.subscription import AdaptiveSubscription
from ros_refexp.ros.frames.camera_reader import CameraReader

_DEPTH_WAIT_S = 0.5
"""How long a frame waits for its depth, which DDS may have to retransmit."""
_DEPTH_TIMEOUT_S = 2.0
"""After this long without a complete frame, depth is no longer waited for."""
_MAX_RECENT_FRAMES = 32
"""The capacity of the buffer of frames that wait for their depth."""
_MAX_RECENT_BYTES = 48 << 20
"""The capacity of that buffer in bytes. At least three frames are kept at any size."""
_IMAGE_HISTORY_DEPTH = 16
"""The QoS history depth. DDS retransmits in one burst what it drops on a busy machine."""
_MAX_QUEUED_IMAGE_BYTES = 3 << 20
"""Larger images (over 720p) are not queued, as deserializing each one is too expensive."""


class CameraInput:
    """The executor thread stores the frames, and the workers read them."""

    def __init__(
        self,
        node: Node,
        parameters: ParameterManager,
        diagnostics: Diagnostics,
        reader: CameraReader,
    ) -> None:
        self._parameters, self._diagnostics, self.reader = parameters, diagnostics, reader
        self._synchronizer, self._skipped_frames = RgbdSynchronizer(), SkippedFrameBuffer()
        self._camera_info: CameraInfo | None = None
        self._recent_frames: deque[Frame] = deque(maxlen=_MAX_RECENT_FRAMES)
        self._depth_expected_until, self._had_depth_publisher = 0.0, False
        self._newest_complete: Frame | None = None
        self._condition = Condition()
        self._paused_until = 0.0
        image_type = CompressedImage if parameters.current.compressed_image else Image
        depth_type = CompressedImage if parameters.current.compressed_depth else Image
        self.image_subscription = AdaptiveSubscription(
            node, image_type, "image", self._on_image, _IMAGE_HISTORY_DEPTH
        )
        self._depth_subscription = AdaptiveSubscription(
            node, depth_type, "depth", self._on_depth, _IMAGE_HISTORY_DEPTH
        )
        self._info_subscription = AdaptiveSubscription(
            node, CameraInfo, "camera_info", self._on_camera_info, is_latched=True
        )
        self.subscriptions = (
            self.image_subscription,
            self._depth_subscription,
            self._info_subscription,
        )

    @property
    def newest_frame(self) -> Frame | None:
        """The most recently received frame."""
        return self._recent_frames[-1] if self._recent_frames else None

    def wait_for_frame(self, after_time: float, timeout: float) -> Frame | None:
        """Return the newest frame after `after_time`, preferring one with depth, or None."""
        # An image that DDS kept during a pause is newer than any frame in the buffer.
        wait_after_time = max(after_time, self._paused_until)

        def find_complete_frame() -> Frame | None:
            frame = self._newest_complete
            min_arrival_time = max(after_time, self._recent_frames[-1].arrival_time - _DEPTH_WAIT_S)
            return frame if frame and frame.arrival_time > min_arrival_time else None

        with self._condition:
            self._condition.wait_for(
                lambda: self.newest_frame and self.newest_frame.arrival_time > wait_after_time,
                timeout,
            )
            first_frame = next(
                (frame for frame in self._recent_frames if frame.arrival_time > after_time), None
            )
            if first_frame is None:
                return None
            if monotonic() < self._depth_expected_until:
                deadline = first_frame.arrival_time + _DEPTH_WAIT_S
                self._condition.wait_for(find_complete_frame, deadline - monotonic())
            return find_complete_frame() or self.newest_frame

    def is_depth_pending(self, frame: Frame) -> bool:
        """Return whether `frame` lacks depth or calibration that a later one is likely to have."""
        is_missing = frame.depth is None or self._camera_info is None
        return is_missing and monotonic() < self._depth_expected_until

    def take_skipped_images(self, frame: Frame, max_count: int) -> list[Any]:
        """Return up to `max_count` image messages between the previous call's frame and `frame`."""
        with self._condition:
            return self._skipped_frames.take_messages(frame, max_count)

    @contextmanager
    def pause_subscriptions(self) -> Iterator[None]:
        """Suspend the image and camera_info callbacks. This saves CPU only if `is_unqueued`."""
        self._paused_until = inf
        with self.image_subscription.pause_callbacks(), self._info_subscription.pause_callbacks():
            try:
                yield
            finally:
                with self._condition:
                    self._synchronizer.mark_color_skipped()
                self._paused_until = monotonic()

    @property
    def is_timed_out(self) -> bool:
        """Whether no image has arrived yet, or none for twice `max_frame_age`."""
        newest_frame, timeout = self.newest_frame, 2 * self._parameters.current.max_frame_age
        return (
            newest_frame is None
            or monotonic() - max(newest_frame.arrival_time, self._paused_until) > timeout
        )

    def inspect_frame(self, frame: Frame, image: Pixels) -> int:
        """Report the camera's faults to `/diagnostics`, and return the frame's rotation."""
        return self.reader.inspect_frame(frame, image, self._camera_info)

    def read_depth(self, frame: Frame, image: Pixels) -> DepthImage:
        """Return the depth of `frame`, or raise `InputError` with the reason that it has none."""
        with self._condition:
            is_depth_streaming = self._synchronizer.has_depth(monotonic())
        if frame.depth is None and not is_depth_streaming:
            raise InputError(
                f"there is no depth, as {self._depth_subscription.get_timeout_reason()}"
            )
        try:
            return self._read_paired_depth(frame, image)
        except InputError as error:
            self._diagnostics.report_warning("depth", str(error))
            raise

    def close(self) -> None:
        """Destroy the subscriptions."""
        for subscription in self.subscriptions:
            subscription.close()

    def _read_paired_depth(self, frame: Frame, image: Pixels) -> DepthImage:
        if frame.depth is None:
            raise InputError(
                f"depth on {self._depth_subscription.topic} is late, lost, or stamped more than a "
                "frame apart from the image: turn on the driver's synchronisation and, if it is "
                f"on, {self._depth_subscription.get_loss_remedy()}"
            )
        if self._camera_info is None:
            raise InputError(
                f"there is no calibration, as {self._info_subscription.get_timeout_reason()}"
            )
        return self.reader.read_depth(frame, image, self._camera_info)

    def _on_image(self, message: Any) -> None:
        self._diagnostics.record_event("frames received")
        self.image_subscription.is_unqueued |= len(message.data) > _MAX_QUEUED_IMAGE_BYTES
        has_depth_publisher = self._depth_subscription.has_publisher
        with self._condition:
            frame = self._synchronizer.add_color(_to_stamped_message(message))
            if not has_depth_publisher:
                self._depth_expected_until = 0.0
            elif not self._had_depth_publisher or self._resumes_complete_stream(frame):
                self._depth_expected_until = frame.arrival_time + _DEPTH_TIMEOUT_S
            self._had_depth_publisher = has_depth_publisher
            self._recent_frames.append(frame)
            while len(self._recent_frames) > max(3, _MAX_RECENT_BYTES // max(len(message.data), 1)):
                self._recent_frames.popleft()
            self._skipped_frames.add_frame(frame)
            self._update_newest_complete()

    def _on_depth(self, message: Any) -> None:
        self._diagnostics.record_event("depth received")
        with self._condition:
            self._synchronizer.add_depth(_to_stamped_message(message))
            self._update_newest_complete()

    def _on_camera_info(self, message: CameraInfo) -> None:
        with self._condition:
            is_first, self._camera_info = self._camera_info is None, message
            if is_first:
                self._update_newest_complete()

    def _resumes_complete_stream(self, frame: Frame) -> bool:
        """Return whether `frame` ends an outage of a camera whose frames had depth before it."""
        if not (self.newest_frame and self._newest_complete):
            return False
        outage_s = frame.arrival_time - self.newest_frame.arrival_time
        depth_gap_s = self.newest_frame.arrival_time - self._newest_complete.arrival_time
        return outage_s > _DEPTH_TIMEOUT_S > depth_gap_s

    def _update_newest_complete(self) -> None:
        frame = next(
            (frame for frame in reversed(self._recent_frames) if frame.is_depth_final), None
        )
        now = monotonic()
        is_new = frame is not self._newest_complete and self._camera_info is not None
        # Depth that always comes too late must not keep the frame thread waiting for it.
        if frame and is_new and now - frame.arrival_time < _DEPTH_WAIT_S:
            self._newest_complete, self._depth_expected_until = frame, now + _DEPTH_TIMEOUT_S
        self._condition.notify_all()


def get_stamp_s(message: Any) -> float:
    """Return the header stamp of `message` in seconds."""
    stamp = message.header.stamp
    return float(stamp.sec + stamp.nanosec * 1e-9)


def _to_stamped_message(message: Any) -> StampedMessage:
    return StampedMessage(message, get_stamp_s(message), monotonic())
