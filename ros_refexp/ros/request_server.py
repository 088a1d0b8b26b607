"""The `speech` subscription and the three services. Each request but "stop" becomes a `Job`."""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from itertools import count
from time import monotonic
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.task import Future

from ros_refexp.core.command import Intent
from ros_refexp.core.common.errors import InputError, RefexpError
from ros_refexp.core.common.results import Status
from ros_refexp.core.language.parser import Parser, validate_text
from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import copy_with_status
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.job import Job
from ros_refexp.ros.common.limits import QUEUE_DEPTH
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.subscription import AdaptiveSubscription
from ros_refexp.ros.lifecycle import Components, LifecycleResources
from ros_refexp.ros.outputs.publishers import OutputPublishers
from ros_refexp.ros.requests.request_worker import RequestWorker
from ros_refexp.ros.requests.speech_reader import resolve_speech_type
from ros_refexp.ros.requests.target_handler import CLEARED_MESSAGE
from ros_refexp.srv import DescribeObject, GroundExpression, SelectTarget

_HISTORY_DEPTH = 8 * QUEUE_DEPTH
"""The QoS history depth. It exceeds `QUEUE_DEPTH` because DDS drops overflow without an error."""
_CANCELLED_MESSAGE = "The request is cancelled, as the target was cleared before it was answered."
"""The response to each request that a "stop" cancels."""


class RequestServer:
    """Responds in every lifecycle state. Services are coroutines, so none blocks the executor."""

    def __init__(
        self,
        node: Node,
        parameters: ParameterManager,
        resources: LifecycleResources,
        outputs: OutputPublishers,
        diagnostics: Diagnostics,
    ) -> None:
        self._node, self._parameters = node, parameters
        self._resources, self._outputs = resources, outputs
        self._request_ids = count(1)
        self._load_parser = lru_cache(maxsize=1)(Parser)
        """Loads a separate parser, so that "stop" is recognized while the engines load."""
        self.worker = RequestWorker(diagnostics)
        self.speech_subscription: AdaptiveSubscription | None = None
        qos, callback_group = QoSProfile(depth=_HISTORY_DEPTH), ReentrantCallbackGroup()
        services: list[tuple[Any, str, Any]] = [
            (GroundExpression, "ground_expression", self._on_ground_expression),
            (DescribeObject, "describe_object", self._on_describe_object),
            (SelectTarget, "select_target", self._on_select_target),
        ]
        for service_type, name, callback in services:
            node.create_service(
                service_type, name, callback, qos_profile=qos, callback_group=callback_group
            )

    def subscribe_to_speech(self) -> None:
        """Subscribe once. Raise `InputError` if `speech_type` or `speech_field` is invalid."""
        if self.speech_subscription is None:
            values = self._parameters.current
            message_type, get_text = resolve_speech_type(values.speech_type, values.speech_field)
            self.speech_subscription = AdaptiveSubscription(
                self._node,
                message_type,
                "speech",
                lambda message: self._on_utterance(get_text(message)),
                _HISTORY_DEPTH,
                keep_best_effort=True,
            )

    def reject_requests(self, reason: str) -> None:
        """Reject all pending and future requests with NO_IMAGE and `reason`."""
        self._resources.set_unavailable_reason(reason)
        for job in self.worker.take_pending_jobs():
            job.reject(Status.NO_IMAGE, reason)

    def _on_utterance(self, text: str) -> None:
        request = Target(request_id=next(self._request_ids), text=text)
        if self._is_stop_command(text):
            self._handle_stop(request, include_queries=True)
            return

        def send_rejection(status: Status, reason: str) -> None:
            answer = copy_with_status(request, status, reason)
            if status is Status.NO_IMAGE:  # The utterance may have asked for another target.
                self._resources.clear_target(answer)
            else:
                self._outputs.target.publish(lambda: answer)

        self._submit_job(
            lambda components, job: components.target_handler.handle_utterance(job, request),
            send_rejection,
            text,
            changes_target=True,
        )

    def _is_stop_command(self, text: str) -> bool:
        """Return whether `text` means "stop", and is neither an echo nor a reply to a question."""
        with suppress(RefexpError):  # The job reports bad text, and `configure` a bad tagger.
            parser = self._load_parser(self._parameters.current.options.tagger)
            if parser.parse(text).intent is Intent.STOP:
                components, now = self._resources.components, monotonic()
                dialogue = components.target_handler.dialogue if components else None
                return not (
                    dialogue and (dialogue.is_echo(text, now) or dialogue.is_refusal(text, now))
                )
        return False

    def _handle_stop(self, request: Target, include_queries: bool) -> None:
        """Clear the target and reject the pending requests on this thread, without blocking."""
        jobs = self.worker.take_pending_jobs(include_queries)
        # The running job is rejected before the target is cleared, so it cannot set a new one.
        for index, job in enumerate(jobs):
            status = Status.NOT_FOUND if job.changes_target else Status.BAD_REQUEST
            job.reject(status, _CANCELLED_MESSAGE)
            if index == 0:
                self._resources.clear_target()
        self._resources.clear_target(copy_with_status(request, Status.NOT_FOUND, CLEARED_MESSAGE))

    async def _on_ground_expression(self, request: Any, _: Any) -> Any:
        return await self._run_service_job(
            lambda components, job: components.query_handler.handle_ground_expression(
                request, job.arrival_time
            ),
            lambda status, reason: GroundExpression.Response(
                target=copy_with_status(Target(text=request.text), status, reason)
            ),
            request.text,
        )

    async def _on_describe_object(self, request: Any, _: Any) -> Any:
        return await self._run_service_job(
            lambda components, job: components.query_handler.handle_describe_object(
                request, job.arrival_time
            ),
            lambda status, reason: DescribeObject.Response(status=int(status), message=reason),
        )

    async def _on_select_target(self, request: Any, _: Any) -> Any:
        target = Target(request_id=next(self._request_ids))
        if request.object_id == 0:
            self._handle_stop(target, include_queries=False)
            return SelectTarget.Response(success=True, message=CLEARED_MESSAGE)
        return await self._run_service_job(
            lambda components, job: SelectTarget.Response(
                success=True,
                message=components.target_handler.handle_selection(job, target, request.object_id),
            ),
            lambda _, reason: SelectTarget.Response(success=False, message=reason),
            changes_target=True,
        )

    async def _run_service_job(
        self,
        build_response: Callable[[Components, Job], Any],
        build_rejection: Callable[[Status, str], Any],
        text: str | None = None,
        changes_target: bool = False,
    ) -> Any:
        future: Future[Any] = Future()

        def send_response(response: Any) -> None:
            future.set_result(response)
            if executor := self._node.executor:
                executor.wake()

        def execute(components: Components, job: Job) -> None:
            response = build_response(components, job)
            if not changes_target:  # Otherwise the change of target has claimed the job.
                job.claim()
            send_response(response)

        self._submit_job(
            execute,
            lambda status, reason: send_response(build_rejection(status, reason)),
            text,
            changes_target,
        )
        return await future

    def _submit_job(
        self,
        execute: Callable[[Components, Job], None],
        send_rejection: Callable[[Status, str], None],
        text: str | None,
        changes_target: bool,
    ) -> None:
        def execute_when_active(job: Job) -> None:
            components = self._resources.wait_until_active(job.arrival_time)
            execute(components, job)
            components.frame_worker.snapshot_selector.record_response()

        try:
            if text is not None:
                validate_text(text)
        except InputError as error:
            send_rejection(Status.BAD_REQUEST, str(error))
        else:
            self.worker.submit(Job(execute_when_active, send_rejection, changes_target))
