"""One camera frame with its tracked objects, depth and poses."""

from dataclasses import dataclass

from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer, Candidate
from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.cache import PoseCache
from ros_refexp.core.pose.camera_validation import validate_object_distance
from ros_refexp.core.pose.depth_image import DepthImage
from ros_refexp.core.pose.estimation import NoPose
from ros_refexp.core.streams.synchronization import Frame
from ros_refexp.core.tracking.tracker import TrackedFrame
from ros_refexp.ros.frames.camera_input import CameraInput


@dataclass(eq=False)
class FrameSnapshot:
    """The snapshots of an unchanged scene share `scene`. Depth is decoded on first use."""

    frame: Frame
    tracked: TrackedFrame
    pose_cache: PoseCache
    camera_input: CameraInput
    _depth: DepthImage | None = None

    @property
    def header(self) -> Header:
        """The header of every output: the color image's stamp, and the optical frame."""
        return self.camera_input.reader.get_header(self.frame)

    @property
    def scene(self) -> Scene:
        """The encoded image."""
        return self.tracked.scene

    @property
    def depth(self) -> DepthImage | NoPose:
        """The validated depth image, or the reason that there is none."""
        try:
            self._depth = self._depth or self.camera_input.read_depth(self.frame, self.scene.image)
        except InputError as error:
            return NoPose(str(error))
        return self._depth

    @property
    def depth_m(self) -> Floats | None:
        """The depth array in meters, as the pipeline takes it, or None."""
        depth = self.depth
        return depth.depth if isinstance(depth, DepthImage) else None

    def identify_candidates(self, answer: Answer) -> Answer:
        """Return `answer` with each candidate's `object_id` in this frame."""
        return self.tracked.identify_candidates(answer)

    def estimate_pose(self, candidate: Candidate, allow_jitter: bool = False) -> Solid | NoPose:
        """Return the oriented box of `candidate`, or the reason that it has none."""
        if candidate.is_person:
            return NoPose("a person is never offered as a grasp")
        depth = self.depth
        if isinstance(depth, NoPose):
            return depth
        solid = self.pose_cache.estimate_pose(depth, candidate.box, allow_jitter)
        try:
            if isinstance(solid, Solid):
                validate_object_distance(solid.points, self.camera_input.reader.depth_range)
        except InputError as error:
            return NoPose(str(error))
        return solid
