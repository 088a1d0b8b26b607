"""The `ground_expression` and `describe_object` services, which do not change the target."""

from sensor_msgs.msg import Image

from ros_refexp import msg
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer, Candidate, Description, Status
from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.pose.estimation import NoPose
from ros_refexp.ros.common.conversions import copy_with_answer, copy_with_object, to_box, to_object
from ros_refexp.ros.common.shared_pipeline import SharedPipeline
from ros_refexp.ros.frames.frame_worker import FrameWorker
from ros_refexp.ros.frames.snapshot import FrameSnapshot
from ros_refexp.ros.images import to_rgb
from ros_refexp.srv import DescribeObject, GroundExpression


class RequestImageSnapshot:
    """The counterpart of `FrameSnapshot` for an image in a request. It has no ids and no depth."""

    depth_m = None

    def __init__(self, image: Image, scene: Scene) -> None:
        self.header, self.scene = image.header, scene

    def identify_candidates(self, answer: Answer) -> Answer:
        """Return `answer` unchanged, as its objects are not tracked."""
        return answer

    def estimate_pose(self, candidate: Candidate) -> NoPose:
        """Return `NoPose`, as there is no depth."""
        return NoPose("a supplied image has no depth")


class QueryHandler:
    """Each method returns the response, or raises to reject its job."""

    def __init__(self, shared_pipeline: SharedPipeline, frame_worker: FrameWorker) -> None:
        self._shared_pipeline, self._frame_worker = shared_pipeline, frame_worker

    def handle_ground_expression(
        self, request: GroundExpression.Request, arrival_time: float
    ) -> GroundExpression.Response:
        """Ground `request.text` in `request.image`, or in the camera's frame if that is empty."""
        with self._shared_pipeline.acquire_for_request() as pipeline:
            command = pipeline.parse(request.text)
        snapshot = self._get_snapshot(request.image, arrival_time)
        with self._shared_pipeline.acquire_for_request() as pipeline:
            answer = pipeline.ground(snapshot.scene, command, snapshot.depth_m)
        answer = snapshot.identify_candidates(answer)
        target = copy_with_answer(msg.Target(header=snapshot.header, text=request.text), answer)
        if answer.status is Status.FOUND:
            best_candidate = answer.candidates[0]
            target = copy_with_object(
                target, best_candidate, snapshot.estimate_pose(best_candidate)
            )
        return GroundExpression.Response(target=target)

    def handle_describe_object(
        self, request: DescribeObject.Request, arrival_time: float
    ) -> DescribeObject.Response:
        """Describe the object with `request.object_id`, the one in `request.box`, or all."""
        box = to_box(request.box) if any(to_box(request.box)) else None
        if request.object_id and (box or _has_image_data(request.image)):
            raise InputError("object_id refers to the live camera: leave box and image empty")
        snapshot = self._get_snapshot(request.image, arrival_time)
        if request.object_id and isinstance(snapshot, FrameSnapshot):
            selected = snapshot.tracked.get_candidate(request.object_id)
            if selected is None:
                message = f"no object with id {request.object_id} is in view: use one from objects"
                return DescribeObject.Response(status=int(Status.NOT_FOUND), message=message)
            box = selected.box
        with self._shared_pipeline.acquire_for_request() as pipeline:
            descriptions = pipeline.describe(snapshot.scene, box, snapshot.depth_m)
        return DescribeObject.Response(
            status=int(Status.FOUND if descriptions else Status.NOT_FOUND),
            message="" if descriptions else "there is no object in view",
            descriptions=[_to_description(description, snapshot) for description in descriptions],
        )

    def _get_snapshot(
        self, image: Image, arrival_time: float
    ) -> FrameSnapshot | RequestImageSnapshot:
        if not _has_image_data(image):
            return self._frame_worker.wait_for_snapshot(arrival_time)
        pixels = to_rgb(image)
        with self._shared_pipeline.acquire_for_encoding() as pipeline:
            return RequestImageSnapshot(image, pipeline.see(pixels))


def _has_image_data(image: Image) -> bool:
    return bool(image.width or image.height or len(image.data))


def _to_description(
    description: Description, snapshot: FrameSnapshot | RequestImageSnapshot
) -> msg.Description:
    object_id, tracked_candidate = 0, None
    if isinstance(snapshot, FrameSnapshot):
        object_id = snapshot.tracked.get_object_id(description.box)
        tracked_candidate = snapshot.tracked.get_candidate(object_id)
    score = tracked_candidate.score if tracked_candidate else description.confidence
    candidate = Candidate(description.box, description.label, score, object_id=object_id)
    return msg.Description(
        object=to_object(
            candidate, snapshot.estimate_pose(tracked_candidate) if tracked_candidate else None
        ),
        expression=description.expression,
        unambiguous=bool(description.unambiguous),
        confidence=float(description.confidence),
    )
