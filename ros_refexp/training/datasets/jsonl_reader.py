"""Read JSON Lines case files, and `refer` datasets, into one corpus."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.jsonl import JsonlRow, read_rows
from ros_refexp.core.common.results import Status
from ros_refexp.core.language.parser import validate_text
from ros_refexp.training.datasets.corpus import (
    COCO_FILE_PATTERN,
    TRAIN_SPLIT,
    Case,
    Corpus,
    Layout,
    register_image,
)
from ros_refexp.training.datasets.refer_reader import read_refer_dataset

_STATUS_BY_NAME = {
    "found": Status.FOUND,
    "ambiguous": Status.AMBIGUOUS,
    "not_found": Status.NOT_FOUND,
}
"""The valid values of a row's `expect` field."""


def read_corpus(
    case_paths: Sequence[Path], image_directories: Sequence[Path], instances_path: Path | None
) -> Corpus:
    """Read `case_paths`, and find their images beside them or in `image_directories`."""
    corpus = Corpus()
    for directory in image_directories:
        if not directory.is_dir():
            raise InputError(f"the --photos directory {directory} does not exist")
        matches = (
            (COCO_FILE_PATTERN.fullmatch(path.name), path) for path in sorted(directory.iterdir())
        )
        corpus.image_paths |= {str(int(match[1])): path for match, path in matches if match}
    if instances_path:
        corpus.layouts |= {
            str(row.get_field("image_id", int)): _parse_layout(row)
            for row in read_rows(instances_path)
        }
    for case_path in case_paths:
        if case_path.suffix == ".p":
            read_refer_dataset(case_path, image_directories, corpus)
        else:
            corpus.cases += [
                _parse_case(row, image_directories, corpus) for row in read_rows(case_path)
            ]
    if not corpus.cases:
        raise InputError(f"there are no cases in {', '.join(map(str, case_paths))}")
    referenced_images = corpus.layouts.keys() | {case.image for case in corpus.cases}
    corpus.image_paths = {
        image: path for image, path in corpus.image_paths.items() if image in referenced_images
    }
    return corpus


def _parse_layout(row: JsonlRow) -> Layout:
    try:
        objects = row.get_field("objects", list)
        categories = tuple(
            "crowd" if entry.get("iscrowd") else str(entry["category"]) for entry in objects
        )
        boxes = row.parse_boxes([entry["bbox"] for entry in objects])
    except (AttributeError, KeyError) as error:
        raise row.build_error('each of "objects" needs a "category" and a "bbox"') from error
    return Layout((row.get_field("width", int), row.get_field("height", int)), categories, boxes)


def resolve_image_key(row: JsonlRow, image_directories: Sequence[Path], corpus: Corpus) -> str:
    """Return the key of a row's `image`, which must exist, or of its COCO `image_id`."""
    if "image" not in row.fields and "image_id" in row.fields:
        return str(row.get_field("image_id", int))
    image = register_image(
        row.get_field("image", str), [row.path.parent, *image_directories], corpus
    )
    if image is None:
        raise row.build_error(f"no image {row.fields['image']!r} beside this file or in --photos")
    return image


def _parse_case(row: JsonlRow, image_directories: Sequence[Path], corpus: Corpus) -> Case:
    image = resolve_image_key(row, image_directories, corpus)
    text = row.get_field("text", str)
    try:
        validate_text(text)
    except InputError as error:
        raise row.build_error(f'"text": {error}') from error
    boxes = read_row_boxes(row, corpus.layouts.get(image))
    status_name = row.get_field("expect", str, "")
    if status_name and status_name not in _STATUS_BY_NAME:
        raise row.build_error(
            f'"expect" must be one of {", ".join(_STATUS_BY_NAME)}, not {status_name!r}'
        )
    expected_status = _STATUS_BY_NAME.get(status_name)
    if bool(len(boxes)) == (expected_status is Status.NOT_FOUND):
        raise row.build_error('give "bbox" or "boxes", or else "expect": "not_found", but not both')
    optional_fields = (row.get_field(name, str, "") for name in ("split", "kind", "category"))
    split, kind, category = optional_fields
    source = row.path.name.split(".")[0]
    return Case(image, text, boxes, expected_status, source, split or TRAIN_SPLIT, kind, category)


def read_row_boxes(row: JsonlRow, layout: Layout | None) -> Floats:
    """Return the boxes of `layout` that the row's `objects` index, then its `bbox` or `boxes`."""
    has_bbox = "bbox" in row.fields
    boxes = row.parse_boxes(
        [row.get_field("bbox", list)] if has_bbox else row.get_field("boxes", list, [])
    )
    if not (object_indices := row.get_field("objects", list, [])):
        return boxes
    if layout is None or not all(index in range(len(layout.boxes)) for index in object_indices):
        raise row.build_error(
            f'"objects" must index this image\'s objects in --instances, not {object_indices}'
        )
    return np.concatenate([layout.boxes[np.array(object_indices, int)], boxes])
