"""Sequences with known identities: pans over images, moving sprites, a shell game and a table."""

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.images import read_image

RATE_HZ = 30
"""The frame rate of every sequence."""
SIZE_PX = 640, 480
"""The width and height of rendered frames."""
FRAME_COUNT = 24
"""The default length of a rendered sequence."""
VIEW = np.array([[0, 0, *SIZE_PX]], float)
"""The corners of a rendered frame."""
LEFT = 130, 330
"""A sprite's center on the left of the table, in pixels."""
MIDDLE = 330, 320
"""One in the middle of the table."""
RIGHT = 520, 340
"""One on the right of the table."""
OUTSIDE = -200, 330
"""One out of view."""
Waypoints = Sequence[tuple[int, int]]
"""A sprite's centers at evenly spaced times."""
CUP_LABELS = np.loadtxt(Path(__file__).with_name("cups.csv"), delimiter=",")
"""Rows of a frame index, and the `(x, y)` of each cup's base in that frame."""


class Frame(NamedTuple):
    """An image, with every object's full box and the fraction of it that is visible."""

    image: Image
    boxes: Floats
    visible_fractions: Floats


def capture_frame(
    image: Image, corners: Floats, visible: Floats, camera: Floats, seed: int
) -> Frame:
    """Warp `image` by the `[2, 3]` matrix `camera`, and add flicker and noise."""
    rng = np.random.default_rng(seed)
    pixels = cv2.warpAffine(image, camera, SIZE_PX, borderMode=cv2.BORDER_REPLICATE)
    pixels = pixels * rng.normal(1, 0.03) + 3 * rng.standard_normal(pixels.shape, np.float32)
    warped = (corners.reshape(-1, 2) @ camera[:, :2].T + camera[:, 2]).reshape(-1, 4)
    visible = visible * boxes.compute_containment(warped, VIEW)[:, 0]
    return Frame(pixels.clip(0, 255).astype(np.uint8), warped, visible)


def render_pan(image: Image, corners: Floats, seed: int) -> Iterator[Frame]:
    """Sweep a shaking camera to both sides of `image`, by up to a tenth of the view per frame."""
    rng, size = np.random.default_rng(seed), np.array(image.shape[1::-1])
    for index, phase in enumerate(np.linspace(0, 2 * np.pi, FRAME_COUNT)):
        center = size * (0.5 + np.sin([phase, 2 * phase]) * (0.19, 0.05) + rng.normal(0, 0.004, 2))
        zoom = max(SIZE_PX / size) * (1.75 - 0.1 * np.cos(phase))
        camera = cv2.getRotationMatrix2D(center.tolist(), 2 * np.sin(2 * phase), zoom)
        camera[:, 2] += np.divide(SIZE_PX, 2) - center
        yield capture_frame(image, corners, np.ones(len(corners)), camera, seed + index)


def render_pans(data_directory: Path, count: int, remainder: int) -> Iterator[Iterator[Frame]]:
    """Pan over COCO images, with `image_id % 8 == remainder`, that repeat a category."""
    paths = {int(path.stem[-12:]): path for path in (data_directory / "photos").iterdir()}
    with gzip.open(data_directory / "instances.jsonl.gz", "rt") as lines:
        rows = [row for row in map(json.loads, lines) if row["image_id"] in paths]
    for row in rows:
        objects = [o for o in row["objects"] if o["category"] != "person" and not o["iscrowd"]]
        objects = [o for o in objects if min(o["bbox"][2:]) >= 24 and max(o["bbox"][2:]) <= 200]
        corners = boxes.convert_to_corners(np.array([o["bbox"] for o in objects]).reshape(-1, 4))
        has_repeats = len({o["category"] for o in objects}) <= len(objects) - 2
        if row["image_id"] % 8 == remainder and has_repeats and count:
            count -= 1
            yield render_pan(read_image(paths[row["image_id"]]), corners, row["image_id"])


class Scenario(NamedTuple):
    """Each object's positions at evenly spaced times."""

    first: Waypoints
    duplicate: Waypoints = (MIDDLE,)
    occluder: Waypoints = (OUTSIDE,)
    other: Waypoints = ((220, 130),)
    frame_count: int = FRAME_COUNT


