"""Measure description generation on labeled objects, and the dialogue on ambiguous requests.

Usage: python benchmarks/descriptions.py DATA [--photos N | --set-aside] [--save FILE]
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, compute_centers, compute_iou
from ros_refexp.core.dialogue.manager import Dialogue, DialogueCallbacks
from ros_refexp.core.spatial.ordinals import ORDINALS
from ros_refexp.pipeline import Box, Description, Options, Pipeline, Scene, Status, read_image
from ros_refexp.training.datasets.corpus import TRAIN_SPLIT, Case, Corpus, group_by_image
from ros_refexp.training.datasets.jsonl_reader import read_corpus

REFCOCO_SOURCES = ("refcoco", "refcocoplus", "refcocog")
REQUESTS_PATH = Path(__file__).parents[1] / "labels" / "requests.jsonl"

CaseSets = dict[str, list[list[Case]]]
"""For each named set, the cases grouped by image."""


class DescribedTarget(NamedTuple):
    """The description of one target, and its image."""

    image: str
    description: Description


def describe_targets(
    pipeline: Pipeline, scene: Scene, cases: list[Case]
) -> Iterator[DescribedTarget]:
    """Describe each distinct object that is the single target of a case."""
    target_boxes = [case.boxes[0] for case in cases if case.expected_status in (None, Status.FOUND)]
    for index, corners in enumerate(target_boxes):
        if (compute_iou(corners[None], np.reshape(target_boxes[:index], (-1, 4))) < 0.8).all():
            (description,) = pipeline.describe(scene, Box.from_corners(corners))
            yield DescribedTarget(cases[0].image, description)


def format_position_replies(boxes: Floats) -> list[str]:
    """Return, for each box, the position reply of a user who sees exactly `boxes`."""
    centers = compute_centers(boxes)
    axis = int(np.ptp(centers[:, 1]) > np.ptp(centers[:, 0]))
    start, end = (("left", "right"), ("top", "bottom"))[axis]
    replies = {rank: f"the {ordinal} from the {start}" for rank, ordinal in enumerate(ORDINALS)}
    replies |= {1: "the middle one"} if len(boxes) == 3 else {}
    replies |= {0: f"the {start} one", len(boxes) - 1: f"the {end} one"}
    return [replies.get(rank, "another one") for rank in centers[:, axis].argsort().argsort()]


def simulate_dialogues(pipeline: Pipeline, scene: Scene, case: Case) -> Iterator[tuple[str, bool]]:
    """Yield the outcomes of one reply, with each object of an ambiguous case as the target."""
    command = pipeline.parse(case.text)
    answer = pipeline.ground(scene, command)
    yield "ambiguous cases asked about", answer.status is Status.AMBIGUOUS
    if answer.status is not Status.AMBIGUOUS:
        return
    callbacks = DialogueCallbacks(
        lambda query, boxes: pipeline.ground(scene, query, among=boxes),
        cache(lambda box: pipeline.describe(scene, box)[0]),
    )
    for target_corners, position_reply in zip(
        case.boxes, format_position_replies(case.boxes), strict=True
    ):
        for strategy in ("its place", "the phrase offered for it, or else its place"):
            dialogue = Dialogue(pipeline.parse)
            turn = dialogue.respond_to_request(command, answer, callbacks, 0)
            offers = turn.reply.removeprefix("Do you mean ").replace(" or ", ", ").split(", ")
            pairs = zip(offers, turn.answer.candidates, strict=False)
            quoted_offers = [
                text
                for text, candidate in pairs
                if _is_same_object(candidate.box, target_corners) and "another" not in text
            ]
            text = quoted_offers[0] if quoted_offers and "offered" in strategy else position_reply
            box = (
                resolved_turn.answer.box
                if (resolved_turn := dialogue.resolve_reply(text, 1))
                else None
            )
            yield f"settled by {strategy}", box is not None and _is_same_object(box, target_corners)
            yield (
                f"wrong target after {strategy}",
                box is not None and not _is_same_object(box, target_corners),
            )


def _is_same_object(box: Box, corners: Floats) -> bool:
    return bool(compute_iou(box.corners[None], corners[None])[0, 0] >= SAME_OBJECT_IOU)


def evaluate_images(
    pipeline: Pipeline, corpus: Corpus, image_cases: Iterable[list[Case]]
) -> list[DescribedTarget]:
    """Print the metrics for `image_cases`, and return the descriptions."""
    targets: list[DescribedTarget] = []
    outcomes: list[tuple[str, bool]] = []
    for cases in image_cases:
        scene = pipeline.see(read_image(corpus.image_paths[cases[0].image]))
        targets += describe_targets(pipeline, scene, cases)
        for case in cases:
            if case.expected_status is Status.AMBIGUOUS:
                outcomes += simulate_dialogues(pipeline, scene, case)
    unambiguous_phrases = [
        (target.image, target.description.expression)
        for target in targets
        if target.description.unambiguous
    ]
    outcomes += [("targets unambiguous", target.description.unambiguous) for target in targets]
    counts = Counter(outcomes)
    for name in dict.fromkeys(name for name, _ in outcomes):
        total = counts[name, True] + counts[name, False]
        successes = counts[name, True]
        print(f"  {name}: {successes} of {total}, {successes / total:.1%}")
    duplicate_count = len(unambiguous_phrases) - len(set(unambiguous_phrases))
    print(f"  same unambiguous phrase twice in a photo: {duplicate_count}")
    word_counts = [len(target.description.expression.split()) for target in targets]
    print(f"  median words: {median(word_counts)}")
    return targets


def load_held_out_sets(data_directory: Path, image_count: int | None) -> tuple[Corpus, CaseSets]:
    """Return the table-top requests, and a sample of the val and test images."""
    files = [
        *(data_directory / f"{name}.jsonl.gz" for name in REFCOCO_SOURCES),
        data_directory / "tabletop" / "cases.jsonl",
    ]
    corpus = read_corpus(files, [data_directory / "photos"], None)
    cases = [case for case in corpus.cases if case.image in corpus.image_paths]
    held_out = list(group_by_image(case for case in cases if case.split != TRAIN_SPLIT).values())
    sample_indices = np.random.default_rng(0).permutation(len(held_out))[:image_count]
    return corpus, {
        "table-top": list(
            group_by_image(case for case in cases if case.source not in REFCOCO_SOURCES).values()
        ),
        "val and test": [held_out[index] for index in sample_indices],
    }


def load_development_sets(data_directory: Path) -> tuple[Corpus, CaseSets]:
    """Return the robot-style requests of the validation split, which is used for tuning."""
    corpus = read_corpus(
        [REQUESTS_PATH],
        [data_directory / "photos", data_directory],
        data_directory / "instances.jsonl.gz",
    )
    validation_images = corpus.select_validation_images()
    image_cases = group_by_image(case for case in corpus.cases if case.image in validation_images)
    return corpus, {"set aside": list(image_cases.values())}


def main() -> None:
    """Measure on the table-top requests, and on a sample of the held-out RefCOCO images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=int, help="how many held-out images; default: all")
    parser.add_argument("--set-aside", action="store_true", help="use the validation split")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--save", type=Path, help="write each description, as JSON Lines")
    arguments = parser.parse_args()
    if arguments.set_aside:
        corpus, case_sets = load_development_sets(arguments.data)
    else:
        corpus, case_sets = load_held_out_sets(arguments.data, arguments.photos)
    pipeline, rows = Pipeline(Options(threads=arguments.threads)), []
    for name, image_cases in case_sets.items():
        print(f"{name}: {len(image_cases)} photos")
        rows += [
            {
                "set": name,
                "image": str(corpus.image_paths[target.image]),
                **vars(target.description),
            }
            for target in evaluate_images(pipeline, corpus, image_cases)
        ]
    if arguments.save:
        arguments.save.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
