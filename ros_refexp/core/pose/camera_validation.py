"""Every plausibility check on a camera: intrinsics, frames, depth units and registration.

Each `validate_*` function raises an `InputError` that names the value and the remedy. The node
publishes a pose only for a frame that passes all of them.
"""

import re
from math import inf, isclose, sqrt
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.core.pose.registration import Registration, estimate_registration

PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "radtan", "brown_conrady")
"""The `distortion_model` names of OpenCV's standard lens model."""
FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt")
"""The `distortion_model` names of OpenCV's fisheye model."""

_MIN_RELATIVE_FOCAL_LENGTH = 0.1
"""As a fraction of the sensor's longer side: a 157 degree pinhole, or any fisheye lens."""
_MAX_RELATIVE_FOCAL_LENGTH = 100.0
"""In the same unit: a field of view of 0.6 degrees."""
_MAX_PIXEL_ASPECT = 2.5
"""The largest ratio of fx to fy, or of fy to fx."""
_MAX_CENTER_OFFSET = 0.06
"""A principal point within this fraction of the sensor's size from its center is always valid."""
_RESOLUTION_TOLERANCE = 0.04
"""The relative error within which twice the principal point matches a resolution."""
_COMMON_RESOLUTIONS = np.array(
    [
        *((320, 180), (320, 240), (424, 240), (480, 270), (640, 360), (640, 400), (640, 480)),
        *((752, 480), (800, 600), (848, 480), (960, 540), (1024, 768), (1280, 720), (1280, 800)),
        *((1280, 960), (1280, 1024), (1600, 1200), (1920, 1080), (1920, 1200), (2048, 1536)),
    ]
)
"""Sizes that a calibration for another resolution is likely to have."""
_MAX_FOCAL_LENGTH_MISMATCH = 0.1
"""The relative difference between K and P that a camera without distortion may have."""

_BODY_FRAME = re.compile(
    r"(^|[_/:])(link|footprint)($|[_/:\d])|_(color|rgb|depth|(left|right|rgb)_camera)_frame$",
    re.IGNORECASE,
)
"""Names that URDF, Gazebo and the RealSense, ZED and OAK drivers give to x-forward frames."""
_OPTICAL_FRAME = re.compile(r"optic|(^|[_/:])opt($|[_/:])", re.IGNORECASE)
"""Names of z-forward frames. A match overrides `_BODY_FRAME`."""

_DEPTH_SAMPLE_COUNT = 1200
"""The approximate number of readings that are sampled from a depth image."""
_MIN_READING_COUNT = 12
"""Fewer valid samples than this are insufficient to validate the units."""
_REGISTRATION_HOLD_S = 5.0
"""How long a detected misregistration stays in force while the frames are inconclusive."""
_DEPTH_NOISE = 0.03
"""The relative change of a reading that sensor noise explains."""
_MAX_CHANGED_FRACTION = 0.01
"""The fraction of readings that may change by more before registration is measured again."""
_UNITS_REMEDY = (
    "check the depth units (depth_scale for 16-bit depth, float_depth_scale for 32FC1; "
    "0.001 is millimeters)"
)
"""The end of each error message about implausible distances."""


class DepthRange(NamedTuple):
    """The distances along the optical axis at which a pose is plausible."""

    min_m: float
    max_m: float


def is_centered(camera: CameraIntrinsics) -> bool:
    """Return whether the principal point is near the center of the image."""
    offsets = (camera.cx + 0.5) / camera.width - 0.5, (camera.cy + 0.5) / camera.height - 0.5
    return max(map(abs, offsets)) <= _MAX_CENTER_OFFSET


def validate_intrinsics(camera: CameraIntrinsics) -> None:
    """Reject a focal length or principal point that cannot belong to the full sensor `camera`."""
    size = np.array([camera.width, camera.height])
    shorter, longer = sorted((camera.fx, camera.fy))
    if not (
        shorter >= _MIN_RELATIVE_FOCAL_LENGTH * size.max()
        and longer <= min(_MAX_RELATIVE_FOCAL_LENGTH * size.max(), _MAX_PIXEL_ASPECT * shorter)
    ):
        raise InputError(
            f"the camera is not calibrated (focal length {camera.fx:g}, {camera.fy:g} pixels at "
            f"{camera.width}x{camera.height}): calibrate it, or give its driver the calibration "
            "file"
        )
    # Cropping and stereo rectification move the principal point, so an offset alone is no fault.
    if is_centered(camera):
        return
    implied_size = 2 * np.array([camera.cx, camera.cy]) + 1
    ratios = implied_size / size
    is_outside = ratios.min() <= 0.1 or ratios.max() >= 1.9
    is_rescaled = isclose(*ratios, rel_tol=2 * _RESOLUTION_TOLERANCE)
    errors = np.abs(implied_size / _COMMON_RESOLUTIONS - 1).max(axis=1)
    if is_outside or is_rescaled or errors.min() <= _RESOLUTION_TOLERANCE:
        raise InputError(
            f"the calibration is for another resolution (principal point {camera.cx:g}, "
            f"{camera.cy:g} at {camera.width}x{camera.height}): publish camera_info with the "
            "size that it was calibrated for, and describe a crop in its roi"
        )


def validate_matching_matrices(raw: CameraIntrinsics, rectified: CameraIntrinsics) -> None:
    """Reject a K and a P that differ though there is no distortion or rotation between them."""
    if not isclose(raw.fx, rectified.fx, rel_tol=_MAX_FOCAL_LENGTH_MISMATCH):
        raise InputError(
            f"the calibration contradicts itself (focal length {raw.fx:g} in K and "
            f"{rectified.fx:g} in P, with no distortion): correct camera_info"
        )


