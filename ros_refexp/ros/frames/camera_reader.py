"""Derive validated depth, the output header and the upright rotation from a frame's messages."""

from math import inf
from time import monotonic

from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.exposure import TOO_DARK_MESSAGE, is_too_dark
from ros_refexp.core.common.rotation import compute_up_vector, round_rotation, select_rotation
from ros_refexp.core.pose import camera_validation
from ros_refexp.core.pose.camera_validation import DepthRange, RegistrationValidator
from ros_refexp.core.pose.depth_image import DepthImage
from ros_refexp.core.streams.synchronization import Frame
from ros_refexp.ros.camera_info import read_intrinsics
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.parameters import ParameterManager
from ros_refexp.ros.images import to_metres
from ros_refexp.ros.outputs.transforms import TransformClient

_INSPECTION_PERIOD_S = 1.0
"""How often a frame is validated for `/diagnostics`, whether or not a pose is requested."""
_MAX_VALID_DEPTH_M = 65.0
"""Larger values mark invalid depth, such as 65535 mm converted to meters."""
_MAX_FORWARD_COSINE = 0.7
"""Above this cosine between its z and the optical axis, `target_frame` is a tool frame."""


class CameraReader:
    """The frame thread calls `inspect_frame`. Any thread may call the other methods."""

    def __init__(
        self,
        parameters: ParameterManager,
        diagnostics: Diagnostics,
        transform_client: TransformClient | None,
    ) -> None:
        self._parameters = parameters
        self._diagnostics = diagnostics
        self._transform_client = transform_client
        self._registration_validator = RegistrationValidator()
        self._rotation: int | None = None
        self._previous_frame: tuple[Frame, Image] | None = None
        self._last_inspection_time = -inf
        self._is_info_missing = False

    @property
    def depth_range(self) -> DepthRange:
        """The current `min_depth` and `max_depth`."""
        return DepthRange(self._parameters.current.min_depth, self._parameters.current.max_depth)

    def get_header(self, frame: Frame) -> Header:
        """Return the color image's header, in `optical_frame` if that is set."""
        header, optical_frame = frame.color.message.header, self._parameters.current.optical_frame
        return Header(stamp=header.stamp, frame_id=optical_frame) if optical_frame else header

    def inspect_frame(self, frame: Frame, image: Image, info: CameraInfo | None) -> int:
        """Return the rotation for `Pipeline.see`, and periodically report camera faults."""
        # Depth often arrives after its color image, so the previous frame is the complete one.
        previous, self._previous_frame = self._previous_frame, (frame, image)
        if monotonic() - self._last_inspection_time >= _INSPECTION_PERIOD_S:
            self._last_inspection_time = monotonic()
            paired = previous if previous and not frame.depth else (frame, image)
            self._report_faults(*paired, info)
        up_vector = self._lookup_gravity(frame)
        if up_vector is not None:
            self._rotation = select_rotation(up_vector, self._rotation)
        roll_deg = self._parameters.current.camera_roll
        return round_rotation(roll_deg) if roll_deg or self._rotation is None else self._rotation

    def read_depth(self, frame: Frame, image: Image, info: CameraInfo) -> DepthImage:
        """Return the depth of a frame that has a depth message, or raise `InputError`."""
        assert frame.depth, "the caller reports a missing depth message"
        values, image_size = self._parameters.current, (image.shape[1], image.shape[0])
        frame_id = frame.color.message.header.frame_id
        for topic, message in (("depth", frame.depth.message), ("camera_info", info)):
            camera_validation.validate_same_frame(
                topic, message.header.frame_id, frame_id, values.optical_frame
            )
        self._validate_optical_frame(frame)
        intrinsics = read_intrinsics(info, values.rectified, image_size)
        depth = to_metres(frame.depth.message, values.depth_scale, values.float_depth_scale)
        up_vector = self._lookup_gravity(frame)
        depth_image = DepthImage(
            depth,
            intrinsics,
            image_size,
            compute_up_vector(values.camera_roll) if up_vector is None else up_vector,
        )
        camera_validation.validate_depth_units(depth, self.depth_range)
        depth[depth > _MAX_VALID_DEPTH_M] = 0
        self._registration_validator.validate(image, depth, monotonic())
        return depth_image

    def _report_faults(self, frame: Frame, image: Image, info: CameraInfo | None) -> None:
        if is_too_dark(image):
            self._diagnostics.report_warning("exposure", TOO_DARK_MESSAGE)
        # camera_info may connect a moment after depth, so only a repeated absence is reported.
        was_info_missing = self._is_info_missing
        self._is_info_missing = bool(frame.depth and not info)
        if was_info_missing and self._is_info_missing:
            self._diagnostics.report_warning(
                "depth", "depth arrives without a calibration: remap camera_info"
            )
        if frame.depth and info:
            try:
                self.read_depth(frame, image, info)
            except InputError as error:
                self._diagnostics.report_warning("depth", str(error))

    def _validate_optical_frame(self, frame: Frame) -> None:
        if not self._parameters.current.optical_frame:
            camera_validation.validate_optical_frame(frame.color.message.header.frame_id)

    def _lookup_gravity(self, frame: Frame) -> Floats | None:
        """Return the up direction from tf, or None if tf is not in use or the lookup fails."""
        values = self._parameters.current
        gravity_frame = values.gravity_frame or values.target_frame
        if values.camera_roll or not (self._transform_client and gravity_frame):
            return None
        try:
            self._validate_optical_frame(frame)
            up_vector = self._transform_client.lookup_z_axis(gravity_frame, self.get_header(frame))
        except InputError as error:
            self._diagnostics.report_warning("gravity", f"the camera's roll is unknown, as {error}")
            return None
        return up_vector if values.gravity_frame or up_vector[2] < _MAX_FORWARD_COSINE else None
