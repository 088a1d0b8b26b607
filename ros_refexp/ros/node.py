"""The lifecycle node: state transitions, QoS updates and `/diagnostics`."""

import gc
import logging
from contextlib import suppress
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleNode, LifecycleState, TransitionCallbackReturn

from ros_refexp.core.common.errors import InputError, RefexpError
from ros_refexp.ros.common import allocator
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.publisher import LazyPublisher
from ros_refexp.ros.lifecycle import INACTIVE_REASON, UNCONFIGURED_REASON, LifecycleResources
from ros_refexp.ros.outputs.publishers import OutputPublishers
from ros_refexp.ros.request_server import RequestServer

_QOS_UPDATE_PERIOD_S = 0.25
"""The interval at which each subscription's QoS is compared with its publishers'."""
_DIAGNOSTICS_PERIOD_S = 1.0
"""The interval between two messages on `/diagnostics`."""

_log = logging.getLogger(__name__)


class RefexpNode(LifecycleNode):
    """Spin it with a single-threaded executor, and call `start` from another thread."""

    def __init__(self, **options: Any) -> None:
        super().__init__("refexp", **options)
        self._parameter_manager = ParameterManager(self)
        self._diagnostics, outputs = Diagnostics(), OutputPublishers(self)
        self.resources = LifecycleResources(
            self, self._parameter_manager, outputs, self._diagnostics
        )
        self._server = RequestServer(
            self, self._parameter_manager, self.resources, outputs, self._diagnostics
        )
        self._configure_error = ""
        with suppress(InputError):  # `on_configure` reports the error.
            self._server.subscribe_to_speech()
        publisher = LazyPublisher(self, DiagnosticArray, "/diagnostics")
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # Simulated time may be paused.
        self.create_timer(_QOS_UPDATE_PERIOD_S, self._update_subscription_qos, clock=steady_clock)
        self.create_timer(
            _DIAGNOSTICS_PERIOD_S,
            lambda: publisher.publish(self._build_diagnostics),
            clock=steady_clock,
        )

    def start(self) -> None:
        """Configure and activate, if `autostart` is set."""
        if (
            self._parameter_manager.current.autostart
            and self.trigger_configure() == TransitionCallbackReturn.SUCCESS
        ):
            self.trigger_activate()

    def close(self) -> None:
        """Reject the pending requests, free all resources and join both workers."""
        self._server.reject_requests("the node is shutting down")
        self.resources.clean_up()
        self._server.worker.close()
        self.resources.wait_for_frame_thread()

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Load the engines. On failure the node keeps running, and responds with the cause."""
        try:
            self._server.subscribe_to_speech()
            self.resources.configure()
        except Exception as error:
            is_expected = isinstance(error, RefexpError)
            self._configure_error = (
                f"the node failed to configure: {error if is_expected else repr(error)}"
            )
            _log.error(self._configure_error, exc_info=not is_expected)
            self.resources.set_unavailable_reason(self._configure_error)
            return TransitionCallbackReturn.FAILURE
        self._configure_error = ""
        allocator.trim_heap()
        allocator.configure_allocator()
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Start processing frames and serving requests."""
        self.resources.activate()
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Stop processing frames and reject requests. The engines stay loaded."""
        self._server.reject_requests(INACTIVE_REASON)
        self.resources.deactivate()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        """Reject requests, and free the engines."""
        self._server.reject_requests(UNCONFIGURED_REASON)
        self.resources.clean_up()
        gc.collect()
        allocator.trim_heap()
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_error = on_cleanup

    def _update_subscription_qos(self) -> None:
        components = self.resources.components
        speech_subscription = self._server.speech_subscription
        for subscription in [
            *(components.camera_input.subscriptions if components else ()),
            *filter(None, [speech_subscription]),
        ]:
            subscription.update_qos()

    def _build_diagnostics(self) -> DiagnosticArray:
        error, warning = self._configure_error, self.resources.unavailable_reason
        extra_values = {"requests waiting": str(self._server.worker.queued_count)}
        if self._server.speech_subscription:
            extra_values["speech topic"] = self._server.speech_subscription.topic
        if self.resources.components:
            shared_pipeline, camera_input, target_manager, *_ = self.resources.components
            error = shared_pipeline.fault
            warning = warning or (
                camera_input.image_subscription.get_timeout_reason()
                if camera_input.is_timed_out
                else ""
            )
            extra_values |= {
                "back end": shared_pipeline.pipeline.backend,
                "target id": str(target_manager.target_id),
            }
        message = DiagnosticArray()
        message.header.stamp = self.get_clock().now().to_msg()
        message.status = [
            self._diagnostics.build_status(
                self.get_fully_qualified_name(), error, warning, extra_values
            )
        ]
        return message
