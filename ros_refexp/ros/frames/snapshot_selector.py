"""Let queued requests share one fine-grid pass, without which the queue would grow unboundedly."""

from time import monotonic

from ros_refexp.ros.frames.snapshot import FrameSnapshot


class SnapshotSelector:
    """Selects the snapshot for each request. For the request thread only."""

    def __init__(self) -> None:
        self._previous_snapshot: FrameSnapshot | None = None
        self._last_response_time = 0.0

    def record_response(self) -> None:
        """Record that a request has been answered."""
        self._last_response_time = monotonic()

    def select_snapshot(
        self, newest: FrameSnapshot, request_time: float, min_arrival_time: float
    ) -> FrameSnapshot:
        """Return `newest`, or the previous snapshot if only that has a fine-grid pass.

        It is reused only for a request that was queued before the last response, and only if its
        frame arrived at `min_arrival_time` or later.
        """
        previous = self._previous_snapshot
        is_reusable = (
            previous is not None
            and previous.scene.upright.fine_cells is not None
            and newest.scene.upright.fine_cells is None
            and request_time < self._last_response_time
            and previous.frame.arrival_time >= min_arrival_time
        )
        self._previous_snapshot = previous if previous and is_reusable else newest
        return self._previous_snapshot
