"""Buffer the frames that arrive while the encoder is busy, for the tracker."""

from typing import Any

import numpy as np

from ros_refexp.core.streams.synchronization import Frame, StampedMessage

_MAX_FRAME_COUNT = 16
"""How many frames are kept."""
_MAX_BYTE_COUNT = 48 << 20
"""Their total size, except that two frames are always kept."""


class SkippedFrameBuffer:
    """Image messages in order of arrival. Past its limits, it drops frames evenly over time."""

    def __init__(self) -> None:
        self._images: list[StampedMessage] = []

    def add_frame(self, frame: Frame) -> None:
        """Append `frame`, and drop those that leave the smallest gaps if a limit is exceeded."""
        images, byte_count = self._images, max(len(frame.color.message.data), 1)
        images.append(frame.color)
        while len(images) > np.clip(_MAX_BYTE_COUNT // byte_count, 2, _MAX_FRAME_COUNT):
            arrivals = np.array([image.arrival_time for image in images])
            del images[1 + np.argmin(arrivals[2:] - arrivals[:-2])]

    def take_messages(self, until: Frame, max_count: int) -> list[Any]:
        """Return up to `max_count` evenly spaced messages that arrived before `until`.

        Only those that arrived after it stay in the buffer.
        """
        earlier = [image for image in self._images if image.arrival_time < until.arrival_time]
        self._images = [image for image in self._images if image.arrival_time > until.arrival_time]
        indices = np.linspace(-1, len(earlier), min(max_count, len(earlier)) + 2)[1:-1]
        return [earlier[round(index)].message for index in indices]
