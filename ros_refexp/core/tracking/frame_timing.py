"""Convert frame stamps, which may be missing, constant or discontinuous, to intervals."""

from itertools import pairwise
from math import inf
from typing import NamedTuple

from ros_refexp.core.common.arrays import Image
from ros_refexp.core.tracking.skipped_frame_matcher import SkippedFrameSource
from ros_refexp.core.tracking.tracker_config import TrackerConfig


class SkippedFrames(NamedTuple):
    """The images between two encoded frames."""

    images: list[Image]
    intervals_s: list[float]
    """The interval before each image, and then the one after the last."""


def compute_interval_s(start_s: float | None, end_s: float | None, config: TrackerConfig) -> float:
    """Return the time between two stamps, or infinity if they show an interruption."""
    if start_s is None or end_s is None:
        return config.default_interval_s
    interval_s = end_s - start_s
    if abs(interval_s) < config.min_interval_s:
        return config.unknown_interval_s
    return interval_s if 0 < interval_s <= config.max_interval_s else inf


def read_skipped_frames(
    skipped: SkippedFrameSource, start_s: float | None, end_s: float | None, config: TrackerConfig
) -> SkippedFrames:
    """Read the frames between `start_s` and `end_s`. Those without stamps are evenly spaced."""
    frames = list(skipped)
    if start_s is None or end_s is None:
        frames = [frame[1] if isinstance(frame, tuple) else frame for frame in frames]
        start_s, end_s = 0.0, (len(frames) + 1) * config.default_interval_s
    period_s = (end_s - start_s) / (len(frames) + 1)
    stamps_s, images = [start_s], []
    for index, frame in enumerate(frames, 1):
        stamp_s, image = frame if isinstance(frame, tuple) else (start_s + index * period_s, frame)
        if image is not None:
            stamps_s.append(stamp_s)
            images.append(image)
    stamp_pairs = pairwise([*stamps_s, end_s])
    return SkippedFrames(images, [compute_interval_s(*pair, config) for pair in stamp_pairs])
