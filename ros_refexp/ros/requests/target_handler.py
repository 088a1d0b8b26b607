"""Handle utterances and `select_target` requests, which set or clear the target."""

from dataclasses import replace
from time import monotonic

from std_msgs.msg import String

from ros_refexp.core.command import Command, Intent
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer, Status
from ros_refexp.core.dialogue.manager import Dialogue, DialogueCallbacks, Turn, has_noun
from ros_refexp.msg import Target
from ros_refexp.pipeline import NON_REQUEST_MESSAGES
from ros_refexp.ros.common.conversions import copy_with_answer, copy_with_status
from ros_refexp.ros.common.job import Job, JobCancelledError
from ros_refexp.ros.common.limits import NoImageError
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.common.shared_pipeline import SharedPipeline
from ros_refexp.ros.frames.frame_worker import FrameWorker
from ros_refexp.ros.frames.snapshot import FrameSnapshot
from ros_refexp.ros.frames.target_manager import LOST_MESSAGE, TargetManager
from ros_refexp.ros.outputs.publishers import OutputPublishers

CLEARED_MESSAGE = "The target is cleared."
"""The `message` of the answer to "stop", and to `select_target` with id 0."""
_CANDIDATES_LOST_MESSAGE = "I can no longer see them."
"""The spoken reply when no candidate of the open question is visible."""


