"""The node's process: logging, the executor thread and shutdown."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions

from ros_refexp.interrupts import defer_interrupts
from ros_refexp.ros.common.limits import QUEUE_DEPTH
from ros_refexp.ros.node import RefexpNode

_log = logging.getLogger("ros_refexp")


class RosLogHandler(logging.Handler):
    """Forwards Python log records to a ROS logger, which publishes them on `/rosout`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.logger = get_logger(name)

    def emit(self, record: logging.LogRecord) -> None:
        """Log `record`. rclpy allows only one severity for each call site."""
        if record.levelno >= logging.ERROR:
            self.logger.error(self.format(record))
        elif record.levelno >= logging.WARNING:
            self.logger.warning(self.format(record))
        else:
            self.logger.info(self.format(record))


def run_node() -> None:
    """Run until `KeyboardInterrupt`, which also interrupts engine loading on this thread."""
    with ExitStack() as stack:
        with defer_interrupts():
            node = stack.enter_context(_spin_node())
        node.start()
        while True:
            time.sleep(0.5)  # A signal delivered to another thread is handled after the sleep.


@contextmanager
def _spin_node() -> Iterator[RefexpNode]:
    rclpy.init(args=sys.argv, signal_handler_options=SignalHandlerOptions.NO)
    log_handler = RosLogHandler("refexp")
    _log.addHandler(log_handler)
    _log.setLevel(logging.INFO)
    _log.propagate = False
    node, executor, stop_event = RefexpNode(), SingleThreadedExecutor(), Event()
    log_handler.logger = node.get_logger()
    executor.add_node(node)
    executor_thread = Thread(
        target=_run_executor, args=(executor, stop_event), name="executor", daemon=True
    )
    executor_thread.start()
    try:
        yield node
    finally:
        stop_event.set()
        executor_thread.join()  # The node's timers make `spin_once` return.
        node.close()
        for _ in range(4 * QUEUE_DEPTH):  # Each iteration sends at most one pending rejection.
            executor.spin_once(0)
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown()


def _run_executor(executor: SingleThreadedExecutor, stop_event: Event) -> None:
    while not stop_event.is_set():
        try:
            executor.spin_once()
        except Exception:
            _log.exception("an executor callback raised an exception")
