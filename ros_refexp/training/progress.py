"""Report the progress of a loop on stderr: a bar on a terminal, and periodic lines in a pipe."""

import sys
from collections.abc import Callable, Collection, Iterator
from time import monotonic
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

LINE_INTERVAL_S = 30.0
_BAR_DELAY_S = 1.0


def track_progress(
    items: Collection[T], description: str, get_status: Callable[[], str] = str
) -> Iterator[T]:
    """Yield `items`. The result of `get_status` is appended to each report."""
    if sys.stderr.isatty():
        with tqdm(items, description, leave=False, delay=_BAR_DELAY_S) as bar:
            for item in bar:
                yield item
                bar.set_postfix_str(get_status(), refresh=False)
        return
    start_time = last_report_time = monotonic()
    for count, item in enumerate(items, start=1):
        yield item
        if (now := monotonic()) - last_report_time >= LINE_INTERVAL_S:
            last_report_time = now
            line = tqdm.format_meter(
                count, len(items), now - start_time, 0, description, postfix=get_status()
            )
            print(line, file=sys.stderr, flush=True)
