"""Pair each color frame with the depth image captured at the same time.

Stamps are compared only with each other, and ages come from this machine's own steady clock, so
looped bags, simulated time and a camera host with another clock all work.
"""

from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from math import inf
from statistics import median
from typing import Any
from weakref import WeakSet

_DEFAULT_PERIOD_S = 1 / 30
"""The color period assumed until one has been measured."""
_MAX_COLOR_PERIOD_S = 0.25
"""The upper limit of the measured color period."""
_MAX_DEPTH_PERIOD_S = 0.1
"""Depth may run slower than color, but dropped images raise the tolerance no further."""
_HISTORY_LENGTH = 8
"""How many depth images are buffered, and how many color stamps give the period."""
_DEPTH_TIMEOUT_S = 2.0
"""The time after its last image at which the depth stream counts as stopped."""


@dataclass(frozen=True, eq=False)
class StampedMessage:
    """A message with its header stamp and its steady-clock arrival time, both in seconds."""

    message: Any
    stamp: float
    arrival_time: float


@dataclass(eq=False)
class Frame:
    """A color image, and the nearest depth image so far that is within one frame period."""

    color: StampedMessage
    period: float
    depth: StampedMessage | None = None

    @property
    def arrival_time(self) -> float:
        """The color image's arrival time on the steady clock, in seconds."""
        return self.color.arrival_time

    @property
    def skew(self) -> float:
        """Seconds between the two stamps; one period while there is no depth."""
        return abs(self.depth.stamp - self.color.stamp) if self.depth else self.period

    @property
    def is_depth_final(self) -> bool:
        """Whether `skew` is at most half a period, so that no nearer depth image is expected."""
        return self.skew <= self.period / 2

    def update_depth(self, depth: StampedMessage) -> None:
        """Use `depth` if it is the nearest so far and within 0.9 periods of the color stamp."""
        offsets = self._compute_offsets(depth)
        if offsets[0] <= 0.9 * self.period and (
            self.depth is None or offsets < self._compute_offsets(self.depth)
        ):
            self.depth = depth

    def _compute_offsets(self, depth: StampedMessage) -> tuple[float, float]:
        """Return the stamp and arrival offsets. The latter decides if a driver sets no stamps."""
        color = self.color
        return abs(depth.stamp - color.stamp), abs(depth.arrival_time - color.arrival_time)


class RgbdSynchronizer:
    """Accepts the two streams in any order. A frame receives late depth while it is referenced."""

    def __init__(self) -> None:
        self._last_stamp = inf
        self._color_intervals: deque[float] = deque(maxlen=_HISTORY_LENGTH - 1)
        self._depths: deque[StampedMessage] = deque(maxlen=_HISTORY_LENGTH)
        self._frames: WeakSet[Frame] = WeakSet()

    def add_color(self, color: StampedMessage) -> Frame:
        """Return a new frame for `color`, with its depth if that has already arrived."""
        if color.stamp > self._last_stamp:
            self._color_intervals.append(color.stamp - self._last_stamp)
        self._last_stamp = color.stamp
        color_period = (
            min(median(self._color_intervals), _MAX_COLOR_PERIOD_S)
            if self._color_intervals
            else _DEFAULT_PERIOD_S
        )
        depths = [
            depth
            for depth in self._depths
            if color.arrival_time - depth.arrival_time < _DEPTH_TIMEOUT_S
        ]
        depth_intervals = (later.stamp - earlier.stamp for earlier, later in pairwise(depths))
        # The shortest interval is the period: the longer ones span dropped depth images.
        depth_period = min((interval for interval in depth_intervals if interval > 0), default=0.0)
        frame = Frame(color, max(color_period, min(depth_period, _MAX_DEPTH_PERIOD_S)))
        for depth in depths:
            frame.update_depth(depth)
        self._frames.add(frame)
        return frame

    def mark_color_skipped(self) -> None:
        """Record that color frames were skipped, so that the gap is not measured as a period."""
        self._last_stamp = inf

    def add_depth(self, depth: StampedMessage) -> None:
        """Update the referenced frames with `depth`, and buffer it for later frames."""
        self._depths.append(depth)
        for frame in self._frames:
            frame.update_depth(depth)

    def has_depth(self, now: float) -> bool:
        """Return whether the depth stream is active at steady time `now`."""
        return bool(self._depths) and now - self._depths[-1].arrival_time < _DEPTH_TIMEOUT_S