SCENARIOS = {
    "passes in front": Scenario([LEFT, (330, 370), RIGHT]),
    "passes behind": Scenario([LEFT, (330, 280), RIGHT]),
    "swaps": Scenario([LEFT, (230, 390), MIDDLE], [MIDDLE, (230, 270), LEFT]),
    "crosses": Scenario([LEFT, (520, 310)], [RIGHT, (130, 360)]),
    "is occluded": Scenario([LEFT], occluder=[OUTSIDE, LEFT, LEFT, OUTSIDE]),
    "leaves and returns": Scenario([LEFT, OUTSIDE, (-200, 900), (900, 900), (800, 340), RIGHT]),
    "jumps": Scenario([LEFT] * FRAME_COUNT + [RIGHT] * (FRAME_COUNT + 1)),
    "is replaced by its duplicate": Scenario([LEFT, *[OUTSIDE] * 3], [MIDDLE, MIDDLE, LEFT, LEFT]),
    "is replaced by another object": Scenario(
        [LEFT] * FRAME_COUNT + [OUTSIDE] * (FRAME_COUNT + 1),
        other=[(220, 130)] * FRAME_COUNT + [LEFT] * (FRAME_COUNT + 1),
    ),
}
"""Scenarios in which the images determine the identities."""
UNOBSERVABLE_SCENARIOS = {
    "exchanges positions behind an occluder": Scenario(
        [LEFT, LEFT, LEFT, LEFT, MIDDLE, MIDDLE],
        [MIDDLE, MIDDLE, LEFT, LEFT, LEFT, LEFT],
        [OUTSIDE, LEFT, LEFT, LEFT, LEFT, OUTSIDE],
    ),
    "exchanges positions out of view": Scenario(
        [LEFT, OUTSIDE, OUTSIDE, MIDDLE, MIDDLE], [MIDDLE, OUTSIDE, OUTSIDE, OUTSIDE, LEFT]
    ),
    "is occluded while its duplicate enters": Scenario(
        [LEFT], [(800, 340)] * 3 + [RIGHT] * 2, [OUTSIDE, LEFT, LEFT, LEFT, LEFT]
    ),
}
"""The images do not determine the identities in these, so the correct result is LOST."""
STATIONARY_SCENARIO = Scenario([LEFT], other=[(100, 120), (330, 110), (560, 300)], frame_count=31)
"""The duplicates stand still while a distinctive object moves."""


def create_shuffle(seed: int) -> Scenario:
    """Exchange the two duplicates five times along arcs, each time in 8 to 20 frames."""
    rng, positions = np.random.default_rng(seed), np.array([LEFT, MIDDLE], float)
    waypoints = [positions]
    for _ in range(5):
        ends = positions[::-1] + rng.normal(0, 15, (2, 2))
        arc = rng.choice([-1, 1]) * rng.uniform(20, 50, (2, 1)) * [(0, 1), (0, -1)]
        angles = np.linspace(0, np.pi, rng.integers(8, 21))[:, None, None]
        progress = (ends - positions) * (1 - np.cos(angles)) / 2
        waypoints += list(positions + progress + arc * np.sin(angles))
        positions = ends
        waypoints += [positions] * rng.integers(0, 5)
    first, duplicate = np.stack(waypoints, axis=1).tolist()
    return Scenario(first, duplicate, frame_count=len(waypoints))


def load_sprites(directory: Path) -> list[Image]:
    """Return mOSD's unoccluded objects as RGBA, about 100 pixels across."""
    sprites = []
    for row in map(json.loads, (directory / "objects.jsonl").read_text().splitlines()):
        x, y, width, height = row["bbox"]
        labels = cv2.imread(str(directory / f"{row['frame']}_labels.png"), cv2.IMREAD_UNCHANGED)
        mask = (labels == row["label"]).astype(np.uint8)
        if mask.sum() > max(0.95 * cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask))), 3000):
            rgba = np.dstack([read_image(directory / f"{row['frame']}_rgb.jpg"), mask])
            scale = 110 / max(width, height)
            sprites.append(
                cv2.resize(rgba[y : y + height, x : x + width], None, None, scale, scale)
            )
    return sprites


