"""Conversions between core types and ROS messages."""

from copy import copy
from dataclasses import dataclass
from itertools import product

import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from sensor_msgs.msg import PointCloud2, PointField, RegionOfInterest
from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Status
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.estimation import NoPose
from ros_refexp.msg import Object, Target

UNIT_CUBE_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
"""The `[8, 3]` corners of a unit cube that is centered on the origin."""


def to_box(roi: RegionOfInterest) -> Box:
    """Convert a `RegionOfInterest` to a `Box`."""
    return Box(roi.x_offset, roi.y_offset, roi.width, roi.height)


def to_roi(box: Box) -> RegionOfInterest:
    """Convert a `Box` to a `RegionOfInterest`."""
    x, y, width, height = map(int, box)
    return RegionOfInterest(x_offset=x, y_offset=y, width=width, height=height)


def to_pose(solid: Solid) -> Pose:
    """Convert the center and axes of `solid` to a `Pose`."""
    position = Point(**dict(zip("xyz", solid.centre.tolist(), strict=True)))
    orientation = Quaternion(**dict(zip("xyzw", solid.quaternion, strict=True)))
    return Pose(position=position, orientation=orientation)


def to_object(candidate: Candidate, solid: Solid | NoPose | None = None) -> Object:
    """Convert `candidate` to an `Object`, with a pose if `solid` is a `Solid`."""
    message = Object(
        id=int(candidate.object_id),
        label=candidate.label,
        score=float(candidate.score),
        box=to_roi(candidate.box),
    )
    if isinstance(solid, Solid):
        message.has_pose, message.pose = True, to_pose(solid)
        message.size = Vector3(**dict(zip("xyz", solid.size.tolist(), strict=True)))
    return message


def copy_with_status(base: Target, status: Status, message: str) -> Target:
    """Return a copy of `base` with `status` and `message`."""
    target = copy(base)
    target.status, target.message = int(status), message
    return target


def copy_with_answer(base: Target, answer: Answer) -> Target:
    """Return a copy of `base` with the fields of `answer`. `object` is not set."""
    target = copy_with_status(base, answer.status, answer.message)
    target.confidence, target.goal_text = float(answer.confidence), answer.goal_text
    target.candidates = [to_object(candidate) for candidate in answer.candidates]
    return target


def copy_with_object(base: Target, candidate: Candidate, solid: Solid | NoPose) -> Target:
    """Return a copy of `base` with `object` set. The reason of a `NoPose` is added to `message`."""
    target = copy(base)
    target.object = to_object(candidate, solid)
    if isinstance(solid, NoPose):
        sentences = filter(None, [base.message.rstrip("."), f"No pose: {solid.reason}."])
        target.message = ". ".join(sentences)
    return target


def to_point_cloud(header: Header, points: Floats) -> PointCloud2:
    """Convert `[N, 3]` points to an unordered cloud with float32 x, y and z fields."""
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    cloud = PointCloud2(header=header, height=1, width=len(points), fields=fields, is_dense=True)
    cloud.point_step, cloud.row_step = 12, 12 * len(points)
    cloud.data.frombytes(np.asarray(points, "<f4").tobytes())
    return cloud


@dataclass(frozen=True)
class StampedSolid:
    """A solid with its coordinate frame and timestamp."""

    header: Header
    solid: Solid
