"""Camera roll: rotate images and boxes upright, and derive the rotation from gravity.

A rotation is the angle in degrees by which an image must be rotated clockwise to be upright.
"""

from dataclasses import dataclass, replace
from math import atan2, cos, degrees, hypot, isfinite, radians, sin
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer

_HYSTERESIS_DEG = 10.0
"""The margin beyond 45 degrees of roll at which the rotation changes."""
_MIN_TILT_DEG = 20.0
"""The minimum angle between the optical axis and the vertical for the roll to be defined."""


def round_rotation(angle_deg: float) -> int:
    """Return the nearest of 0, 90, 180 and 270."""
    if not isfinite(angle_deg):
        raise InputError(f"rotation must be a finite angle in degrees, not {angle_deg}")
    return round(angle_deg / 90) % 4 * 90


def compute_up_vector(roll_deg: float) -> Floats:
    """Return the up direction in the optical frame of a level camera with this roll."""
    return np.array([-sin(radians(roll_deg)), -cos(radians(roll_deg)), 0], np.float32)


def select_rotation(up: Floats, previous: int | None) -> int | None:
    """Return the rotation for the unit vector `up` in the optical frame.

    `previous` is kept near the 45 degree boundaries, and while the optical axis is vertical.
    """
    if hypot(up[0], up[1]) < sin(radians(_MIN_TILT_DEG)):
        return previous
    roll_deg = degrees(atan2(-up[0], -up[1]))
    if (
        previous is not None
        and abs((roll_deg - previous + 180) % 360 - 180) <= 45 + _HYSTERESIS_DEG
    ):
        return previous
    return round_rotation(roll_deg)


@dataclass(frozen=True)
class ImageRotation:
    """A clockwise rotation of one image, and of coordinates in its pixels."""

    angle_deg: int
    """0, 90, 180 or 270."""
    size: tuple[int, int]
    """Width and height before the rotation."""

    @property
    def inverse(self) -> "ImageRotation":
        """The rotation that undoes this one."""
        width, height = self.size
        size = (height, width) if self.angle_deg % 180 else (width, height)
        return ImageRotation(-self.angle_deg % 360, size)

    def rotate_image(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Rotate a color or depth image of any resolution."""
        return np.ascontiguousarray(np.rot90(pixels, -self.angle_deg // 90))

    def rotate_corners(self, rows: Floats) -> Floats:
        """Rotate the corners in the first four columns of `rows`, and keep any other columns."""
        width, height = self.size
        for _ in range(self.angle_deg // 90):
            left, top, right, bottom, *extra_columns = rows.T
            rows = np.stack([height - bottom, left, height - top, right, *extra_columns], axis=-1)
            width, height = height, width
        return rows

    def rotate_box(self, box: Box) -> Box:
        """Rotate a box exactly, without clipping it to the image."""
        left, top, right, bottom = map(round, self.rotate_corners(box.corners).tolist())
        return Box(left, top, right - left, bottom - top)

    def rotate_answer(self, answer: Answer) -> Answer:
        """Rotate every box of an answer."""
        if not self.angle_deg:
            return answer
        return replace(
            answer,
            candidates=tuple(
                replace(candidate, box=self.rotate_box(candidate.box))
                for candidate in answer.candidates
            ),
            attention=None if answer.attention is None else self.rotate_corners(answer.attention),
            match_probabilities=self.rotate_corners(answer.match_probabilities),
        )
