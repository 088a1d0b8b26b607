"""A blocking client for the node's topics and services."""

from collections.abc import Callable
from threading import Condition, Event
from time import monotonic, sleep
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node
from std_msgs.msg import String

from ros_refexp.msg import Target
from ros_refexp.srv import DescribeObject, GroundExpression, SelectTarget

TIMEOUT_S = 60.0
"""The default timeout of every wait."""


def wait_until(condition: Callable[[], object], timeout: float = TIMEOUT_S) -> None:
    """Poll until `condition` returns a true value, or raise `TimeoutError` after `timeout`."""
    deadline = monotonic() + timeout
    while not condition():
        if monotonic() > deadline:
            raise TimeoutError(f"the condition is still false after the timeout of {timeout:g} s")
        sleep(0.02)


class MessageCollector:
    """Stores every message that arrives on a topic."""

    def __init__(self, node: Node, message_type: Any, topic: str) -> None:
        self.messages: list[Any] = []
        self._condition = Condition()
        self.subscription = node.create_subscription(message_type, topic, self._on_message, 1000)

    def wait_for_message(
        self,
        predicate: Callable[[Any], object] = lambda _: True,
        start_index: int | None = None,
        timeout: float = TIMEOUT_S,
    ) -> Any:
        """Return the first message from `start_index` on that satisfies `predicate`.

        By default, only messages that arrive after the call are considered.
        """
        with self._condition:
            first_index = len(self.messages) if start_index is None else start_index
            message = self._condition.wait_for(
                lambda: next(filter(predicate, self.messages[first_index:]), None), timeout
            )
        if message is None:
            last_message = str(self.messages[-1:])[:1500]
            raise TimeoutError(
                f"no message on {self.subscription.topic_name} matched the predicate within "
                f"{timeout:g} s; the last was {last_message}"
            )
        return message

    def _on_message(self, message: Any) -> None:
        with self._condition:
            self.messages.append(message)
            self._condition.notify_all()


class RefexpClient:
    """A client of the `refexp` node in the namespace of `node`, which another thread must spin."""

    def __init__(self, node: Node, speech_type: Any = String, speech_field: str = "data") -> None:
        self.node = node
        self.targets = MessageCollector(node, Target, "target")
        self.replies = MessageCollector(node, String, "reply")
        self.diagnostics = MessageCollector(node, DiagnosticArray, "/diagnostics")
        self._speech_publisher = node.create_publisher(speech_type, "speech", 1000)
        self._speech_type, self._speech_field = speech_type, speech_field
        self._service_clients: dict[str, Any] = {}

    def wait_for_status(self, predicate: Callable[[Any], object] = lambda _: True) -> Any:
        """Return the node's next diagnostic status that satisfies `predicate`."""
        name = self.node.resolve_topic_name("refexp")
        array = self.diagnostics.wait_for_message(
            lambda array: array.status[0].name == name and predicate(array.status[0])
        )
        return array.status[0]

    def publish_utterance(self, text: str) -> None:
        """Publish `text` on `speech`, once that topic has a subscriber."""
        wait_until(self._speech_publisher.get_subscription_count)
        self._speech_publisher.publish(self._speech_type(**{self._speech_field: text}))

    def request_answer(self, text: str) -> Target:
        """Publish `text` on `speech`, and return its answer from `target`."""
        start_index = len(self.targets.messages)
        self.publish_utterance(text)
        return self.targets.wait_for_message(
            lambda target: target.text == text and not target.is_update, start_index
        )

    def ground_expression(self, text: str, **fields: Any) -> Target:
        """Call `ground_expression`."""
        return self.call_service(GroundExpression, "ground_expression", text=text, **fields).target

    def describe_object(self, **fields: Any) -> DescribeObject.Response:
        """Call `describe_object`."""
        return self.call_service(DescribeObject, "describe_object", **fields)

    def select_target(self, object_id: int) -> SelectTarget.Response:
        """Call `select_target`."""
        return self.call_service(SelectTarget, "select_target", object_id=object_id)

    def call_service(self, service_type: Any, name: str, **fields: Any) -> Any:
        """Call the service `name` with the request `fields`, and return its response."""
        if name not in self._service_clients:
            self._service_clients[name] = self.node.create_client(service_type, name)
        wait_until(self._service_clients[name].service_is_ready)
        done_event = Event()
        future = self._service_clients[name].call_async(service_type.Request(**fields))
        future.add_done_callback(lambda _: done_event.set())
        if not done_event.wait(TIMEOUT_S):
            raise TimeoutError(f"service {name} did not respond within {TIMEOUT_S:g} s")
        return future.result()
