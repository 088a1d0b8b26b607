"""Validation of parameter names and types, at launch and through the parameter service."""

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from harness import start_node
from rclpy.node import Node
from rclpy.parameter import Parameter

from ros_refexp.core.common.errors import InputError
from ros_refexp.ros.common.parameters import ParameterManager


@pytest.fixture
def load_parameters(tmp_path):
    """Return a function that declares the parameters on a node with a YAML parameter file."""
    nodes = []

    def create_node(*lines):
        path = tmp_path / "parameters.yaml"
        path.write_text("\n    ".join(("/**:\n  ros__parameters:", *lines)))
        nodes.append(Node("parameters", cli_args=["--ros-args", "--params-file", str(path)]))
        return nodes[-1], ParameterManager(nodes[-1])

    yield create_node
    for node in nodes:
        node.destroy_node()


def test_integer_and_empty_list_are_accepted_at_launch(load_parameters):
    node, parameters = load_parameters("max_rate: 10", "vocabulary: []")
    parameters.validate()
    assert repr(parameters.current.max_rate) == repr(node.get_parameter("max_rate").value) == "10.0"
    assert parameters.current.options.vocabulary == ()


@pytest.mark.parametrize(
    "line",
    [
        "max_rate: 0",
        "max_rate: true",
        "max_rate: []",
        "threads: 1.5",
        "vocabulary: [1]",
        "facing: 1",
    ],
)
def test_invalid_value_at_launch_fails_validation(load_parameters, line):
    with pytest.raises(InputError, match=f"parameter {line.split(':')[0]} cannot be"):
        load_parameters(line)[1].validate()


@pytest.mark.parametrize("value", [0, 10**6, True, "10", float("nan"), None, [1.0]])
def test_invalid_value_at_run_time_is_rejected(load_parameters, value):
    node, parameters = load_parameters("max_rate: 5.0")
    (result,) = node.set_parameters([Parameter("max_rate", value=value)])
    assert (result.successful, "max_rate" in result.reason) == (False, True)
    assert parameters.current.max_rate == node.get_parameter("max_rate").value == 5.0


def test_parameter_of_another_node_passes_validation(load_parameters, capfd):
    load_parameters("robot_description: x", "max_range: 3.0", "use_sim_time: false")[1].validate()
    log = capfd.readouterr().err
    assert "unknown parameter max_range: the nearest known name is max_rate" in log
    assert "use_sim_time" not in log


def test_misspelled_name_is_reported_until_the_parameter_is_set(tmp_path):
    with start_node(tmp_path, {"depth_scal": 0.0001, "vocabulary": [], "max_rate": 10}) as harness:
        status = harness.wait_for_status(lambda status: status.level == DiagnosticStatus.ERROR)
        assert status.message.endswith(
            "configure: unknown parameter depth_scal: the nearest known name is depth_scale"
        )
        assert harness.set_parameter("depth_scale", 0.0001).successful
        assert harness.set_parameter("vocabulary", ["pipette"]).successful
        assert harness.set_parameter("vocabulary", []).successful
        assert harness.change_state("configure")
        assert harness.set_parameter("max_rate", 20).successful
        assert "Traceback" not in harness.log_path.read_text()
