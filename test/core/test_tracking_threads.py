"""`follow`, `set_target` and `release` overlap an `update` without waiting for it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest
from support.tracking_simulator import TrackingSimulator

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Status

LEFT, RIGHT = (50, 150), (270, 150)
TIMEOUT_S = 10


@contextmanager
def block_update(simulator, *positions):
    """Run an `update` on another thread, blocked in reading `skipped` until the body ends."""
    is_reading, may_continue = Event(), Event()

    def read_skipped():
        is_reading.set()
        assert may_continue.wait(TIMEOUT_S), "the body waited for the update"
        yield from ()

    simulator.skipped = read_skipped()
    with ThreadPoolExecutor(1) as executor:
        update = executor.submit(simulator.process_frame, *positions)
        assert is_reading.wait(TIMEOUT_S)
        yield
        may_continue.set()
        update.result()


def test_release_during_update_is_not_undone():
    simulator = TrackingSimulator("red cup", "red cup")
    simulator.start_tracking(LEFT, RIGHT)
    with block_update(simulator, (53, 150), RIGHT):
        simulator.tracker.release()
        assert (simulator.tracker.newest.target, simulator.tracker.newest.target_id) == (None, 0)
    assert simulator.tracker.newest is simulator.tracked
    assert (simulator.tracked.target, simulator.tracked.target_id) == (None, 0)


@pytest.mark.parametrize("is_listed", [True, False])
def test_follow_during_update_tracks_new_target_into_that_frame(is_listed):
    simulator = TrackingSimulator("red cup", "red cup", is_listed=is_listed)
    old_id = simulator.start_tracking(LEFT, RIGHT)
    source_frame, right = simulator.tracker.newest, simulator.get_candidate(1)
    with block_update(simulator, LEFT, (264, 150)):
        new_id = simulator.tracker.follow(source_frame, right)
        assert simulator.tracker.target == right
    assert simulator.tracked.target_id == new_id != old_id
    assert simulator.tracked.target.box.x == pytest.approx(right.box.x - 6, abs=2)


def test_identify_candidates_returns_listed_ids_and_zero_for_unlisted_box():
    tracked = TrackingSimulator("red cup", "red cup").process_frame(LEFT, RIGHT)
    left, right = (tracked.get_candidate(object_id) for object_id in (1, 2))
    assert (left.object_id, right.object_id) == (1, 2)
    boxes = right.box, Box(0, 0, 4, 4), left.box
    answer = Answer(Status.AMBIGUOUS, "", candidates=tuple(Candidate(b, "", 1.0) for b in boxes))
    identified = tracked.identify_candidates(answer)
    assert [candidate.object_id for candidate in identified.candidates] == [2, 0, 1]
    assert tracked.identify_candidates(Answer(Status.NOT_FOUND, "")).candidates == ()


def test_prepare_target_without_commit_changes_nothing():
    simulator = TrackingSimulator("red cup", "red cup")
    simulator.start_tracking(LEFT, RIGHT)
    newest = simulator.tracker.newest
    prepared = simulator.tracker.prepare_target(newest, simulator.get_candidate(1))
    assert (prepared.target_id, prepared.tracked.target) == (2, simulator.get_candidate(1))
    assert simulator.tracker.newest is newest
    assert simulator.process_frame(LEFT, RIGHT).target_id == 1
    assert simulator.get_outcome() == "+"


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("is_still", [True, False])
def test_set_target_after_newer_frame_keeps_the_prepared_object(is_listed, is_still):
    simulator = TrackingSimulator("red cup", "red cup", is_listed=is_listed)
    prepared = simulator.tracker.prepare_target(
        simulator.process_frame(LEFT, RIGHT), simulator.get_candidate(0)
    )
    newer = simulator.process_frame((55, 150), RIGHT)
    tracked = simulator.tracker.set_target(prepared)
    assert (tracked.scene, tracked.target_id) == (newer.scene, prepared.target_id)
    assert (tracked.target is not None) == is_listed
    tracked = (
        simulator.tracker.mark_unchanged()
        if is_still
        else simulator.process_frame((60, 150), RIGHT)
    )
    assert (simulator.get_outcome(), tracked.target_id) == ("+", prepared.target_id)
