"""The names, defaults, ranges and descriptions of the node's parameters. Imports no ROS."""

from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from ros_refexp.pipeline import Options


class ReadTime(Enum):
    """When the node reads a parameter's value."""

    START = "start"
    CONFIGURE = "configure"
    LIVE = "live"


class ParameterSpec(NamedTuple):
    """The description, read time and inclusive range of one parameter."""

    description: str
    read_time: ReadTime
    limits: tuple[float, float] | None = None


def _define_parameter(
    default: object,
    description: str,
    read_time: ReadTime = ReadTime.CONFIGURE,
    limits: tuple[float, float] | None = None,
) -> Any:
    return field(default=default, metadata={"spec": ParameterSpec(description, read_time, limits)})


@dataclass(frozen=True)
class NodeParameters:
    """The values of all ROS parameters. The field names are the parameter names."""

    autostart: bool = _define_parameter(
        True, "Configure and activate automatically.", ReadTime.START
    )

    backend: str = _define_parameter(Options.backend, "auto, tensorrt, cpu or reference.")
    threads: int = _define_parameter(
        Options.threads, "CPU threads; 0 selects by core count.", limits=(0, 256)
    )
    weights: str = _define_parameter("", "A grounder checkpoint; empty is the shipped one.")
    tagger: str = _define_parameter("", "A command tagger; empty is the shipped one.")
    namer: str = _define_parameter("", "An object namer; empty is the shipped one.")
    speaker: str = _define_parameter("", "A speaker checkpoint; empty is the shipped one.")
    encoder: str = _define_parameter("", "The OWL-ViT directory; empty downloads it.")
    cache: str = _define_parameter("", "The engine directory; empty is the user's cache.")
    closer_look: bool = _define_parameter(
        Options.closer_look, "Run the fine-grid pass when confidence is low."
    )
    facing: bool = _define_parameter(
        Options.facing, "Swap left and right for a person facing the robot."
    )
    vocabulary: tuple[str, ...] = _define_parameter(
        ("",), "Extra class names for objects and descriptions."
    )

    speech_type: str = _define_parameter(
        "std_msgs/msg/String", "The message type of speech.", ReadTime.START
    )
    speech_field: str = _define_parameter(
        "data", "The text field of speech_type; dots select nested fields.", ReadTime.START
    )
    question_timeout: float = _define_parameter(
        20.0, "Seconds that a question stays open.", limits=(0.5, 600.0)
    )

    compressed_image: bool = _define_parameter(False, "Read image as CompressedImage.")
    compressed_depth: bool = _define_parameter(False, "Read depth as CompressedImage.")
    rectified: bool = _define_parameter(False, "The images are undistorted already.", ReadTime.LIVE)
    depth_scale: float = _define_parameter(
        0.001, "Metres per unit of 16-bit depth.", ReadTime.LIVE, (1e-6, 1.0)
    )
    float_depth_scale: float = _define_parameter(
        1.0, "Metres per unit of 32FC1 depth.", ReadTime.LIVE, (1e-6, 1.0)
    )
    min_depth: float = _define_parameter(
        0.07, "Metres below which depth gives no pose.", ReadTime.LIVE, (0.001, 10.0)
    )
    max_depth: float = _define_parameter(
        5.0, "Metres beyond which depth gives no pose.", ReadTime.LIVE, (0.1, 60.0)
    )
    optical_frame: str = _define_parameter(
        "", "The camera's z-forward frame; empty is the image's frame_id.", ReadTime.LIVE
    )
    camera_roll: float = _define_parameter(
        0.0,
        "Degrees clockwise that turn the image upright; 0 uses tf.",
        ReadTime.LIVE,
        (-360.0, 360.0),
    )
    gravity_frame: str = _define_parameter("", "A tf frame whose z is up; empty is target_frame.")
    max_frame_age: float = _define_parameter(
        1.0, "Seconds by which a frame may predate a request.", ReadTime.LIVE, (0.05, 3600.0)
    )
    max_rate: float = _define_parameter(
        60.0, "The maximum frame processing rate, in Hz.", ReadTime.LIVE, (0.1, 240.0)
    )

    object_poses: bool = _define_parameter(
        True, "Estimate a pose for each entry of objects.", ReadTime.LIVE
    )
    target_frame: str = _define_parameter(
        "", "The frame of the planner outputs; empty is the camera's."
    )

    @property
    def options(self) -> Options:
        """The parameters that configure the pipeline."""
        return Options(
            weights=_to_optional_path(self.weights),
            tagger=_to_optional_path(self.tagger),
            namer=_to_optional_path(self.namer),
            speaker=_to_optional_path(self.speaker),
            encoder=_to_optional_path(self.encoder),
            cache=_to_optional_path(self.cache),
            backend=self.backend,
            threads=self.threads,
            closer_look=self.closer_look,
            facing=self.facing,
            # ROS cannot give an empty list a type, so [""] represents an empty one.
            vocabulary=tuple(name for name in self.vocabulary if name),
        )


def _to_optional_path(text: str) -> Path | None:
    return Path(text).expanduser() if text else None
