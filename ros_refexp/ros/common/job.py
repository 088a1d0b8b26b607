"""A request that gets exactly one response, even if it is cancelled."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock
from time import monotonic

from ros_refexp.core.common.errors import RefexpError
from ros_refexp.core.common.results import Status


class JobCancelledError(RefexpError):
    """The job has already been rejected, so its result must be discarded."""


@dataclass(eq=False)
class Job:
    """A request that another thread may cancel at any time."""

    execute: Callable[["Job"], None]
    """Computes the response, calls `claim`, and sends it. An exception rejects the job."""
    send_rejection: Callable[[Status, str], None]
    changes_target: bool
    arrival_time: float = field(default_factory=monotonic)
    _response_lock: Lock = field(default_factory=Lock, init=False)

    def claim(self) -> None:
        """Acquire the exclusive right to respond, or raise `JobCancelledError`."""
        if not self._response_lock.acquire(blocking=False):
            raise JobCancelledError

    def reject(self, status: Status, reason: str) -> None:
        """Respond with `status` and `reason`, unless the job has been claimed."""
        if self._response_lock.acquire(blocking=False):
            self.send_rejection(status, reason)
