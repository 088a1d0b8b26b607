"""Publish the target as a collision object for MoveIt's planning scene."""

from geometry_msgs.msg import Pose
from moveit_msgs.msg import CollisionObject
from rclpy.node import Node
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.ros.common.conversions import UNIT_CUBE_CORNERS, to_pose
from ros_refexp.ros.common.publisher import LazyPublisher

_POSITION_TOLERANCE_M = 0.01
"""The box is published again only after a larger shift, as each message can make MoveIt replan."""


class CollisionObjectPublisher:
    """Adds a box when the target changes or a subscriber joins, and removes it by its id."""

    def __init__(self, node: Node) -> None:
        self._publisher = LazyPublisher(node, CollisionObject, "target/collision_object")
        self._id_prefix = node.get_fully_qualified_name().strip("/").replace("/", "_")
        self._last_published: tuple[CollisionObject, Solid] | None = None
        self._subscription_count = 0

    def publish(self, object_id: int, header: Header, solid: Solid) -> None:
        """Add or replace the box. Call `remove_object` before publishing another `object_id`."""
        previous_count = self._subscription_count
        self._subscription_count = self._publisher.subscription_count
        if (
            self._last_published
            and self._subscription_count <= previous_count
            and _is_same_box(solid, self._last_published[1])
        ):
            return
        message = CollisionObject(
            header=header,
            id=f"{self._id_prefix}_{object_id}",
            operation=CollisionObject.ADD,
            pose=to_pose(solid),
            primitives=[SolidPrimitive(type=SolidPrimitive.BOX, dimensions=solid.size.tolist())],
            primitive_poses=[Pose()],
        )
        self._last_published = message, solid
        self._publisher.publish(lambda: message)

    def remove_object(self) -> None:
        """Remove the box, if there is one. A REMOVE with no id would clear the whole scene."""
        if self._last_published:
            add_message, self._last_published = self._last_published[0], None
            operation = CollisionObject.REMOVE
            self._publisher.publish(
                lambda: CollisionObject(
                    header=add_message.header, id=add_message.id, operation=operation
                )
            )


def _is_same_box(first: Solid, second: Solid) -> bool:
    return _contains_box(first, second) and _contains_box(second, first)


def _contains_box(outer: Solid, inner: Solid) -> bool:
    corners = inner.centre + (UNIT_CUBE_CORNERS * inner.size) @ inner.axes.T
    return bool(outer.contains_points(corners, _POSITION_TOLERANCE_M).all())
