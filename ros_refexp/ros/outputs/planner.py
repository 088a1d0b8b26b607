"""The target's outputs for motion planners. vision_msgs and moveit_msgs are optional."""

import logging

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2

from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import StampedSolid, to_point_cloud, to_pose
from ros_refexp.ros.common.publisher import LazyPublisher

_log = logging.getLogger(__name__)


class PlannerPublishers:
    """The publishers of the topics under `target/`."""

    def __init__(self, node: Node) -> None:
        self._pose_publisher = LazyPublisher(node, PoseStamped, "target/pose")
        self._points_publisher = LazyPublisher(node, PointCloud2, "target/points")
        self._detection_publisher = self._collision_publisher = None
        try:
            from ros_refexp.ros.outputs.detections import DetectionPublisher

            self._detection_publisher = DetectionPublisher(node)
        except ImportError as error:
            _log.info("target/detection_2d and target/detection_3d are off: %s", error)
        try:
            from ros_refexp.ros.outputs.collision_object import CollisionObjectPublisher

            self._collision_publisher = CollisionObjectPublisher(node)
        except ImportError as error:
            _log.info("target/collision_object is off: %s", error)

    def publish(self, target: Target, stamped_solid: StampedSolid | None) -> None:
        """Publish a FOUND target. Without `stamped_solid`, only the 2D detection is published."""
        if self._detection_publisher:
            self._detection_publisher.publish_2d(target)
        if stamped_solid is None:
            return
        header, solid = stamped_solid.header, stamped_solid.solid
        pose = to_pose(solid)
        self._pose_publisher.publish(lambda: PoseStamped(header=header, pose=pose))
        self._points_publisher.publish(lambda: to_point_cloud(header, solid.points))
        if self._detection_publisher:
            self._detection_publisher.publish_3d(target, header, solid)
        if self._collision_publisher:
            self._collision_publisher.publish(target.object.id, header, solid)

    def remove_collision_object(self) -> None:
        """Remove the last target from the planning scene."""
        if self._collision_publisher:
            self._collision_publisher.remove_object()
