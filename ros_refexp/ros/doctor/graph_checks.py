"""The `refexp doctor` checks of the running ROS graph."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy
from rclpy.utilities import get_rmw_implementation_identifier

from ros_refexp.ros.doctor.findings import FAIL, NOTE, OK, Finding

_MIN_LISTEN_TIME_S = 3.0
"""The minimum time for discovery and for collecting `/diagnostics`."""
_STATUS_TIMEOUT_S = 20.0
"""How long to wait for the status of a node that was named or is in the graph."""
_CAMERA_TYPES = {
    f"sensor_msgs/msg/{type_name}" for type_name in ("Image", "CompressedImage", "CameraInfo")
}
"""The message types of the topics that are listed as camera topics."""


def check_graph(node_name: str) -> list[Finding]:
    """Check the camera topics and the node `node_name`, or all `refexp` nodes if it is empty."""
    context = Context()
    rclpy.init(args=[], context=context)
    node, executor = Node("refexp_doctor", context=context), SingleThreadedExecutor(context=context)
    try:
        statuses: dict[str, Any] = {}
        node.create_subscription(
            DiagnosticArray,
            "/diagnostics",
            lambda array: statuses.update({status.name: status for status in array.status}),
            50,
        )
        executor.add_node(node)
        start_time = monotonic()
        while monotonic() - start_time < (
            _STATUS_TIMEOUT_S
            if _get_expected_nodes(node, node_name) - set(statuses)
            else _MIN_LISTEN_TIME_S
        ):
            executor.spin_once(0.1)
        rmw = get_rmw_implementation_identifier()
        return [
            (OK, f"ROS 2 runs on {rmw}, in domain {context.get_domain_id()}"),
            *_check_camera_topics(node),
            *_check_node_statuses(node, statuses, node_name),
        ]
    finally:
        executor.shutdown()
        node.destroy_node()
        context.shutdown()


def _get_expected_nodes(node: Node, node_name: str) -> set[str]:
    graph_nodes = node.get_node_names_and_namespaces()
    return (
        {node_name}
        if node_name
        else {
            f"{namespace.rstrip('/')}/{name}" for name, namespace in graph_nodes if name == "refexp"
        }
    )


def _check_camera_topics(node: Node) -> list[Finding]:
    findings = []
    for topic, _ in node.get_topic_names_and_types():
        for publisher in node.get_publishers_info_by_topic(topic):
            if publisher.topic_type in _CAMERA_TYPES and not topic.endswith("debug_image"):
                is_best_effort = publisher.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT
                reliability = "best effort" if is_best_effort else "reliable"
                findings.append(
                    (OK, f"{topic} is published as {publisher.topic_type}, {reliability}")
                )
    return findings or [(NOTE, "no camera topic: start its driver, in the same ROS_DOMAIN_ID")]


def _check_node_statuses(node: Node, statuses: dict[str, Any], node_name: str) -> Iterator[Finding]:
    refexp_statuses = {
        status_name: status
        for status_name, status in statuses.items()
        if node_name in ("", status_name)
        and any(pair.key == "frames encoded" for pair in status.values)
    }
    if not refexp_statuses:
        remedy = "start it with `ros2 launch ros_refexp refexp.launch.py`"
        yield (FAIL if node_name else NOTE), f"{node_name or 'the node'} is not running: {remedy}"
    for status_name, status in refexp_statuses.items():
        values = {pair.key: pair.value for pair in status.values}
        rates = ", ".join(
            f"{key} {value}" for key, value in values.items() if key.endswith(")") and value
        )
        yield (
            (OK if status.level == DiagnosticStatus.OK else FAIL),
            f"{status_name}: {status.message}",
        )
        yield OK, f"{status_name}: {rates}"
        if values["depth received (Hz)"] == "0.0":
            yield NOTE, f"{status_name} gets no depth, so it gives boxes but no poses"
        speech_topic = values.get("speech topic")
        if speech_topic and not node.count_publishers(speech_topic):
            yield (
                NOTE,
                f"nothing publishes {speech_topic}: start a speech recogniser, or remap speech",
            )
