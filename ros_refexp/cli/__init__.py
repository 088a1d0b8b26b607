"""The `refexp` command line. `main` defers Ctrl-C while it imports the subcommands."""

import sys
from collections.abc import Sequence

from ros_refexp.interrupts import defer_interrupts


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 130 after Ctrl-C."""
    try:
        with defer_interrupts():
            from ros_refexp.cli.dispatch import run_command
        return run_command(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        return 130
