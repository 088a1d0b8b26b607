"""The tracker reports the requested object or LOST, and never another object."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from support.tracking_simulator import TrackingSimulator, interpolate_path

from ros_refexp.core.common import boxes
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Candidate
from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.tracking.tracker import Tracker

LEFT, MIDDLE, RIGHT, BACK = (50, 150), (160, 150), (270, 150), (160, 50)
TWO_CUPS = "red cup", "red cup"
RATES_HZ = 2, 5, 10, 30, 60


def assert_held(outcomes):
    assert "X" not in outcomes
    assert outcomes.count(".") <= 0.15 * len(outcomes), outcomes
    assert outcomes.endswith("+")


def test_ids_with_object_and_camera_motion_are_stable():
    simulator, seen = TrackingSimulator(*TWO_CUPS, "lime", "blue cup"), []
    for frame, position in enumerate(interpolate_path((90, 100), (280, 100))):
        simulator.process_frame(position, MIDDLE, RIGHT, BACK, pan=4 * frame)
        seen.append(simulator.get_ids())
    assert seen == [{0: 1, 1: 2, 2: 3, 3: 4}] * len(seen)


@pytest.mark.parametrize(("position", "expected_id"), [((60, 150), 1), (RIGHT, 4)])
def test_id_after_absence_is_kept_only_near_last_position(position, expected_id):
    simulator = TrackingSimulator("lime", "red cup", "blue cup")
    simulator.process_frame(LEFT, MIDDLE, None)
    simulator.process_frame(None, None, MIDDLE)
    simulator.process_frame(position, None, MIDDLE)
    assert simulator.get_ids() == {0: expected_id, 2: 3}


@pytest.mark.parametrize("frame_count", [8, 16, 40])
@pytest.mark.parametrize("depth", [-14, 14])
def test_target_passing_distractor_is_held(frame_count, depth):
    moving = interpolate_path(LEFT, (160, 150 + depth), RIGHT, frame_count=frame_count)
    assert_held(TrackingSimulator(*TWO_CUPS).run_paths(moving, [MIDDLE] * frame_count))
    assert_held(TrackingSimulator(*TWO_CUPS).run_paths([MIDDLE] * frame_count, moving))


@pytest.mark.parametrize("frame_count", [12, 31])
def test_target_crossing_distractor_is_held(frame_count):
    paths = (
        interpolate_path(LEFT, (270, 135), frame_count=frame_count),
        interpolate_path(RIGHT, (50, 165), frame_count=frame_count),
    )
    assert_held(TrackingSimulator(*TWO_CUPS).run_paths(*paths))
    assert_held(TrackingSimulator(*TWO_CUPS).run_paths(*paths[::-1]))


def create_orbits(turns, frame_count):
    """Return two paths that circle each other, from the left and from the right."""
    angles = np.linspace(0, 2 * np.pi * turns, frame_count)
    offsets = np.column_stack([60 * np.cos(angles), 30 * np.sin(angles)])
    return list(map(tuple, MIDDLE - offsets)), list(map(tuple, MIDDLE + offsets))


@pytest.mark.parametrize("pan", [0, 2])
@pytest.mark.parametrize("encoder_stride", [3, 8, 12])
def test_target_faster_than_encoder_is_held_through_skipped_frames(encoder_stride, pan):
    outcomes = TrackingSimulator(*TWO_CUPS).run_paths(
        *create_orbits(1.5, 49), pans=pan * np.arange(49), encoder_stride=encoder_stride
    )
    assert outcomes == "+" * (48 // encoder_stride)


def test_target_exchanged_between_encoded_frames_is_held():
    assert TrackingSimulator(*TWO_CUPS).run_paths(*create_orbits(1, 25), encoder_stride=12) == "++"


@pytest.mark.parametrize("first", range(1, 22, 4))
def test_target_with_dropped_frames_is_held(first):
    simulator, frames = TrackingSimulator(*TWO_CUPS), list(zip(*create_orbits(1, 25), strict=True))
    simulator.start_tracking(*frames[0])
    for positions in frames[1:-1]:
        simulator.skip_frame(*positions)
    del simulator.skipped[first : first + 2]
    simulator.process_frame(*frames[-1])
    assert simulator.get_outcome() == "+"


def test_target_with_dark_skipped_frames_is_held():
    simulator = TrackingSimulator(*TWO_CUPS)
    simulator.start_tracking(LEFT, RIGHT)
    dark = simulator.render_frame(LEFT, RIGHT)[0] // 8
    simulator.skipped = [(simulator.advance_clock(), dark) for _ in range(3)]
    simulator.process_frame(LEFT, RIGHT)
    assert simulator.get_outcome() == "+"


def test_skipped_frames_without_distractor_are_not_read():
    simulator = TrackingSimulator("red cup", "lime")
    simulator.start_tracking(LEFT, RIGHT)
    simulator.skipped = unread = iter([simulator.render_frame(BACK, RIGHT)[0]])
    simulator.process_frame(MIDDLE, RIGHT)
    assert (simulator.get_outcome(), len(list(unread))) == ("+", 1)


def test_skipped_frames_after_interrupt_are_ignored():
    simulator = TrackingSimulator(*TWO_CUPS)
    simulator.start_tracking(LEFT, MIDDLE)
    simulator.tracker.interrupt()
    simulator.skip_frame((55, 150), MIDDLE)
    simulator.process_frame((60, 150), MIDDLE)
    assert simulator.get_outcome() == "."


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_distractor_appearing_while_target_is_hidden_is_not_reported(rate_hz):
    first, distractor = [LEFT, *[None] * 6, *[LEFT] * 3], [None] * 3 + [RIGHT] * 7
    assert TrackingSimulator(*TWO_CUPS, rate_hz=rate_hz).run_paths(first, distractor) == "______+++"


def test_target_jumping_past_stationary_distractor_is_held():
    assert TrackingSimulator(*TWO_CUPS).run_paths([LEFT, RIGHT, RIGHT], [MIDDLE] * 3) == "++"


@pytest.mark.parametrize(("back", "expected"), [(LEFT, "+"), ((70, 150), "+"), (RIGHT, ".")])
@pytest.mark.parametrize("absent_count", [1, 30])
def test_target_after_absence_is_reported_only_near_last_position(back, expected, absent_count):
    outcomes = TrackingSimulator(*TWO_CUPS).run_paths(
        [LEFT, *[None] * absent_count, back], [MIDDLE] * (absent_count + 2)
    )
    assert outcomes == "_" * absent_count + expected


@pytest.mark.parametrize("other", ["red cup", "blue cup", "lime"])
def test_object_moving_to_target_position_is_not_reported(other):
    simulator = TrackingSimulator("red cup", other)
    outcomes = simulator.run_paths(
        [LEFT] + [None] * 15, [MIDDLE] * 2 + interpolate_path(MIDDLE, LEFT, LEFT, frame_count=14)
    )
    assert set(outcomes) == {"_"}
    assert simulator.tracker.target_id not in simulator.tracked.ids


@pytest.mark.parametrize("other", ["blue cup", "lime"])
def test_different_object_replacing_target_is_not_reported(other):
    assert (
        TrackingSimulator("red cup", other).run_paths([LEFT, None, None], [None, LEFT, LEFT])
        == "__"
    )


def test_distractor_jumping_to_vacated_position_is_not_reported():
    assert (
        TrackingSimulator(*TWO_CUPS).run_paths(
            [LEFT, None, None, None], [MIDDLE, MIDDLE, LEFT, LEFT]
        )
        == "___"
    )


def test_distractor_entering_after_request_is_not_reported():
    assert (
        TrackingSimulator(*TWO_CUPS).run_paths(
            [LEFT, LEFT, None, None], [None, RIGHT, RIGHT, RIGHT]
        )
        == "+__"
    )


@pytest.mark.parametrize("absent_count", [1, 5])
def test_target_after_joint_occlusion_stays_lost(absent_count):
    first, second = (
        [LEFT, *[None] * absent_count, *[RIGHT] * 20],
        [RIGHT, *[None] * absent_count, *[LEFT] * 20],
    )
    assert TrackingSimulator(*TWO_CUPS).run_paths(first, second) == "_" * absent_count + "." * 20


def test_target_reversing_at_distractor_is_not_swapped():
    first = interpolate_path(LEFT, MIDDLE, MIDDLE, LEFT, frame_count=25)
    assert "X" not in TrackingSimulator(*TWO_CUPS).run_paths(
        first, interpolate_path(RIGHT, MIDDLE, MIDDLE, RIGHT, frame_count=25)
    )


@pytest.mark.parametrize("stride", [20, 80])
def test_target_after_pan_to_distractor_and_back_is_held(stride):
    pans = np.r_[0:400:stride, 400:-1:-stride]
    assert_held(
        TrackingSimulator(*TWO_CUPS).run_paths(
            [MIDDLE] * len(pans), [(560, 150)] * len(pans), pans=pans
        )
    )


def test_distractor_appearing_while_target_is_out_of_view_is_not_reported():
    distractor = [None, None, (150, 150), (150, 150)]
    assert (
        TrackingSimulator(*TWO_CUPS).run_paths([LEFT] * 4, distractor, pans=[0, 80, 80, 80])
        == "___"
    )


def test_target_with_pan_by_distractor_spacing_is_held():
    row = [[(x, 150)] * 4 for x in (240, 0, 60, 120, 180, 300, 360, 420, 480)]
    assert TrackingSimulator(*["red cup"] * 9).run_paths(*row, pans=[0, 60, 120, 60]) == "+++"


def test_target_in_crowd_is_held_until_removed():
    crate = [[(x, y)] * 8 for x in range(40, 300, 48) for y in range(40, 220, 48)]
    target = crate.pop(14)[:4] + [None] * 4
    assert TrackingSimulator(*["red cup"] * 24).run_paths(target, *crate) == "+++____"


@pytest.mark.parametrize(("other", "outcome"), [("red cup", "."), ("lime", "+")])
def test_target_after_interrupt_is_held_only_without_distractor(other, outcome):
    simulator = TrackingSimulator("red cup", other)
    simulator.start_tracking(LEFT, RIGHT)
    simulator.tracker.interrupt()
    simulator.process_frame(RIGHT, LEFT)
    assert simulator.get_outcome() == outcome


@pytest.mark.parametrize("is_detectable", [True, False])
def test_unlisted_target_is_held(is_detectable):
    simulator = TrackingSimulator(*TWO_CUPS, is_listed=False, is_detectable=is_detectable)
    assert_held(simulator.run_paths([MIDDLE] * 8, [RIGHT] * 8, pans=range(0, 120, 15)))
    assert (
        simulator.tracked.get_object_id(simulator.tracker.target.box)
        == simulator.tracker.target_id
        > 0
    )


@pytest.mark.parametrize("is_listed", [True, False])
def test_follow_from_older_frame_tracks_requested_object(is_listed):
    simulator = TrackingSimulator(*TWO_CUPS, is_listed=is_listed)
    source_frame, left = simulator.process_frame(LEFT, MIDDLE), simulator.get_candidate(0)
    for position in interpolate_path(LEFT, BACK, RIGHT):
        simulator.process_frame(position, MIDDLE)
    object_id = simulator.tracker.follow(source_frame, left)
    assert simulator.get_outcome() == "+"
    assert (
        not is_listed or object_id == source_frame.get_object_id(left.box) == simulator.get_ids()[0]
    )


def test_follow_from_older_frame_after_removal_is_lost():
    simulator = TrackingSimulator(*TWO_CUPS)
    source_frame, left = simulator.process_frame(LEFT, MIDDLE), simulator.get_candidate(0)
    for position in interpolate_path(MIDDLE, LEFT):
        simulator.process_frame(None, position)
    simulator.tracker.follow(source_frame, left)
    assert simulator.get_outcome() == "_"


def test_repeated_follow_keeps_id_and_release_clears_target():
    simulator = TrackingSimulator(*TWO_CUPS)
    assert (
        simulator.start_tracking(LEFT, RIGHT)
        == simulator.start_tracking(LEFT, RIGHT)
        == simulator.get_ids()[0]
    )
    simulator.tracker.release()
    simulator.process_frame(LEFT, RIGHT)
    assert (simulator.tracker.target, simulator.tracker.target_id) == (None, 0)
    assert simulator.get_ids() == {0: 1, 1: 2}


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("encoder_stride", [1, 4])
def test_target_among_random_paths_is_not_swapped(seed, encoder_stride):
    random = np.random.default_rng(seed)
    paths = [
        interpolate_path(*random.uniform((20, 20), (300, 220), (3, 2)), frame_count=30)
        for _ in range(3)
    ]
    assert "X" not in TrackingSimulator(*["red cup"] * 3, seed=seed).run_paths(
        *paths, encoder_stride=encoder_stride
    )


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (500, 3), (1920, 1080)])
def test_update_with_extreme_boxes_and_image_sizes_keeps_ids_unique(size):
    simulator = TrackingSimulator(*TWO_CUPS)
    first = simulator.process_frame(LEFT, RIGHT)
    cells = replace(
        first.scene.cells, boxes=first.scene.cells.boxes * (size * 2) / (320, 240, 320, 240)
    )
    scene = Scene(cv2.resize(first.scene.image, size), cells)
    objects = replace(first.objects, cells=cells[np.arange(2)])
    for box in (Box(0, 0, 1, 1), Box(0, 0, *size), Box(size[0] - 1, 0, 1, size[1])):
        simulator.tracker.follow(
            simulator.tracker.update(scene, objects), Candidate(box, "object", 1.0)
        )
        assert len(set(simulator.tracker.update(scene, objects).ids)) == 2
        simulator.skipped = [scene.image, first.scene.image]
        assert len(set(simulator.process_frame(LEFT, RIGHT).ids)) == 2
        moved = Scene(scene.image, replace(cells, boxes=cells.boxes / 2))
        simulator.tracker.follow(
            simulator.tracker.update(scene, objects), Candidate(box, "object", 1.0)
        )
        assert len(set(simulator.tracker.update(moved, objects, [scene.image]).ids)) == 2


@pytest.mark.parametrize("rate_hz", RATES_HZ)
@pytest.mark.parametrize("half_turn_s", [0.3, 0.42, 0.7, 1.5])
def test_orbiting_cups_at_any_rate_are_not_swapped(rate_hz, half_turn_s):
    paths = create_orbits(1.5 / (2 * half_turn_s), round(1.5 * rate_hz) + 1)
    simulator = TrackingSimulator(*TWO_CUPS, rate_hz=rate_hz)
    outcomes = simulator.run_paths(*paths)
    assert "X" not in outcomes
    assert rate_hz < 30 or outcomes.endswith("+")


@pytest.mark.parametrize("rate_hz", [2, 5])
@pytest.mark.parametrize(("first_px", "second_px"), [(0, 4), (4, 0), (4, 4), (0, 16), (16, 0)])
def test_exchange_between_two_frames_loses_target_and_ids(rate_hz, first_px, second_px):
    simulator = TrackingSimulator(*TWO_CUPS, rate_hz=rate_hz)
    outcomes = simulator.run_paths(
        [(100, 150), *[(160, 150 + first_px)] * 2], [MIDDLE, *[(100, 150 + second_px)] * 2]
    )
    assert outcomes == ".."
    assert set(simulator.get_ids().values()).isdisjoint({1, 2})


def test_target_splitting_into_two_over_long_interval_is_lost():
    simulator = TrackingSimulator(*TWO_CUPS, rate_hz=3)
    assert simulator.run_paths([MIDDLE, RIGHT], [None, (140, 150)]) == "."


@pytest.mark.parametrize("rate_hz", RATES_HZ)
@pytest.mark.parametrize("pan_px", [0, 2])
def test_target_among_stationary_distractors_is_held_at_any_rate(rate_hz, pan_px):
    simulator = TrackingSimulator(*["red cup"] * 3, "lime", rate_hz=rate_hz)
    paths = [[position] * 20 for position in (MIDDLE, (220, 150), (110, 160))]
    lime = interpolate_path((80, 50), (280, 50), frame_count=20)
    assert simulator.run_paths(*paths, lime, pans=pan_px * np.arange(20)) == "+" * 19


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_distinctive_moving_target_is_held_at_any_rate(rate_hz):
    path = interpolate_path(LEFT, BACK, RIGHT, frame_count=rate_hz + 1)
    simulator = TrackingSimulator("red cup", "blue cup", rate_hz=rate_hz)
    assert simulator.run_paths(path, [MIDDLE] * len(path)) == "+" * rate_hz


@pytest.mark.parametrize("rate_hz", RATES_HZ)
def test_distractor_appearing_as_target_is_covered_is_not_reported(rate_hz):
    simulator = TrackingSimulator(*TWO_CUPS, "board", rate_hz=rate_hz)
    assert simulator.run_paths([LEFT] * 3, [None, RIGHT, RIGHT], [None, LEFT, LEFT]) == "__"


@pytest.mark.parametrize("step_s", [0, 1e-9, -1 / 30, -60, 3600, np.nan])
@pytest.mark.parametrize(("other", "expected"), [("red cup", "..."), ("lime", "+++")])
def test_repeated_or_jumping_stamp_loses_only_ambiguous_target(step_s, other, expected):
    simulator, outcomes = TrackingSimulator("red cup", other), ""
    simulator.start_tracking((100, 150), MIDDLE)
    simulator.stamp_s += step_s - simulator.period_s
    for _ in range(3):
        simulator.process_frame((164, 150), (104, 150))
        outcomes += simulator.get_outcome()
    assert outcomes == expected


def test_constant_stamps_hold_target_among_stationary_distractors():
    simulator = TrackingSimulator(*TWO_CUPS)
    simulator.period_s = simulator.stamp_s = 0
    assert simulator.run_paths([LEFT] * 7, [MIDDLE] * 7, encoder_stride=2) == "+++"


def test_update_without_stamps_assumes_default_interval():
    simulator = TrackingSimulator(*TWO_CUPS)
    simulator.advance_clock = lambda: None
    frames = list(zip(*create_orbits(0.5, 13), strict=True))
    simulator.start_tracking(*frames[0])
    simulator.skipped = [simulator.render_frame(*positions)[0] for positions in frames[1:-1]]
    simulator.process_frame(*frames[-1])
    assert simulator.get_outcome() == "+"


@pytest.mark.parametrize(("is_marked", "expected"), [(True, "+"), (False, ".")])
def test_long_still_period_is_a_gap_only_without_mark_unchanged(is_marked, expected):
    simulator = TrackingSimulator(*TWO_CUPS)
    simulator.start_tracking(LEFT, MIDDLE)
    for _ in range(300):
        stamp_s = simulator.advance_clock()
        if is_marked:
            simulator.tracker.mark_unchanged(stamp_s)
    simulator.process_frame((54, 150), (164, 150))
    assert simulator.get_outcome() == expected


def track_with_encoder(pipeline, images, box, rate_hz):
    tracker = Tracker()
    for index, scene in enumerate(map(pipeline.see, images)):
        tracked = tracker.update(scene, pipeline.objects(scene), stamp_s=index / rate_hz)
        if index == 0:
            tracker.follow(tracked, Candidate(box, "object", 1.0))
    return tracker.target


def test_real_cup_circled_by_distractor_is_held(pipeline, data_directory):
    video = cv2.VideoCapture(str(data_directory / "videos" / "02_cups.mp4"))
    images = [cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2RGB) for _ in range(85)][46::2]
    cup = Box(315, 290, 145, 236)
    target = track_with_encoder(pipeline, images, cup, rate_hz=15)
    assert boxes.compute_iou(target.box.corners[None], cup.corners[None]) > 0.7


def test_real_object_during_pan_is_held(pipeline, garage_image):
    images = [garage_image[:360, left : left + 480] for left in (240, 180, 120, 60)]
    tank = Box(90, 160, 160, 80)
    target = track_with_encoder(pipeline, images, tank, rate_hz=5)
    assert boxes.compute_iou(target.box.corners[None], tank._replace(x=270).corners[None]) > 0.6
