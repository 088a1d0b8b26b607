"""Node tests of lifecycle transitions, shutdown, configuration errors and diagnostics."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from harness import get_diagnostic_values, start_node
from synthetic_scenes import MIDDLE_PX, create_messages, render_table

from ros_refexp.msg import Target

CUP_MESSAGES = create_messages(render_table(MIDDLE_PX))
"""One cup in the middle, without depth."""


def get_rss_mib(harness):
    return psutil.Process(harness.process.pid).memory_info().rss / 2**20


@pytest.mark.usefixtures("default_node")
def test_transitions_load_and_free_the_engines_and_every_state_responds(tmp_path):
    with start_node(tmp_path, {"autostart": False}) as harness:
        unconfigured_mib = get_rss_mib(harness)
        assert "not configured" in harness.request_answer("the cup").message
        assert harness.change_state("configure")
        assert "inactive" in harness.ground_expression("the cup").message
        assert harness.change_state("activate")
        answer = harness.request_answer("the cup")
        assert (answer.status, f"{harness.namespace}/image" in answer.message) == (
            Target.NO_IMAGE,
            True,
        )
        harness.publish_frame(CUP_MESSAGES)
        assert harness.request_answer("the cup").status == Target.FOUND
        assert "libtorch" not in Path(f"/proc/{harness.process.pid}/maps").read_text()
        active_mib = get_rss_mib(harness)

        assert harness.change_state("deactivate")
        assert harness.describe_object().status == Target.NO_IMAGE
        assert harness.change_state("cleanup")
        assert get_rss_mib(harness) - unconfigured_mib < (active_mib - unconfigured_mib) / 2

        assert harness.change_state("configure")
        assert harness.change_state("activate")
        harness.wait_for_frame()
        assert harness.has_no_target()
        assert harness.request_answer("the cup").status == Target.FOUND
        harness.process.send_signal(signal.SIGINT)
        assert harness.process.wait(60) == 0
        assert "Traceback" not in harness.log_path.read_text()


@pytest.mark.usefixtures("default_node")
def test_invalid_parameter_or_model_is_reported_and_can_be_corrected(tmp_path):
    corrupt_path = tmp_path / "damaged.safetensors"
    corrupt_path.write_bytes(b"half a checkpoint")
    with start_node(tmp_path, {"max_rate": -1.0}) as harness:
        status = harness.wait_for_status(lambda status: status.level == DiagnosticStatus.ERROR)
        assert "max_rate" in status.message
        assert "max_rate" in harness.request_answer("the cup").message
        assert not harness.set_parameter("max_rate", 1e6).successful
        assert harness.set_parameter("max_rate", 5.0).successful

        for name, invalid_value, valid_value in [
            ("backend", "abacus", "auto"),
            ("weights", str(tmp_path / "missing.safetensors"), ""),
            ("weights", str(corrupt_path), ""),
        ]:
            assert harness.set_parameter(name, invalid_value).successful
            assert not harness.change_state("configure")
            answer = harness.request_answer("the cup")
            assert (answer.status, invalid_value in answer.message) == (Target.NO_IMAGE, True)
            harness.set_parameter(name, valid_value)

        assert harness.change_state("configure")
        assert "clean the node up" in harness.set_parameter("backend", "cpu").reason
        assert "Traceback" not in harness.log_path.read_text()


@pytest.mark.parametrize(("name", "value"), [("speech_type", "no/msg/Such"), ("speech_field", "x")])
def test_unknown_speech_type_or_field_is_reported_and_fails_configure(tmp_path, name, value):
    with start_node(tmp_path, {name: value}) as harness:
        assert f"{name} {value!r}" in harness.ground_expression("the cup").message
        assert harness.get_state() == "unconfigured"
        harness.process.terminate()
        assert harness.process.wait(60) == 0


def test_diagnostics_report_frame_rate_latency_and_backend(harness, pipeline):
    harness.publish_frame(CUP_MESSAGES)
    harness.request_answer("the cup")
    diagnostics = get_diagnostic_values(harness.wait_for_status())
    assert diagnostics["back end"] == pipeline.backend
    assert float(diagnostics["frames received (Hz)"]) > 0
    assert float(diagnostics["frame latency (ms)"]) >= 0


def test_doctor_without_image_publisher_fails_and_names_the_topic(harness):
    harness.wait_for_status(lambda status: "nothing publishes" in status.message)
    command = [
        sys.executable,
        "-m",
        "ros_refexp",
        "doctor",
        "--node",
        f"{harness.namespace}/refexp",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "the model runs on" in result.stdout
    assert f"nothing publishes {harness.namespace}/image" in result.stdout
