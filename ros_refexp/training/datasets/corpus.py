"""Labeled cases and object layouts, independent of their file format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zlib import crc32

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.results import Status

_VALIDATION_MODULUS = 8
"""One training image in this many goes to validation, for early stopping and calibration."""
TRAIN_SPLIT = "train"
"""The default split."""
DEV_SPLIT = "dev"
"""The split that assigns an image to validation during training."""
COCO_FILE_PATTERN = re.compile(r"(?:COCO_\w+_)?(\d{12})\.jpg")
"""Matches a COCO file name. Group 1 is the image id."""


@dataclass(frozen=True, eq=False, slots=True)
class Case:
    """A referring expression, and the ground-truth boxes that match it."""

    image: str
    """The image key: a COCO image id, or else the image path."""
    text: str
    boxes: Floats
    expected_status: Status | None
    """None if `text` was written to identify one object, but its uniqueness is unverified."""
    source: str
    split: str = TRAIN_SPLIT
    kind: str = ""
    category: str = ""


@dataclass(frozen=True, eq=False)
class Layout:
    """The category and box of every object in an image of `size` (width, height) pixels."""

    size: tuple[int, int]
    categories: tuple[str, ...]
    boxes: Floats


@dataclass
class Corpus:
    """All loaded data. `layouts` and `image_paths` are partial maps keyed by `Case.image`."""

    cases: list[Case] = field(default_factory=list)
    layouts: dict[str, Layout] = field(default_factory=dict)
    image_paths: dict[str, Path] = field(default_factory=dict)

    def get_held_out_images(self) -> set[str]:
        """Return the images in a held-out split of any dataset. Splits overlap across datasets."""
        return {case.image for case in self.cases if case.split not in (TRAIN_SPLIT, DEV_SPLIT)}

    def select_validation_images(self) -> set[str]:
        """Return the images in `DEV_SPLIT`, and a fixed fraction of the other training images."""
        usable_images = self.image_paths.keys() - self.get_held_out_images()
        dev_split_images = {case.image for case in self.cases if case.split == DEV_SPLIT}
        validation_images = {
            image
            for image in usable_images
            if image in dev_split_images or _hash_image_key(image) % _VALIDATION_MODULUS == 0
        }
        images_with_cases = usable_images & {case.image for case in self.cases}
        # Leave cases on both the training and the validation side.
        if len(images_with_cases) > 1 and not images_with_cases - validation_images:
            validation_images.remove(min(images_with_cases))
        elif images_with_cases and not images_with_cases & validation_images:
            validation_images.add(max(images_with_cases))
        return validation_images


def _hash_image_key(image: str) -> int:
    return int(image) if image.isdecimal() else crc32(Path(image).name.encode())


def group_by_image(cases: Iterable[Case]) -> dict[str, list[Case]]:
    """Group `cases` by image key, in order of first occurrence."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.image, []).append(case)
    return groups


def register_image(file_name: str, directories: Sequence[Path], corpus: Corpus) -> str | None:
    """Add the first `file_name` in `directories` to `corpus`. Return its key, or None if absent."""
    paths = (directory / file_name for directory in directories)
    path = next(filter(Path.is_file, paths), None)
    if path is None:
        return None
    key = str(path.resolve())
    corpus.image_paths[key] = path
    return key