def render_scenario(
    scenario: Scenario, sprites: list[Image], background: Image, seed: int
) -> Iterator[Frame]:
    """Move an object and its exact duplicate in front of two others. An odd `seed` also pans."""
    occluder = np.full((170, 170, 4), (150, 140, 130, 1), np.uint8)
    layers = [sprites[0], sprites[0], sprites[1], sprites[2], occluder]
    paths = [scenario.first, scenario.duplicate, scenario.other, [(450, 140)], scenario.occluder]
    for frame_index, time in enumerate(np.linspace(0, 1, scenario.frame_count)):
        positions = [
            [np.interp(time, np.linspace(0, 1, len(p)), axis) for axis in zip(*p, strict=True)]
            for p in paths
        ]
        sizes = np.array([layer.shape[1::-1] for layer in layers])
        corners = np.rint(np.hstack([positions - sizes / 2, positions + sizes / 2]))
        image, labels = background.copy(), np.full(SIZE_PX[::-1], -1)
        for index in [*np.argsort(corners[:4, 3]), 4]:
            layer = cv2.warpAffine(layers[index], np.c_[np.eye(2), corners[index, :2]], SIZE_PX)
            mask = layer[..., 3] > 0
            image[mask], labels[mask] = layer[mask, :3], index
        visible = np.array([(labels == i).sum() / layers[i][..., 3].sum() for i in range(4)])
        camera = np.c_[np.eye(2), seed % 2 * np.sin(time * np.array([9, 5])) * (50, 15)]
        yield capture_frame(image, corners[:4], visible, camera, seed + frame_index)


def render_scenarios(
    data_directory: Path, scenarios: Iterable[Scenario], seed: int
) -> Iterator[Iterator[Frame]]:
    """Render each scenario on an image of a real table, with its own sprites."""
    directory, rng = data_directory / "rgbd" / "mosd", np.random.default_rng(seed)
    sprites = load_sprites(directory)
    background = cv2.resize(read_image(directory / "test30_rgb.jpg")[:290, 130:520], SIZE_PX)
    for scenario in scenarios:
        permuted = [sprites[index] for index in rng.permutation(len(sprites))]
        yield render_scenario(scenario, permuted, background, seed)


def interpolate_cup_labels(frame_index: int) -> tuple[Floats, Floats]:
    """Return the cups' boxes and visible fractions in one frame of the shell game."""
    columns = [np.interp(frame_index, CUP_LABELS[:, 0], column) for column in CUP_LABELS.T[1:]]
    bases = np.array(columns).reshape(3, 2)
    scales = 1 + (bases[:, 1:] - 526) / 650
    corners = np.tile(bases, 2) + scales * (-77, -236, 77, 0)
    is_in_front = bases[:, 1] > bases[:, 1:]
    return corners, 1 - (boxes.compute_containment(corners, corners) * is_in_front).sum(axis=1)


def read_cups(data_directory: Path) -> Iterator[Frame]:
    """Read the shell game, in which three identical cups are shuffled by hand."""
    video = cv2.VideoCapture(str(data_directory / "videos" / "02_cups.mp4"))
    for index in range(int(CUP_LABELS[-1, 0])):
        image = cv2.cvtColor(video.read()[1], cv2.COLOR_BGR2RGB)
        if index >= CUP_LABELS[0, 0]:
            yield Frame(image, *interpolate_cup_labels(index))


def read_table(data_directory: Path) -> Iterator[Frame]:
    """Read Washington's `table_1`, in which a camera is carried around a table of objects."""
    directory = data_directory / "robot_views"
    rows = map(json.loads, (directory / "frames.jsonl").read_text().splitlines())
    rows = sorted((row for row in rows if row["scene"] == "table_1"), key=lambda row: row["frame"])
    labels = [{(o["name"], o["instance"]): o["bbox"] for o in row["objects"]} for row in rows]
    instances = sorted(set().union(*labels))
    for row, frame_labels in zip(rows, labels, strict=True):
        xywh = [frame_labels.get(instance, (-9, -9, 1, 1)) for instance in instances]
        corners = boxes.convert_to_corners(np.array(xywh, float))
        # The labels are clipped to the image, so a box on its border counts as hidden.
        is_inside = (corners[:, :2] > 0).all(axis=1) & (corners[:, 2:] < SIZE_PX).all(axis=1)
        yield Frame(read_image(directory / row["image"]), corners, is_inside.astype(float))
