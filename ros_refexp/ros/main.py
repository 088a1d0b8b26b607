"""The `refexp_node` entry point. It installs the signal handlers before it imports the node."""

import signal
from contextlib import suppress
from types import FrameType

from ros_refexp.interrupts import TERMINATION_SIGNALS, defer_interrupts


def main() -> int:
    """Run the node until SIGINT or SIGTERM."""
    with suppress(KeyboardInterrupt):
        for signal_number in TERMINATION_SIGNALS:
            signal.signal(signal_number, _raise_interrupt)
        with defer_interrupts():
            from ros_refexp.ros.process import run_node
        run_node()
    return 0


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    for ignored_signal in TERMINATION_SIGNALS:  # Under `ros2 launch`, one Ctrl-C can arrive twice.
        signal.signal(ignored_signal, signal.SIG_IGN)
    raise KeyboardInterrupt
