"""The publishers of all frame and request results."""

from rclpy.node import Node
from std_msgs.msg import String

from ros_refexp.msg import ObjectArray, Target
from ros_refexp.ros.common.limits import QUEUE_DEPTH
from ros_refexp.ros.common.publisher import LazyPublisher
from ros_refexp.ros.outputs.planner import PlannerPublishers
from ros_refexp.ros.outputs.visualization import VisualizationPublisher


class OutputPublishers:
    """The publishers exist in every lifecycle state, so that a rejection can always be sent."""

    def __init__(self, node: Node) -> None:
        self.target = LazyPublisher(node, Target, "target", depth=8 * QUEUE_DEPTH)
        self.reply = LazyPublisher(node, String, "reply")
        self.objects = LazyPublisher(node, ObjectArray, "objects")
        self.planner = PlannerPublishers(node)
        self.visualization = VisualizationPublisher(node)
