"""Defer termination signals. Entry points import this first, so it has no slow imports."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM)
"""The signals that request a clean shutdown."""


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM only after the block. Call it on the main thread.

    An extension module that is interrupted while it loads can raise ImportError or abort.
    """
    pending_signals: list[int] = []
    previous_handlers = {
        signum: signal.signal(signum, lambda signum, _: pending_signals.append(signum))
        for signum in TERMINATION_SIGNALS
    }
    try:
        yield
    finally:
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])
