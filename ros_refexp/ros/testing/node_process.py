"""Run the node in a subprocess, in a ROS domain that is isolated from any robot."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Thread
from typing import IO

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

_NODE_SOURCE = "import sys; from ros_refexp.ros.main import main; sys.exit(main())"
"""The Python source that the subprocess runs."""


@contextmanager
def init_isolated_ros() -> Iterator[None]:
    """Start ROS on loopback, in a domain chosen by process id. Child processes inherit both."""
    os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
    os.environ["ROS_DOMAIN_ID"] = str(30 + os.getpid() % 70)
    os.environ.pop("ROS_STATIC_PEERS", None)
    os.environ.pop("ROS_DISCOVERY_SERVER", None)
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield
    finally:
        rclpy.shutdown()


@contextmanager
def run_node_process(
    namespace: str, parameters: Mapping[str, object] | None = None, log: IO[str] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """Run the node in `namespace` until the context exits. `log` receives its output."""
    command = [sys.executable, "-c", _NODE_SOURCE, "--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in (parameters or {}).items():
        command += ["-p", f"{name}:={json.dumps(value)}"]
    with subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


@contextmanager
def spin_in_thread(node: Node) -> Iterator[Node]:
    """Spin `node` on a thread, and destroy it when the context exits."""
    executor, is_running = SingleThreadedExecutor(), True
    executor.add_node(node)

    def run_executor() -> None:
        while is_running:
            executor.spin_once(0.1)

    thread = Thread(target=run_executor, daemon=True)
    thread.start()
    try:
        yield node
    finally:
        is_running = False
        executor.create_task(lambda: None)  # `wake` alone does not make `spin_once` return.
        thread.join()
        executor.shutdown()
        node.destroy_node()