class TargetHandler:
    """Each `handle_` method publishes one answer on `target`, or raises to reject its job."""

    def __init__(
        self,
        shared_pipeline: SharedPipeline,
        frame_worker: FrameWorker,
        target_manager: TargetManager,
        outputs: OutputPublishers,
        parameters: ParameterManager,
    ) -> None:
        self._parameters, values = parameters, parameters.current
        self._shared_pipeline = shared_pipeline
        self._frame_worker = frame_worker
        self._outputs = outputs
        self._target_manager = target_manager
        self.dialogue = Dialogue(self._parse_command, values.question_timeout, values.facing)
        self._question_snapshot: FrameSnapshot | None = None
        """The snapshot that the open question refers to."""

    def handle_utterance(self, job: Job, request: Target) -> None:
        """Handle `request.text` as a reply to the open question, or else as a command."""
        if self.dialogue.is_echo(request.text, job.arrival_time):
            raise InputError("the utterance is an echo of the robot's own reply")
        with self._shared_pipeline.acquire_for_request() as pipeline:
            command = pipeline.parse(request.text)
        try:
            if not self._handle_reply(job, request, command):
                self._handle_command(job, request, command)
        except JobCancelledError:
            self.dialogue.cancel_question()  # The job may have opened a question after the "stop".
            raise

    def handle_selection(self, job: Job, request: Target, object_id: int) -> str:
        """Make the object with `object_id` the target, and return the answer's message."""
        snapshot = self._frame_worker.wait_for_snapshot(job.arrival_time)
        selected = snapshot.tracked.get_candidate(object_id)
        if selected is None:
            raise InputError(f"no object with id {object_id} is in view: use an id from objects")
        self.dialogue.cancel_question()
        answer = Answer(Status.FOUND, f"The {selected.label} is selected.", 1.0, (selected,))
        target = copy_with_answer(request, answer)
        published = self._target_manager.set_target(
            job, target, selected, snapshot.tracked, snapshot
        )
        return str(published.message)

    def _parse_command(self, text: str) -> Command:
        return self._shared_pipeline.pipeline.parse(text)  # An engine fault replaces the pipeline.

    def _handle_reply(self, job: Job, request: Target, command: Command) -> bool:
        """Resolve the open question. Return False if `request` is not a reply to one."""
        source = self._question_snapshot
        open_answer = self.dialogue.get_open_answer(job.arrival_time)
        if source is None or open_answer is None:
            return False
        candidates = source.scene.to_upright.inverse.rotate_answer(open_answer).candidates
        snapshot = self._wait_for_snapshot(job)
        is_stale = not any(
            self._target_manager.is_visible(candidate, source.tracked) for candidate in candidates
        )
        if is_stale and has_noun(command):
            return False
        with self._shared_pipeline.acquire_for_request():
            turn = self.dialogue.resolve_reply(request.text, job.arrival_time)
        if turn is None:
            return False
        if is_stale and turn.answer.status is Status.AMBIGUOUS:
            self.dialogue.cancel_question()
            reply = self.dialogue.record_reply(_CANDIDATES_LOST_MESSAGE, monotonic())
            turn = Turn(Answer(Status.NOT_FOUND, reply), reply)
        self._publish_turn(job, request, turn, source, snapshot)
        return True

    def _handle_command(self, job: Job, request: Target, command: Command) -> None:
        if command.intent is Intent.FIND:
            self._find_target(job, request, command)
        elif command.intent is Intent.STOP or self._is_target_forbidden(command):
            self.dialogue.cancel_question()
            answer = copy_with_status(request, Status.NOT_FOUND, CLEARED_MESSAGE)
            self._target_manager.clear_target(answer, job)
        else:
            raise InputError(NON_REQUEST_MESSAGES[command.intent])

    def _find_target(self, job: Job, request: Target, command: Command) -> None:
        snapshot = self._wait_for_snapshot(job)
        # The dialogue compares box positions, so it works in upright pixels.
        scene = snapshot.scene.upright
        depth = snapshot.depth_m
        shared_pipeline = self._shared_pipeline
        depth = None if depth is None else snapshot.scene.to_upright.rotate_image(depth)
        callbacks = DialogueCallbacks(
            lambda text, boxes: shared_pipeline.pipeline.ground(scene, text, depth, among=boxes),
            lambda box: shared_pipeline.pipeline.describe(scene, box, depth)[0],
        )
        with shared_pipeline.acquire_for_request() as pipeline:
            answer = pipeline.ground(scene, command, depth)
            turn = self.dialogue.respond_to_request(command, answer, callbacks, monotonic())
        self._question_snapshot = snapshot if turn.answer.status is Status.AMBIGUOUS else None
        self._publish_turn(job, request, turn, snapshot, snapshot)

    def _wait_for_snapshot(self, job: Job) -> FrameSnapshot:
        """Return a snapshot for `job`, or publish a spoken reply and raise `NoImageError`."""
        try:
            return self._frame_worker.wait_for_snapshot(job.arrival_time)
        except NoImageError:
            self._publish_reply(
                self.dialogue.record_reply("I can't see anything right now.", monotonic())
            )
            raise

    def _publish_turn(
        self, job: Job, request: Target, turn: Turn, source: FrameSnapshot, snapshot: FrameSnapshot
    ) -> None:
        """Publish an answer about the objects of `source`, as they are in `snapshot` or later."""
        answer = source.scene.to_upright.inverse.rotate_answer(turn.answer)
        reply, target_manager = turn.reply, self._target_manager
        if answer.status is Status.BAD_REQUEST:
            raise InputError(answer.message)
        answer = source.identify_candidates(answer)
        target = copy_with_answer(request, answer)
        target.header = source.header
        if answer.status is Status.FOUND:
            if monotonic() - snapshot.frame.arrival_time > self._parameters.current.max_frame_age:
                snapshot = self._wait_for_snapshot(job)  # Expired during grounding.
            published = target_manager.set_target(
                job, target, answer.candidates[0], source.tracked, snapshot
            )
            if published.status == Status.LOST:
                reply = self.dialogue.record_reply(LOST_MESSAGE, monotonic())
        else:
            target_manager.clear_target(target, job)
        self._publish_reply(reply)

    def _is_target_forbidden(self, command: Command) -> bool:
        """Return whether `command` forbids the current target, as in "don't touch the knife"."""
        snapshot, target_id = self._target_manager.snapshot, self._target_manager.target_id
        if not (command.intent is Intent.FORBID and command.words and target_id and snapshot):
            return False
        with self._shared_pipeline.acquire_for_request() as pipeline:
            answer = pipeline.ground(snapshot.scene, replace(command, intent=Intent.FIND))
        answer = snapshot.identify_candidates(answer)
        candidates_by_status = {
            Status.FOUND: answer.candidates[:1],
            Status.AMBIGUOUS: answer.candidates,
        }
        return any(
            candidate.object_id == target_id
            for candidate in candidates_by_status.get(answer.status, ())
        )

    def _publish_reply(self, reply: str) -> None:
        if reply:
            self._outputs.reply.publish(lambda: String(data=reply))
