"""The speed benchmark's input images and requests, and its timer."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from time import perf_counter
from typing import TypeAlias

import numpy as np
from endurance import create_video
from skimage.data import coffee

from ros_refexp.core.common.arrays import Image
from ros_refexp.core.common.images import resize_image
from ros_refexp.core.common.results import Status
from ros_refexp.pipeline import read_image
from ros_refexp.ros.testing.camera_publisher import CameraMessages
from ros_refexp.ros.testing.sample_scene import load_sample_scene
from ros_refexp.training.datasets.jsonl_reader import read_corpus

Samples: TypeAlias = dict[str, list[float]]
"""Measurements by name. Times are in seconds."""
ImageRequests: TypeAlias = list[tuple[Image, list[str]]]
"""Images, each with requests for objects that are in it."""
Size: TypeAlias = tuple[int, int]
"""Width and height in pixels."""

SIZES = ((320, 240), (640, 480), (1920, 1080), (3840, 2160))
"""The image sizes that are timed."""
VGA = SIZES[1]
"""The default image size."""
TARGET_TEXT = "the red motorcycle"
"""A request with one match in the sample scene."""
_DEFAULT_REQUESTS = (
    *(TARGET_TEXT, "the wooden bench", "pick up the box on the top shelf", "the front wheel"),
    *("the bicycle behind the bench", "hand me the black seat", "the back wheel", "the headlight"),
)
"""The requests used without a case file."""
_ADJECTIVES = "old new tall round striped shiny dusty heavy woven dented folded wet".split()  # noqa: SIM905
_MATERIALS = "tin oak clay glass paper rubber steel cork brass wax wool stone".split()  # noqa: SIM905
_NOUNS = "flask crate ladle funnel mallet tray beaker clamp spool whisk".split()  # noqa: SIM905
_UNUSED_PHRASES = [" ".join(words) for words in product(_ADJECTIVES, _MATERIALS, _NOUNS)]
"""Phrases that are each used once, so that no embedding is cached."""
random.Random(0).shuffle(_UNUSED_PHRASES)


@contextmanager
def record_time(samples: Samples, name: str) -> Iterator[None]:
    """Append the block's duration in seconds to `samples[name]`."""
    start_time = perf_counter()
    yield
    samples[name].append(perf_counter() - start_time)


def format_size(size: Size) -> str:
    """Return `size` as WIDTHxHEIGHT."""
    return "{}x{}".format(*size)


@cache
def get_video(size: Size) -> list[CameraMessages]:
    """Return a loop of RGB-D frames from a camera that pans over the sample scene."""
    return create_video(*size, is_panning=True)


def create_cup_grid(row_count: int) -> Image:
    """Return a 640x480 image of `row_count` by `row_count` cups."""
    cup = np.pad(coffee()[15:310, 165:415], ((15, 15), (60, 60), (0, 0)), constant_values=200)
    return resize_image(np.tile(cup, (row_count, row_count, 1)), *VGA)


def generate_new_text(length: str) -> str:
    """Return a `short` or `long` request, none of whose phrases has been used before."""
    if length == "short":
        return f"the {_UNUSED_PHRASES.pop()}"
    target, first, second = (_UNUSED_PHRASES.pop() for _ in range(3))
    return (
        f"robot, could you please bring me the {target} that is standing between the "
        f"{first} and the {second} on the left, and put it on the table"
    )


def read_requests(cases_path: Path | None) -> ImageRequests:
    """Return the requests of a case file that have one answer, or the default requests."""
    if cases_path is None:
        return [(load_sample_scene()[0], list(_DEFAULT_REQUESTS))]
    corpus, texts = read_corpus([cases_path], [], None), defaultdict(list)
    for case in corpus.cases:
        if case.expected_status in (Status.FOUND, None):
            texts[case.image].append(case.text)
    return [(read_image(corpus.image_paths[image]), requests) for image, requests in texts.items()]
