"""Count how often the target is held, and how often another object is reported instead.

Usage: python benchmarks/tracking.py DATA [--cache DIRECTORY] [--only NAME ...]
"""

import argparse
import hashlib
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sequences
from sequences import RATE_HZ, Frame

from ros_refexp.core.common import boxes
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Candidate
from ros_refexp.core.perception.scene import Objects, Scene
from ros_refexp.core.tracking.tracker import Tracker
from ros_refexp.pipeline import Pipeline

MIN_VISIBLE_FRACTION = 0.7
"""From this unoccluded fraction, the target counts as visible."""
EncodedSequence = list[tuple[Frame, Scene, Objects]]
"""Each frame with its encoder output and its listed objects."""


class Sampling(NamedTuple):
    """Which frames of a sequence the tracker receives."""

    camera_stride: int
    """The camera delivers one frame in this many."""
    encoder_stride: int = 1
    """One delivered frame in this many is encoded. The others are passed as skipped."""

    def __str__(self) -> str:
        return f"{RATE_HZ / self.camera_stride:g} Hz, 1 in {self.encoder_stride} encoded"


SAMPLINGS = Sampling(1), Sampling(1, 4), Sampling(3), Sampling(6), Sampling(15)
"""The samplings at which every sequence is tracked."""


def is_correct(box: Box, frame: Frame, target: int) -> bool:
    """Return whether `box` is on the target, and does not clearly fit another object better."""
    truth = frame.boxes.clip(0, frame.image.shape[1::-1] * 2)
    overlaps = boxes.compute_iou(box.corners[None], truth)[0]
    is_on_target = boxes.compute_containment(box.corners[None], truth)[0, target] > 0.3
    return bool(is_on_target and overlaps.max() < max(0.5, overlaps[target] + 0.2))


def classify_outcome(box: Box | None, frame: Frame, target: int) -> str:
    """Return `+` if the target is held, `.` if it is lost, `_` if it is hidden, `X` if wrong."""
    if box and not is_correct(box, frame, target):
        return "X"
    return "_" if frame.visible_fractions[target] < MIN_VISIBLE_FRACTION else "+" if box else "."


def track_object(sequence: EncodedSequence, target: int, sampling: Sampling) -> str:
    """Track one object from its true box, and return the outcome of each later encoded frame."""
    sequence, stride = sequence[:: sampling.camera_stride], sampling.encoder_stride
    period_s, tracker, outcomes = sampling.camera_stride / RATE_HZ, Tracker(), ""
    frame, scene, objects = sequence[0]
    candidate = Candidate(Box.from_corners(frame.boxes[target]), "target", 1.0)
    tracker.follow(tracker.update(scene, objects, stamp_s=0.0), candidate)
    for index in range(stride, len(sequence), stride):
        frame, scene, objects = sequence[index]
        skipped = ((i * period_s, sequence[i][0].image) for i in range(index - stride + 1, index))
        located = tracker.update(scene, objects, skipped, index * period_s).target
        outcomes += classify_outcome(located and located.box, frame, target)
    return outcomes


def track_all_objects(sequence: EncodedSequence, sampling: Sampling, limit: int) -> Iterator[str]:
    """Track up to `limit` fully visible objects from each phase of `sampling`."""
    stride = sampling.camera_stride * sampling.encoder_stride
    for start in range(min(stride, len(sequence) - stride)):
        for target in np.flatnonzero(sequence[start][0].visible_fractions > 0.95)[:limit]:
            yield track_object(sequence[start:], target, sampling)


def print_row(name: str, runs: list[str]) -> None:
    """Print the summary of `runs`."""
    counts = Counter("".join(runs))
    visible_count = counts["+"] + counts["."] + counts["X"]
    held = f"{counts['+'] / max(visible_count, 1):.1%} of {visible_count}"
    wrong_run_count = sum("X" in run for run in runs)
    print(f"{name} | {len(runs)} | {held} | {wrong_run_count} | {counts['X']}", flush=True)


def encode_sequence(
    pipeline: Pipeline, frames: Iterable[Frame], cache: Path | None
) -> EncodedSequence:
    """Encode `frames`. The directory `cache` keeps each result under a hash of the pixels."""
    encoded = []
    for frame in frames:
        path = cache and cache / f"{hashlib.sha256(frame.image.tobytes()).hexdigest()}.pickle"
        if path and path.exists():
            cells, objects = pickle.loads(path.read_bytes())
        else:
            scene = pipeline.see(frame.image)
            cells, objects = scene.cells, pipeline.objects(scene)
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(pickle.dumps((cells, objects)))
        encoded.append((frame, Scene(frame.image, cells), objects))
    return encoded


def generate_sequences(name: str, data_directory: Path) -> Iterator[Iterable[Frame]]:
    """Yield the sequences of the group `name`."""
    if name in ("distractors", "exchanges"):
        scenarios = sequences.SCENARIOS | sequences.UNOBSERVABLE_SCENARIOS
        rendered = sequences.render_scenarios(data_directory, scenarios.values(), seed=2)
        for scenario_name, frames in zip(scenarios, rendered, strict=True):
            if (scenario_name in sequences.SCENARIOS) == (name == "distractors"):
                yield frames
    elif name == "stationary":
        for seed in range(10, 14):
            yield from sequences.render_scenarios(
                data_directory, [sequences.STATIONARY_SCENARIO], seed
            )
    elif name in ("shuffles", "held-out-shuffles"):
        for seed in range(6) if name == "shuffles" else range(20, 24):
            yield from sequences.render_scenarios(
                data_directory, [sequences.create_shuffle(seed)], seed
            )
    elif name == "pans":
        yield from sequences.render_pans(data_directory, count=12, remainder=1)
    elif name == "cups":
        frames = list(sequences.read_cups(data_directory))
        yield from (frames, frames[::-1])
    else:
        frames = list(sequences.read_table(data_directory))
        yield from (frames[32:], frames[::-1])  # From a frame that shows most objects.


MAX_TARGET_COUNTS = {
    "stationary": 3,
    "distractors": 2,
    "exchanges": 2,
    "shuffles": 2,
    "held-out-shuffles": 2,
    "pans": 4,
    "cups": 3,
    "table": 8,
}
"""For each group of sequences, how many objects are tracked in turn."""


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the directory with photos/, rgbd/, robot_views/ and videos/"
    )
    parser.add_argument("--cache", type=Path, help="a directory for encoder outputs of one model")
    parser.add_argument("--only", nargs="+", choices=MAX_TARGET_COUNTS, default=MAX_TARGET_COUNTS)
    arguments = parser.parse_args()
    print("sequences | runs | held where visible | runs ever wrong | frames wrong")
    with Pipeline() as pipeline:
        for name in arguments.only:
            runs: dict[Sampling, list[str]] = {sampling: [] for sampling in SAMPLINGS}
            for frames in generate_sequences(name, arguments.data):
                sequence = encode_sequence(pipeline, frames, arguments.cache)
                for sampling in SAMPLINGS:
                    runs[sampling] += track_all_objects(sequence, sampling, MAX_TARGET_COUNTS[name])
            for sampling in SAMPLINGS:
                print_row(f"{name}, {sampling}", runs[sampling])


if __name__ == "__main__":
    main()