def validate_distortion_model(model: str) -> None:
    """Reject a lens model whose coefficients OpenCV would misread. Empty means plumb_bob."""
    if model and model not in PINHOLE_MODELS + FISHEYE_MODELS:
        raise InputError(
            f"distortion_model {model!r} is not supported: calibrate the camera as plumb_bob, "
            "rational_polynomial or equidistant, or subscribe to image_rect and set rectified"
        )


def validate_roi(
    sensor_size: tuple[int, int],
    roi: tuple[int, int, int, int],
    binning: tuple[int, int],
    image_size: tuple[int, int],
) -> None:
    """Reject a `roi` (x, y, width, height) that exceeds the sensor or was not applied."""
    x, y, width, height = roi
    description = f"camera_info's roi ({width}x{height} at {x}, {y})"
    if x + width > sensor_size[0] or y + height > sensor_size[1]:
        raise InputError(
            f"{description} exceeds its {sensor_size[0]}x{sensor_size[1]} calibration: give the "
            "full sensor's size in width and height"
        )
    binned_sensor_size = sensor_size[0] // binning[0], sensor_size[1] // binning[1]
    is_cropped = (width, height) not in (sensor_size, image_size)
    if is_cropped and image_size in (sensor_size, binned_sensor_size):
        raise InputError(
            f"{description} is not aligned with the image, which has the full size "
            f"{image_size[0]}x{image_size[1]}: use the camera_info of this image topic"
        )


def validate_optical_frame(frame_id: str) -> None:
    """Reject a `frame_id` that names an x-forward frame. Neutral names such as `camera` pass."""
    if _BODY_FRAME.search(frame_id) and not _OPTICAL_FRAME.search(frame_id):
        raise InputError(
            f"frame_id {frame_id!r} names an x-forward link, but poses are z-forward: set "
            "optical_frame to the camera's optical frame (to this name if it is z-forward)"
        )


def validate_same_frame(name: str, frame_id: str, image_frame_id: str, optical_frame: str) -> None:
    """Reject the message `name` unless it is in the image's frame or in `optical_frame`."""
    if frame_id not in ("", image_frame_id, optical_frame):
        raise InputError(
            f"{name} is in frame {frame_id!r} and the image in {image_frame_id!r}, so they are not "
            "aligned: use the driver's aligned depth and the color camera's camera_info"
        )


def validate_depth_units(depth: Floats, limits: DepthRange) -> None:
    """Reject a depth image, in meters, that is nearly all too far or largely too near."""
    samples = _sample_depth(depth)
    readings = np.sort(samples[samples > 0])
    if len(readings) >= _MIN_READING_COUNT:
        nearest, lower_decile = readings[len(readings) // 50], readings[len(readings) // 10]
        _validate_distances("the scene", float(lower_decile), float(nearest), limits)


def validate_object_distance(points: Floats, limits: DepthRange) -> None:
    """Reject an object whose `[N, 3]` visible points lie outside `limits`."""
    distance = float(np.median(points[:: len(points) // 256 + 1, 2]))
    _validate_distances("the object", distance, distance, limits)


def _sample_depth(depth: Floats) -> Floats:
    stride = max(round(sqrt(depth.size / _DEPTH_SAMPLE_COUNT)), 1)
    return depth[::stride, ::stride].copy()


def _validate_distances(subject: str, near_m: float, far_m: float, limits: DepthRange) -> None:
    if far_m > limits.max_m:
        raise InputError(
            f"{subject} is {far_m:.4g} m away, beyond max_depth ({limits.max_m:g} m): "
            f"{_UNITS_REMEDY}, or raise max_depth"
        )
    if near_m < limits.min_m:
        raise InputError(
            f"{subject} is {near_m:.2g} m away, nearer than min_depth ({limits.min_m:g} m): "
            f"{_UNITS_REMEDY}, or lower min_depth"
        )


class RegistrationValidator:
    """Checks each frame, and carries a detected fault over the inconclusive frames after it."""

    def __init__(self) -> None:
        self._fault = -inf, ""
        self._cached: tuple[Image, Floats, Registration | None] | None = None

    def validate(self, image: Image, depth: Floats, now: float) -> None:
        """Reject depth whose edges miss those of `image`. `now` is steady time in seconds."""
        registration = self._estimate(image, depth)
        if registration and registration.is_aligned:
            self._fault = -inf, ""
        elif registration:
            right, down = registration.offset_px
            reason = (
                f"depth is not aligned with the image (its edges are offset by {abs(right)}, "
                f"{abs(down)} pixels at scale {registration.scale:.2f}): turn on the driver's "
                "depth registration and, on a moving camera, its synchronization"
            )
            self._fault = now, reason
        detected_at, reason = self._fault
        if now - detected_at < _REGISTRATION_HOLD_S:
            raise InputError(reason)

    def _estimate(self, image: Image, depth: Floats) -> Registration | None:
        """Reuse the last result in a still scene, whose frames share one `image` array."""
        samples, cached = _sample_depth(depth), self._cached
        if cached and cached[0] is image and cached[1].shape == samples.shape:
            is_changed = np.abs(samples - cached[1]) > _DEPTH_NOISE * samples
            if np.mean(is_changed & (samples > 0)) < _MAX_CHANGED_FRACTION:
                return cached[2]
        registration = estimate_registration(image, depth)
        self._cached = image, samples, registration
        return registration
