"""Publish the target as vision_msgs 4 detections."""

from rclpy.node import Node
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection3D, ObjectHypothesis, ObjectHypothesisWithPose

from ros_refexp.core.common.boxes import compute_centers
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import to_box, to_pose
from ros_refexp.ros.common.publisher import LazyPublisher


class DetectionPublisher:
    """A detection has the object's id, its label as `class_id`, and the confidence as `score`."""

    def __init__(self, node: Node) -> None:
        self._publisher_2d = LazyPublisher(node, Detection2D, "target/detection_2d")
        self._publisher_3d = LazyPublisher(node, Detection3D, "target/detection_3d")

    def publish_2d(self, target: Target) -> None:
        """Publish the target's bounding box, in the camera frame."""
        self._publisher_2d.publish(lambda: _build_detection_2d(target))

    def publish_3d(self, target: Target, header: Header, solid: Solid) -> None:
        """Publish the oriented box `solid`, in the frame of `header`."""
        self._publisher_3d.publish(lambda: _build_detection_3d(target, header, solid))


def _build_hypotheses(target: Target) -> list[ObjectHypothesisWithPose]:
    hypothesis = ObjectHypothesis(class_id=target.object.label, score=target.confidence)
    return [ObjectHypothesisWithPose(hypothesis=hypothesis)]


def _build_detection_2d(target: Target) -> Detection2D:
    detection = Detection2D(
        header=target.header, id=str(target.object.id), results=_build_hypotheses(target)
    )
    box, position = to_box(target.object.box), detection.bbox.center.position
    position.x, position.y = compute_centers(box.corners).tolist()
    detection.bbox.size_x, detection.bbox.size_y = float(box.width), float(box.height)
    return detection


def _build_detection_3d(target: Target, header: Header, solid: Solid) -> Detection3D:
    detection = Detection3D(
        header=header, id=str(target.object.id), results=_build_hypotheses(target)
    )
    detection.bbox.center = detection.results[0].pose.pose = to_pose(solid)
    detection.bbox.size = target.object.size
    return detection
