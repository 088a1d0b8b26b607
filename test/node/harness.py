"""Test harness: a client and a camera publisher in the namespace of a running node."""

import os
from contextlib import ExitStack, contextmanager
from itertools import count

from diagnostic_msgs.msg import DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from synthetic_scenes import get_stamp_ns

from ros_refexp.msg import ObjectArray
from ros_refexp.ros.testing.camera_publisher import CameraPublisher
from ros_refexp.ros.testing.client import MessageCollector, RefexpClient, wait_until
from ros_refexp.ros.testing.node_process import run_node_process, spin_in_thread

_namespace_counter = count()


def get_diagnostic_values(status):
    return {pair.key: pair.value for pair in status.values}


def is_ok(status):
    return status.level == DiagnosticStatus.OK


class NodeHarness(RefexpClient):
    """A `RefexpClient` that also controls a camera and the node's parameters and lifecycle."""

    def __init__(self, node, **speech_options):
        super().__init__(node, **speech_options)
        self.namespace = node.get_namespace()
        self.objects = MessageCollector(node, ObjectArray, "objects")
        self.camera = self.process = self.log_path = None
        self.collectors = []

    def start_camera(self, get_messages, rate=10, qos=1):
        """Start the camera, or replace `get_messages` of the running one."""
        if self.camera is None:
            self.camera = CameraPublisher(self.node, get_messages, rate, qos)
        self.camera.get_messages = get_messages

    def publish_frame(self, messages, **camera_options):
        """Publish `messages` repeatedly. Return the next `ObjectArray` once topics have matched."""
        self.start_camera(lambda: messages, **camera_options)
        wait_until(lambda: self.camera.is_matched(messages))
        return self.wait_for_frame()

    def wait_for_frame(self):
        """Return the first `ObjectArray` stamped after this call."""
        now_ns = self.camera.clock()
        return self.objects.wait_for_message(lambda frame: get_stamp_ns(frame) > now_ns)

    def stop_camera(self):
        if self.camera:
            self.camera.close()
        self.camera = None

    def wait_for_update(self, predicate=lambda _: True):
        """Return the first target update stamped after this call that satisfies `predicate`."""
        now_ns = self.camera.clock()
        return self.targets.wait_for_message(
            lambda target: target.is_update and get_stamp_ns(target) > now_ns and predicate(target)
        )

    def has_no_target(self):
        """Return whether the node processes two more frames without a target update."""
        self.wait_for_frame()
        start_index = len(self.targets.messages)
        self.wait_for_frame()
        self.wait_for_frame()
        return not any(target.is_update for target in self.targets.messages[start_index:])

    def collect_messages(self, message_type, topic):
        collector = MessageCollector(self.node, message_type, topic)
        self.collectors.append(collector)
        return collector

    def set_parameter(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call_service(
            SetParameters, "refexp/set_parameters", parameters=parameters
        ).results[0]

    def change_state(self, label):
        return self.call_service(
            ChangeState, "refexp/change_state", transition=Transition(label=label)
        ).success

    def get_state(self):
        return self.call_service(GetState, "refexp/get_state").current_state.label

    def wait_for_engines(self):
        """Block until the engines are loaded. The first run downloads and builds them."""
        wait_until(lambda: "engines are loading" not in self.wait_for_status().message, timeout=900)

    def reset(self):
        self.stop_camera()
        while self.collectors:
            self.node.destroy_subscription(self.collectors.pop().subscription)


@contextmanager
def create_harness(**speech_options):
    """Yield a harness in a unique namespace, without starting the node under test."""
    namespace = f"/test_{os.getpid()}_{next(_namespace_counter)}"
    with spin_in_thread(Node("harness", namespace=namespace)) as node:
        harness = NodeHarness(node, **speech_options)
        try:
            yield harness
        finally:
            harness.stop_camera()


@contextmanager
def start_node(log_directory, parameters=None, **speech_options):
    """Start the node in a subprocess, and yield its harness."""
    with ExitStack() as stack:
        harness = stack.enter_context(create_harness(**speech_options))
        harness.log_path = log_directory / "node.log"
        log_file = stack.enter_context(harness.log_path.open("w"))
        harness.process = stack.enter_context(
            run_node_process(harness.namespace, parameters, log_file)
        )
        harness.wait_for_status()
        yield harness
