"""A simulated camera driver that publishes the messages that a callback returns."""

from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from time import monotonic, time_ns
from typing import Any, NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.pose.depth_image import CameraIntrinsics

CAMERA_FRAME_ID = "camera_optical"
"""The `frame_id` of the simulated camera."""


class CameraMessages(NamedTuple):
    """The messages of one frame, by topic."""

    image: Any
    depth: Any = None
    camera_info: CameraInfo | None = None


def create_header() -> Header:
    """Return a header with `CAMERA_FRAME_ID`. `CameraPublisher` sets its stamp."""
    return Header(frame_id=CAMERA_FRAME_ID)


def create_depth_message(depth_m: Floats) -> Image:
    """Convert `[H, W]` depth in meters to a 32FC1 message."""
    height, width = depth_m.shape
    message = Image(
        header=create_header(), height=height, width=width, encoding="32FC1", step=4 * width
    )
    message.data.frombytes(np.asarray(depth_m, "<f4").tobytes())
    return message


def create_camera_info(camera: CameraIntrinsics) -> CameraInfo:
    """Convert the intrinsics of a camera without distortion to a `CameraInfo`."""
    matrix = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    info = CameraInfo(header=create_header(), width=camera.width, height=camera.height)
    info.k, info.p = matrix.ravel(), np.pad(matrix, ((0, 0), (0, 1))).ravel()
    return info


class CameraPublisher:
    """Publishes `get_messages()` at `rate` Hz, from construction until `close`."""

    def __init__(
        self,
        node: Node,
        get_messages: Callable[[], CameraMessages],
        rate: float,
        qos: QoSProfile | int = 1,
    ) -> None:
        self.get_messages = get_messages
        self.clock: Callable[[], int] = time_ns
        """Returns the stamp of each frame, in nanoseconds."""
        self._node, self._period_s, self._qos = node, 1 / rate, qos
        self._publishers: dict[str, Any] = {}
        self._close_event = Event()
        self._thread = Thread(target=self._run, daemon=True)
        self._thread.start()

    def is_matched(self, messages: CameraMessages) -> bool:
        """Return whether each topic with a message in `messages` has a matched subscriber."""
        topics = [topic for topic, message in messages._asdict().items() if message is not None]
        publishers = [self._publishers.get(topic) for topic in topics]
        return all(publisher and publisher.get_subscription_count() for publisher in publishers)

    def close(self) -> None:
        """Stop the thread, and destroy the publishers."""
        self._close_event.set()
        self._thread.join()
        while self._publishers:
            self._node.destroy_publisher(self._publishers.popitem()[1])

    def _run(self) -> None:
        next_frame_time = monotonic()
        while not self._close_event.wait(next_frame_time - monotonic()):
            next_frame_time = max(next_frame_time + self._period_s, monotonic())
            stamp = Time(nanoseconds=self.clock()).to_msg()
            messages = self.get_messages()
            for topic in ("depth", "image", "camera_info"):
                if (message := getattr(messages, topic)) is not None:
                    message.header.stamp = stamp
                    with suppress(RuntimeError):  # DDS timed out: a driver drops the frame too.
                        self._get_or_create_publisher(topic, type(message)).publish(message)

    def _get_or_create_publisher(self, topic: str, message_type: Any) -> Any:
        if topic not in self._publishers:
            self._publishers[topic] = self._node.create_publisher(message_type, topic, self._qos)
        return self._publishers[topic]
