"""The resources of each lifecycle state. No transition waits for a frame or a request."""

import logging
from contextlib import ExitStack, closing
from threading import Condition
from time import monotonic
from typing import NamedTuple

from rclpy.node import Node

from ros_refexp.msg import Target
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.limits import REQUEST_TIMEOUT_S, NoImageError
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.shared_pipeline import SharedPipeline
from ros_refexp.ros.frames.camera_input import CameraInput
from ros_refexp.ros.frames.camera_reader import CameraReader
from ros_refexp.ros.frames.frame_worker import FrameWorker
from ros_refexp.ros.frames.target_manager import TargetManager
from ros_refexp.ros.outputs.publishers import OutputPublishers
from ros_refexp.ros.outputs.transforms import TransformClient
from ros_refexp.ros.requests.query_handler import QueryHandler
from ros_refexp.ros.requests.target_handler import TargetHandler

STARTING_REASON = "the engines are loading; the first start builds them, which takes minutes"
"""`unavailable_reason` until `autostart` has activated the node."""
UNCONFIGURED_REASON = "the node is not configured: configure and activate it, or set autostart"
"""`unavailable_reason` in the unconfigured state."""
INACTIVE_REASON = "the node is inactive: activate it"
"""`unavailable_reason` in the inactive state."""

_log = logging.getLogger(__name__)


class Components(NamedTuple):
    """The objects that exist from configure to cleanup."""

    shared_pipeline: SharedPipeline
    camera_input: CameraInput
    target_manager: TargetManager
    frame_worker: FrameWorker
    target_handler: TargetHandler
    query_handler: QueryHandler


class LifecycleResources:
    """Creates and frees the node's components."""

    def __init__(
        self,
        node: Node,
        parameters: ParameterManager,
        outputs: OutputPublishers,
        diagnostics: Diagnostics,
    ) -> None:
        self._node, self._parameters = node, parameters
        self._outputs, self._diagnostics = outputs, diagnostics
        self._exit_stack = ExitStack()
        self._state_changed = Condition()
        self._stopped_frame_worker: FrameWorker | None = None
        self.components: Components | None = None
        self.unavailable_reason = (
            STARTING_REASON if parameters.current.autostart else UNCONFIGURED_REASON
        )
        """Why requests cannot be served. Empty while the node is active."""

    def configure(self) -> None:
        """Load the engines and subscribe to the camera. On an error, free both and raise."""
        self._parameters.validate()
        self.wait_for_frame_thread()  # Two sets of engines may not fit in memory.
        node, parameters = self._node, self._parameters
        outputs, diagnostics = self._outputs, self._diagnostics
        values, transform_client = parameters.current, None
        with ExitStack() as stack:
            if values.target_frame or values.gravity_frame:
                transform_client = TransformClient(node, values.target_frame)
                stack.callback(transform_client.close)
            shared_pipeline = stack.enter_context(closing(SharedPipeline(values.options)))
            reader = CameraReader(parameters, diagnostics, transform_client)
            camera_input = stack.enter_context(
                closing(CameraInput(node, parameters, diagnostics, reader))
            )
            target_manager = TargetManager(outputs, camera_input, transform_client)
            frame_worker = FrameWorker(
                camera_input, shared_pipeline, target_manager, outputs, parameters, diagnostics
            )
            stack.callback(frame_worker.close)
            target_handler = TargetHandler(
                shared_pipeline, frame_worker, target_manager, outputs, parameters
            )
            self._exit_stack = stack.pop_all()
        query_handler = QueryHandler(shared_pipeline, frame_worker)
        self.components = Components(
            shared_pipeline,
            camera_input,
            target_manager,
            frame_worker,
            target_handler,
            query_handler,
        )
        parameters.is_configured = True
        if self.unavailable_reason != STARTING_REASON:
            self.set_unavailable_reason(INACTIVE_REASON)

    def activate(self) -> None:
        """Start processing frames and serving requests."""
        assert self.components, "the lifecycle allows activation only after configuration"
        self.components.frame_worker.resume()
        self.set_unavailable_reason("")
        _log.info("active, and watching %s", self.components.camera_input.image_subscription.topic)

    def deactivate(self) -> None:
        """Stop processing frames and clear the target. The caller rejects pending jobs first."""
        if self.components:
            self.components.frame_worker.pause()
            self.clear_target()

    def clean_up(self) -> None:
        """Free the engines, and unsubscribe from the camera."""
        self.deactivate()
        if self.components:
            self._stopped_frame_worker = self.components.frame_worker
        self.components, self._parameters.is_configured = None, False
        self._exit_stack.close()

    def wait_for_frame_thread(self) -> None:
        """Block until the frame thread of the last configuration has ended."""
        if self._stopped_frame_worker:
            self._stopped_frame_worker.join()
            self._stopped_frame_worker = None

    def clear_target(self, answer: Target | None = None) -> None:
        """Clear the target and any open question, and publish `answer`. Thread-safe."""
        if components := self.components:
            components.target_handler.dialogue.cancel_question()
            components.target_manager.clear_target(answer)
        elif answer is not None:
            self._outputs.target.publish(lambda: answer)

    def set_unavailable_reason(self, reason: str) -> None:
        """Reject new requests with `reason`, or serve them if it is empty."""
        with self._state_changed:
            self.unavailable_reason = reason
            self._state_changed.notify_all()

    def wait_until_active(self, arrival_time: float) -> Components:
        """Return the components, blocking while the node starts, or raise `NoImageError`."""
        with self._state_changed:
            timeout = arrival_time + REQUEST_TIMEOUT_S - monotonic()
            self._state_changed.wait_for(
                lambda: self.unavailable_reason != STARTING_REASON, timeout
            )
            if self.unavailable_reason or self.components is None:
                raise NoImageError(self.unavailable_reason or UNCONFIGURED_REASON)
            if timeout < 0:
                raise NoImageError(
                    f"the request waited over {REQUEST_TIMEOUT_S:.0f} s: lower the request rate"
                )
            return self.components
