"""Ctrl-C while an entry point is still starting."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS_DIRECTORY = Path(__file__).parents[1] / "scripts"
PROGRAM_TEMPLATE = """
import runpy, signal, sys

def interrupt_at_import(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_at_import)
sys.argv[1:] = {arguments!r}
runpy.{runner}({target!r}, run_name="__main__")
"""


@pytest.mark.parametrize(
    ("runner", "target", "module", "arguments", "expected_status"),
    [
        ("run_path", SCRIPTS_DIRECTORY / "refexp", "numpy", ["build"], 130),
        ("run_module", "ros_refexp", "cv2", ["build"], 130),
        ("run_path", SCRIPTS_DIRECTORY / "refexp_node", "rclpy", [], 0),
    ],
    ids=["refexp", "python -m", "refexp_node"],
)
def test_entry_point_interrupted_during_import_exits_silently(
    runner, target, module, arguments, expected_status
):
    program = PROGRAM_TEMPLATE.format(
        runner=runner, target=str(target), module=module, arguments=arguments
    )
    environment = os.environ | {"ROS_AUTOMATIC_DISCOVERY_RANGE": "OFF"}
    result = subprocess.run(
        [sys.executable, "-c", program],
        capture_output=True,
        text=True,
        env=environment,
        timeout=120,
        check=False,
    )
    assert (result.returncode, result.stdout, result.stderr) == (expected_status, "", "")
