"""A subscription whose QoS adapts to its publishers.

A reliable subscriber receives nothing from a best-effort camera, and a best-effort one loses most
large frames that a reliable camera would have retransmitted. No fixed QoS suits both.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import SubscriptionEventCallbacks


class _PausableCallbackGroup(MutuallyExclusiveCallbackGroup):
    """The executor skips the subscriptions of this group while `is_paused` is set."""

    is_paused = False

    def can_execute(self, entity: Any) -> bool:
        return not self.is_paused and super().can_execute(entity)


class AdaptiveSubscription:
    """Call `update_qos` periodically, from the executor's thread.

    Resubscribing drops the messages in transit. With `keep_best_effort`, a best-effort subscription
    is therefore never replaced, as it matches every publisher.
    """

    def __init__(
        self,
        node: Node,
        message_type: Any,
        topic: str,
        callback: Callable[[Any], None],
        depth: int = 1,
        is_latched: bool = False,
        keep_best_effort: bool = False,
    ) -> None:
        self._node, self._message_type, self._callback = node, message_type, callback
        self._history_depth, self._is_latched, self._unresolved_topic = depth, is_latched, topic
        self._keep_best_effort, self._callback_group = keep_best_effort, _PausableCallbackGroup()
        self.is_unqueued = False
        """If set, the history depth is 1 from the next `update_qos` until no publisher is left."""
        self.topic = node.resolve_topic_name(topic)
        self._create_subscription(self._select_qos())

    @property
    def has_publisher(self) -> bool:
        """Whether any publisher of the topic has been discovered."""
        return bool(self._node.count_publishers(self.topic))

    def update_qos(self) -> None:
        """Resubscribe if the QoS that the publishers offer has changed."""
        if self._keep_best_effort and self._qos.reliability == ReliabilityPolicy.BEST_EFFORT:
            return
        if not self.has_publisher:
            self.is_unqueued = False
        elif (qos := self._select_qos()) != self._qos:
            self.close()
            self._create_subscription(qos)

    @contextmanager
    def pause_callbacks(self) -> Iterator[None]:
        """Suspend the callback, while DDS keeps the newest messages. Thread-safe."""
        self._callback_group.is_paused = True
        try:
            yield
        finally:
            self._callback_group.is_paused = False
            if executor := self._node.executor:
                executor.wake()

    def get_timeout_reason(self) -> str:
        """Return the most likely reason that no message arrives, with its remedy."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        type_names = {publisher.topic_type for publisher in publishers}
        expected_type, remap_name = self._message_type.__name__, self._unresolved_topic
        if not type_names:
            return f"nothing publishes {self.topic}: start its driver, or remap {remap_name}"
        if expected_type not in {name.rpartition("/")[2] for name in type_names}:
            return (
                f"{self.topic} is {', '.join(sorted(type_names))}, not {expected_type}: "
                f"remap {remap_name}, or set the parameter for its type"
            )
        return (
            f"nothing arrives on {self.topic}: check that its driver is running and, if it is, "
            f"{self.get_loss_remedy()}"
        )

    def get_loss_remedy(self) -> str:
        """Return the publisher setting to change when DDS loses its messages."""
        if self._qos.reliability == ReliabilityPolicy.BEST_EFFORT:
            setting = "change its QoS from best effort to reliable"
        else:
            setting = "raise its QoS history depth to 10"
        return f"{setting} or give it the DDS profile large_images.xml"

    def close(self) -> None:
        """Destroy the subscription."""
        self._node.destroy_subscription(self._subscription)

    def _create_subscription(self, qos: QoSProfile) -> None:
        self._qos = qos
        self._subscription = self._node.create_subscription(
            self._message_type,
            self._unresolved_topic,
            self._callback,
            qos,
            callback_group=self._callback_group,
            # The defaults warn of mismatches that `update_qos` fixes, and slow down the executor.
            event_callbacks=SubscriptionEventCallbacks(use_default_callbacks=False),
        )

    def _select_qos(self) -> QoSProfile:
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        reliabilities = {publisher.qos_profile.reliability for publisher in publishers}
        durabilities = {publisher.qos_profile.durability for publisher in publishers}
        qos = QoSProfile(depth=1 if self.is_unqueued else self._history_depth)
        if ReliabilityPolicy.BEST_EFFORT in reliabilities:
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        if self._is_latched and durabilities == {DurabilityPolicy.TRANSIENT_LOCAL}:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        return qos
