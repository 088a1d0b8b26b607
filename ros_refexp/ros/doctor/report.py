"""`refexp doctor`: check the model, the ROS installation and the topics, and print the results."""

import os
import platform
from collections.abc import Iterator
from importlib import import_module
from itertools import chain

import numpy as np

from ros_refexp.core.common.errors import RefexpError
from ros_refexp.pipeline import Options, Pipeline
from ros_refexp.ros.doctor.findings import FAIL, NOTE, OK, Finding

_OPTIONAL_MODULES = {
    "vision_msgs.msg": "target/detection_2d and target/detection_3d",
    "moveit_msgs.msg": "target/collision_object",
    "tf2_ros": "target_frame and gravity_frame",
}
"""The features that each optional module enables."""


def run_doctor(options: Options, node_name: str = "") -> int:
    """Print each finding, and return 1 if any failed. `node_name` limits the check to one node."""
    has_failed = False
    for level, message in chain(_check_model(options), _check_ros(node_name)):
        print(f"{level:<5}{message}", flush=True)
        has_failed |= level == FAIL
    return int(has_failed)


def _check_model(options: Options) -> Iterator[Finding]:
    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    yield OK, f"Python {platform.python_version()}, NumPy {np.__version__}, {machine}"
    try:
        with Pipeline(options) as pipeline:
            pipeline.ground(pipeline.see(np.full((480, 640, 3), 128, np.uint8)), "the cup")
            yield OK, f"the model runs on {pipeline.backend}"
    except RefexpError as error:
        yield FAIL, f"the model does not run: {error}"


def _check_ros(node_name: str) -> Iterator[Finding]:
    try:
        from ros_refexp.ros.doctor.graph_checks import check_graph
    except ImportError as error:
        yield FAIL, f"ROS 2 cannot be loaded ({error}): source the workspace that has ros_refexp"
        return
    for module, feature in _OPTIONAL_MODULES.items():
        try:
            import_module(module)
        except ImportError:
            yield NOTE, f"{module.partition('.')[0]} is not installed, which turns off {feature}"
    yield from check_graph(node_name)
