"""Camera intrinsics, and the back-projection of a registered depth image to 3D points."""

from dataclasses import dataclass, field
from functools import cached_property
from math import isclose, sqrt

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.rotation import compute_up_vector
from ros_refexp.core.pose.planes import Plane, find_planes

_ASPECT_TOLERANCE = 0.03
"""The relative aspect ratio error allowed, since sizes are rounded: 848x480 counts as 16:9."""
_PLANE_SAMPLE_COUNT = 2000
"""The approximate number of points used for plane detection."""


@dataclass(frozen=True)
class CameraIntrinsics:
    """Intrinsics in pixels of the calibrated size. They apply to any rescaled image."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """OpenCV's coefficients, in its order."""
    is_fisheye: bool = False

    def __post_init__(self) -> None:
        values = (self.width, self.height, self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not np.isfinite(values).all() or min(values[:4]) <= 0:
            raise InputError(
                f"the camera is not calibrated (size {self.width}x{self.height}, focal length "
                f"{self.fx:g}): calibrate it, or give its driver the calibration file"
            )
        if len(self.distortion) > (4 if self.is_fisheye else 14) and any(self.distortion[4:]):
            raise InputError(
                f"{len(self.distortion)} distortion coefficients are too many for the camera's "
                "model: calibrate it as plumb_bob, rational_polynomial or equidistant"
            )

    def compute_rays(self, pixels: Floats) -> Floats:
        """Return `[..., (x / z, y / z)]` for `[..., (column, row)]`."""
        if not (self.distortion or self.is_fisheye):
            x, y = (pixels[..., 0] - self.cx) / self.fx, (pixels[..., 1] - self.cy) / self.fy
            return np.stack([x, y], axis=-1)
        matrix = np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])
        coefficients, flat_pixels = (
            np.array(self.distortion + (0.0,) * 14),
            pixels.reshape(-1, 1, 2),
        )
        if self.is_fisheye:
            rays = cv2.fisheye.undistortPoints(flat_pixels, matrix, coefficients[:4])
        else:
            rays = cv2.undistortPoints(flat_pixels, matrix, coefficients[:14])
        return np.asarray(rays, pixels.dtype).reshape(pixels.shape)


@dataclass(eq=False)
class DepthImage:
    """Depth that is registered to a color image. The two resolutions may differ."""

    depth: Floats
    """Meters along the optical axis; 0 is no reading."""
    camera: CameraIntrinsics
    image_size: tuple[int, int]
    """Width and height of the color image, in whose pixels boxes are given."""
    up: Floats = field(default_factory=lambda: compute_up_vector(0))
    """The unit vector opposite to gravity, in the optical frame. The default is a level camera."""

    def __post_init__(self) -> None:
        width, height = self.image_size
        sizes = {"depth": self.size, "camera_info": (self.camera.width, self.camera.height)}
        for name, (columns, rows) in sizes.items():
            if not isclose(columns / rows, width / height, rel_tol=_ASPECT_TOLERANCE):
                raise InputError(
                    f"{name} ({columns}x{rows}) is not aligned with the image ({width}x{height}): "
                    "use depth registered to the color camera, and that camera's camera_info"
                )

    @property
    def size(self) -> tuple[int, int]:
        """Width and height of the depth image."""
        return self.depth.shape[1], self.depth.shape[0]

    def compute_points(self, rows: slice, columns: slice) -> Floats:
        """Return `[rows, columns, 3]` in the optical frame, all zero where there is no reading."""
        width, height = self.size
        u = (np.arange(width, dtype=np.float32)[columns] + 0.5) * (self.camera.width / width)
        v = (np.arange(height, dtype=np.float32)[rows] + 0.5) * (self.camera.height / height)
        rays = self.camera.compute_rays(np.stack(np.meshgrid(u - 0.5, v - 0.5), axis=-1))
        z = self.depth[rows, columns].astype(np.float32)
        z = np.where(np.isfinite(z) & (z > 0), z, np.float32(0))
        return np.stack([rays[..., 0] * z, rays[..., 1] * z, z], axis=-1)

    @cached_property
    def planes(self) -> list[Plane]:
        """The scene's large planes, detected once for all its objects."""
        stride = slice(None, None, max(round(sqrt(self.depth.size / _PLANE_SAMPLE_COUNT)), 1))
        return find_planes(self.compute_points(stride, stride))
