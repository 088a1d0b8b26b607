"""End-to-end tests of `make demo`, which runs a client and the node in separate processes."""

import re
import subprocess
import sys

import pytest

from ros_refexp.core.common.images import read_image

DEMO_COMMAND = [sys.executable, "-m", "ros_refexp.ros.demo"]
"""The command that `make demo` runs."""


@pytest.mark.usefixtures("default_node")
def test_demo_on_sample_scene_prints_statuses_pose_and_description(tmp_path, monkeypatch):
    output = subprocess.check_output(DEMO_COMMAND, cwd=tmp_path, text=True, timeout=600)
    statuses = re.findall(r"([A-Z_]+), confidence", output)
    assert statuses == ["FOUND", "FOUND", "FOUND", "NOT_FOUND", "AMBIGUOUS", "FOUND"]
    assert "centre (" in output
    assert "motorcycle" in output.partition("/describe_object")[2]
    assert read_image(tmp_path / "demo.png").shape[1] > 1000


def test_demo_with_missing_image_fails_and_names_the_file(tmp_path):
    command = [*DEMO_COMMAND, "--image", tmp_path / "missing.jpg"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "missing.jpg" in result.stderr) == (1, True)
