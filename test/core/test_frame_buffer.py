"""Skipped frames are buffered within limits, and stay evenly spaced in time."""

from types import SimpleNamespace

import numpy as np
import pytest

from ros_refexp.core.streams.frame_buffer import SkippedFrameBuffer
from ros_refexp.core.streams.synchronization import Frame, StampedMessage


def create_frame(index, byte_count=100):
    message = SimpleNamespace(data=range(byte_count), index=index)
    return Frame(StampedMessage(message, index / 30, index), 1 / 30)


def fill_buffer(frame_count, byte_count=100):
    buffer = SkippedFrameBuffer()
    for index in range(frame_count):
        buffer.add_frame(create_frame(index, byte_count))
    return buffer


def take_indices(buffer, until, max_count=99):
    return [message.index for message in buffer.take_messages(create_frame(until), max_count)]


def test_take_returns_each_frame_once_without_the_encoded_one():
    buffer = fill_buffer(8)
    assert [take_indices(buffer, until) for until in (3, 7, 8)] == [[0, 1, 2], [4, 5, 6], []]


@pytest.mark.parametrize(("max_count", "expected"), [(0, []), (1, [3]), (3, [1, 3, 5])])
def test_take_with_max_count_returns_evenly_spaced_frames(max_count, expected):
    assert take_indices(fill_buffer(8), 7, max_count) == expected


@pytest.mark.parametrize(
    ("byte_count", "expected_count"), [(0, 16), (1920 * 1080 * 3, 8), (10**8, 2)]
)
def test_add_past_limits_keeps_evenly_spaced_frames(byte_count, expected_count):
    indices = take_indices(fill_buffer(100, byte_count), 100)
    assert (len(indices), indices[0], indices[-1]) == (expected_count, 0, 99)
    assert np.diff(indices).max() <= 2 * 99 / (expected_count - 1)
