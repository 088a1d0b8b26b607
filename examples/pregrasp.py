#!/usr/bin/env python3
"""Compute a pre-grasp pose from a request: `python3 examples/pregrasp.py "pick up the red mug"`.

The pose is above the object, with z pointing down and x along the object's long axis, so that
fingers which close along y grasp it across its short axis. A planner would move there next.
Before it descends, it must allow contact between the fingers and the printed collision object.
"""

import sys
from collections import deque
from itertools import product

import rclpy
from geometry_msgs.msg import Point, PoseStamped, Quaternion
from rclpy.node import Node
from rclpy.task import Future
from rclpy.utilities import remove_ros_args
from scipy.spatial.transform import Rotation
from std_msgs.msg import String

from ros_refexp.msg import Target

CLEARANCE_M = 0.10
"""The distance between the top of the object and the gripper."""
TIMEOUT_S = 60.0
"""How long to wait for a pose."""


def compute_pregrasp_pose(center: PoseStamped, height: float) -> PoseStamped:
    """Return the pose above an object, in the frame and at the stamp of `center`."""
    position, quaternion = center.pose.position, center.pose.orientation
    object_rotation = Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w])
    dx, dy, dz = object_rotation.apply([0, 0, height / 2 + CLEARANCE_M]).tolist()
    qx, qy, qz, qw = (
        (object_rotation * Rotation.from_euler("x", 180, degrees=True)).as_quat().tolist()
    )
    pregrasp = PoseStamped(header=center.header)
    pregrasp.pose.position = Point(x=position.x + dx, y=position.y + dy, z=position.z + dz)
    pregrasp.pose.orientation = Quaternion(x=qx, y=qy, z=qz, w=qw)
    return pregrasp


class PregraspClient(Node):
    """Publishes one utterance. `future` resolves to the pre-grasp pose, or None with a `reason`."""

    def __init__(self, text: str) -> None:
        super().__init__("pregrasp")
        self.future: Future[PoseStamped | None] = Future()
        self.reason = "no answer: is the node running?"
        self.collision_object_id = ""
        self._text, self._request_id = text, 0
        self._updates: deque[Target] = deque(maxlen=10)
        self._poses: deque[PoseStamped] = deque(maxlen=10)
        self._speech_publisher = self.create_publisher(String, "speech", 1)
        self.create_subscription(Target, "target", self._on_target, 10)
        self.create_subscription(PoseStamped, "target/pose", self._on_pose, 10)
        self._timer = self.create_timer(1.0, self._publish_utterance)

    def _publish_utterance(self) -> None:
        if self._speech_publisher.get_subscription_count() and self.count_publishers("target/pose"):
            self._timer.cancel()
            self._speech_publisher.publish(String(data=self._text))

    def _on_target(self, target: Target) -> None:
        if not target.is_update and target.text == self._text:
            self._request_id = target.request_id
        if target.request_id != self._request_id:
            return
        self.reason = target.message
        if target.status != Target.FOUND:
            self.future.set_result(None)
        elif target.is_update and target.object.has_pose:
            self._updates.append(target)
            self._match_pose_to_update()

    def _on_pose(self, center: PoseStamped) -> None:
        self._poses.append(center)
        self._match_pose_to_update()

    def _match_pose_to_update(self) -> None:
        """`target/pose` has no object id, so pair it by stamp with an update for this request."""
        for update, center in product(self._updates, self._poses):
            if update.header.stamp == center.header.stamp:
                id_parts = *self.get_namespace().split("/"), "refexp", str(update.object.id)
                self.collision_object_id = "_".join(filter(None, id_parts))
                self.future.set_result(compute_pregrasp_pose(center, update.object.size.z))


def main() -> None:
    """Print the pose, or exit with the reason that there is none."""
    rclpy.init()
    client = PregraspClient(" ".join(remove_ros_args()[1:]))
    rclpy.spin_until_future_complete(client, client.future, timeout_sec=TIMEOUT_S)
    rclpy.shutdown()
    if (pregrasp := client.future.result()) is None:
        sys.exit(client.reason)
    position, quaternion = pregrasp.pose.position, pregrasp.pose.orientation
    print(f"frame {pregrasp.header.frame_id}")
    print(f"position {position.x:.3f} {position.y:.3f} {position.z:.3f}")
    print(
        f"orientation {quaternion.x:.3f} {quaternion.y:.3f} {quaternion.z:.3f} {quaternion.w:.3f}"
    )
    print(f"collision_object {client.collision_object_id}")


if __name__ == "__main__":
    main()
