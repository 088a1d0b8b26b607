"""A publisher that builds messages only while it has subscribers."""

import logging
from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.publisher import PublisherEventCallbacks

_log = logging.getLogger(__name__)


class LazyPublisher:
    """A reliable publisher that takes a message factory instead of a message."""

    def __init__(self, node: Node, message_type: Any, topic: str, depth: int = 10) -> None:
        # The executor would add each default QoS event to its wait set for every incoming message.
        events = PublisherEventCallbacks(use_default_callbacks=False)
        self._publisher = node.create_publisher(message_type, topic, depth, event_callbacks=events)

    @property
    def subscription_count(self) -> int:
        """The number of matched subscriptions."""
        return self._publisher.get_subscription_count()

    def publish(self, build_message: Callable[[], Any]) -> None:
        """Publish the result of `build_message`, unless there is no subscriber."""
        if not self.subscription_count:
            return
        message = build_message()
        try:
            self._publisher.publish(message)
        except RuntimeError as error:  # DDS times out when a subscriber is starved of CPU.
            _log.warning("a message on %s was dropped: %s", self._publisher.topic_name, error)
