"""Fixtures for two shared nodes, each in its own process and on the released weights."""

import pytest
from diagnostic_msgs.msg import KeyValue
from harness import start_node

from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.testing.node_process import init_isolated_ros


@pytest.fixture(scope="session", autouse=True)
def ros_context():
    with init_isolated_ros():
        yield


@pytest.fixture(scope="session")
def default_node(ros_context, tmp_path_factory):
    with start_node(tmp_path_factory.mktemp("node")) as harness:
        harness.wait_for_engines()
        yield harness


@pytest.fixture(scope="session")
def custom_node(ros_context, tmp_path_factory):
    parameters = {
        "compressed_image": True,
        "compressed_depth": True,
        "speech_type": "diagnostic_msgs/KeyValue",
        "speech_field": "value",
        "use_sim_time": True,
        "facing": True,
        "question_timeout": 1.0,
    }
    speech_options = {"speech_type": KeyValue, "speech_field": "value"}
    with start_node(tmp_path_factory.mktemp("node"), parameters, **speech_options) as harness:
        harness.wait_for_engines()
        yield harness


def _yield_and_reset(harness):
    """Yield `harness` to one test, then reset its camera, target and live parameters."""
    yield harness
    harness.reset()
    start_index = len(harness.targets.messages)
    assert harness.select_target(0).success
    # The `target` message can arrive after the service response, during the next test.
    harness.targets.wait_for_message(
        lambda target: not target.text and not target.is_update, start_index
    )
    harness.set_parameter("depth_scale", NodeParameters.depth_scale)
    harness.set_parameter("max_rate", NodeParameters.max_rate)
    harness.set_parameter("max_frame_age", NodeParameters.max_frame_age)
    assert "Traceback" not in harness.log_path.read_text()


@pytest.fixture
def harness(default_node):
    """The harness of a node with default parameters, no target and no camera."""
    yield from _yield_and_reset(default_node)


@pytest.fixture
def custom_harness(custom_node):
    """The harness of a second node: compressed images, `KeyValue` speech, paused sim time."""
    yield from _yield_and_reset(custom_node)
