"""`RgbdSynchronizer` pairs each color frame with the depth image nearest in time."""

import pytest

from ros_refexp.core.streams.synchronization import RgbdSynchronizer, StampedMessage


def make_message(stamp, arrival_time=0.0):
    return StampedMessage(None, stamp, arrival_time)


def make_synchronizer(period):
    synchronizer = RgbdSynchronizer()
    for index in range(-5, 0):
        synchronizer.add_color(make_message(10 + index * period))
    return synchronizer


@pytest.mark.parametrize("period", [1 / 60, 1 / 30, 0.2])
def test_synchronizer_depth_before_or_after_color_selects_nearest(period):
    synchronizer = make_synchronizer(period)
    synchronizer.add_depth(make_message(10 - 0.7 * period))
    frame = synchronizer.add_color(make_message(10))
    assert (frame.depth.stamp, frame.is_depth_final) == (10 - 0.7 * period, False)
    synchronizer.add_depth(make_message(10 + 0.3 * period))
    synchronizer.add_depth(make_message(10 + 0.8 * period))
    assert (frame.depth.stamp, frame.is_depth_final) == (10 + 0.3 * period, True)


@pytest.mark.parametrize(("period", "skew"), [(1 / 30, -1 / 30), (1 / 30, 0.05), (5.0, 1.0)])
def test_add_depth_from_another_frame_is_ignored(period, skew):
    synchronizer = make_synchronizer(period)
    frame = synchronizer.add_color(make_message(10))
    synchronizer.add_depth(make_message(10 + skew))
    assert frame.depth is None


def test_mark_color_skipped_keeps_measured_period():
    synchronizer = make_synchronizer(1 / 30)
    for index in range(20):
        synchronizer.mark_color_skipped()
        frame = synchronizer.add_color(make_message(10 + index / 10))
    assert frame.period == pytest.approx(1 / 30)


def test_add_color_with_half_rate_depth_pairs_previous_depth():
    synchronizer = make_synchronizer(1 / 30)
    for index in range(-8, 0, 2):
        synchronizer.add_depth(make_message(10 + (index + 1) / 30))
    assert synchronizer.add_color(make_message(10)).depth.stamp == 10 - 1 / 30


def test_add_depth_without_stamps_pairs_by_arrival_time():
    synchronizer = RgbdSynchronizer()
    frame = synchronizer.add_color(make_message(0, arrival_time=100))
    for arrival_time in (100.01, 100.5):
        synchronizer.add_depth(make_message(0, arrival_time))
    assert frame.depth.arrival_time == 100.01


def test_add_color_after_depth_timeout_has_no_depth():
    synchronizer = RgbdSynchronizer()
    synchronizer.add_depth(make_message(0, arrival_time=100))
    assert synchronizer.add_color(make_message(0, arrival_time=100.1)).depth
    assert synchronizer.add_color(make_message(0, arrival_time=105)).depth is None
    assert not synchronizer.has_depth(105)
