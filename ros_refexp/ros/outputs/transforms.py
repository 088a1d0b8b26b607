"""tf2 lookups: transform solids into `target_frame`, and find the direction of gravity."""

from dataclasses import replace

import numpy as np
from geometry_msgs.msg import Transform
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.ros.common.conversions import StampedSolid

_LOOKUP_TIMEOUT = Duration(nanoseconds=100_000_000)
"""The lookup timeout. tf2 uses the system clock, so it expires while simulated time is paused."""
_CACHE_TIME_S = 10.0
"""tf2 discards transforms this much older than its newest, such as those of a looping bag."""


class TransformClient:
    """Listens to tf for as long as the node is configured."""

    def __init__(self, node: Node, target_frame: str) -> None:
        try:
            import tf2_ros
        except ImportError as error:
            raise InputError(
                "target_frame and gravity_frame need tf2_ros: install ros-$ROS_DISTRO-tf2-ros-py, "
                "or leave them empty"
            ) from error
        self._target_frame, self._lookup_error_type = target_frame, tf2_ros.TransformException
        self._buffer = tf2_ros.Buffer()
        self._listener = tf2_ros.TransformListener(self._buffer, node)

    def transform_solid(self, header: Header, solid: Solid) -> StampedSolid:
        """Return `solid` in `target_frame`, if that is set. Raise `InputError` if tf2 fails."""
        if not self._target_frame:
            return StampedSolid(header, solid)
        stamp = Time.from_msg(header.stamp)
        try:
            transform = self._buffer.lookup_transform(
                self._target_frame, header.frame_id, stamp, timeout=_LOOKUP_TIMEOUT
            ).transform
        except self._lookup_error_type as error:
            self._clear_buffer_on_time_jump(self._target_frame, header)
            raise InputError(
                f"there is no transform from {header.frame_id!r} to {self._target_frame!r} at the "
                f"frame's stamp, so check tf and target_frame: {error}"
            ) from error
        rotation, offset = _to_rotation_matrix(transform), transform.translation
        translation = [offset.x, offset.y, offset.z]
        transformed = replace(
            solid,
            centre=rotation @ solid.centre + translation,
            axes=rotation @ solid.axes,
            points=(solid.points @ rotation.T + translation).astype(np.float32),
        )
        return StampedSolid(Header(stamp=header.stamp, frame_id=self._target_frame), transformed)

    def lookup_z_axis(self, frame_id: str, header: Header) -> Floats:
        """Return the z axis of `frame_id` in the frame of `header`, without blocking.

        If tf does not cover the header's stamp yet, the latest transform is used.
        """
        stamp = Time.from_msg(header.stamp)
        try:
            if not self._buffer.can_transform(frame_id, header.frame_id, stamp):
                self._clear_buffer_on_time_jump(frame_id, header)
                stamp = Time()
            transform = self._buffer.lookup_transform(frame_id, header.frame_id, stamp).transform
        except self._lookup_error_type as error:
            raise InputError(
                f"there is no transform from {header.frame_id!r} to {frame_id!r}: check tf"
            ) from error
        return np.asarray(_to_rotation_matrix(transform)[2], np.float32)

    def close(self) -> None:
        """Unsubscribe from tf."""
        self._listener.unregister()

    def _clear_buffer_on_time_jump(self, frame_id: str, header: Header) -> None:
        if self._buffer.can_transform(frame_id, header.frame_id, Time()):
            latest = self._buffer.lookup_transform(frame_id, header.frame_id, Time())
            if latest.header.stamp.sec - header.stamp.sec >= _CACHE_TIME_S:
                self._buffer.clear()


def _to_rotation_matrix(transform: Transform) -> Floats:
    quaternion = transform.rotation
    return np.asarray(
        Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w]).as_matrix()
    )
