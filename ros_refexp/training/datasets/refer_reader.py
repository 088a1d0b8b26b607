"""Read the pickled splits of the `refer` toolkit."""

import json
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import convert_to_corners
from ros_refexp.core.common.errors import InputError
from ros_refexp.training.datasets.corpus import (
    COCO_FILE_PATTERN,
    Case,
    Corpus,
    Layout,
    register_image,
)


class _DataOnlyUnpickler(pickle.Unpickler):
    """Loads lists, dicts, strings and numbers. Rejects every global, which could run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"the pickle references the global {module}.{name}")


def read_refer_dataset(refs_path: Path, image_directories: Sequence[Path], corpus: Corpus) -> None:
    """Add one `refs(SPLIT).p`, and the `instances.json` beside it, to `corpus`."""
    try:
        with refs_path.open("rb") as stream:
            refs = _DataOnlyUnpickler(stream, encoding="latin-1").load()
        instances = json.loads(refs_path.with_name("instances.json").read_bytes())
        _add_refs_to_corpus(refs, instances, refs_path, image_directories, corpus)
    except (OSError, EOFError, pickle.UnpicklingError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {refs_path} as a `refer` dataset: {error!r}") from error


def _add_refs_to_corpus(
    refs: list[Any],
    instances: dict[str, Any],
    refs_path: Path,
    image_directories: Sequence[Path],
    corpus: Corpus,
) -> None:
    category_names = {category["id"]: category["name"] for category in instances["categories"]}
    annotations_by_image: dict[Any, list[Any]] = {}
    for annotation in instances["annotations"]:
        annotations_by_image.setdefault(annotation["image_id"], []).append(annotation)

    def parse_boxes(annotations: list[Any]) -> Floats:
        return convert_to_corners(
            np.array([annotation["bbox"] for annotation in annotations], np.float32).reshape(-1, 4)
        )

    image_keys = {}
    for image in instances["images"]:
        if COCO_FILE_PATTERN.fullmatch(image["file_name"]):
            image_annotations = annotations_by_image.get(image["id"], [])
            categories = tuple(
                "crowd" if annotation.get("iscrowd") else category_names[annotation["category_id"]]
                for annotation in image_annotations
            )
            image_keys[image["id"]] = image_key = str(image["id"])
            corpus.layouts[image_key] = Layout(
                (image["width"], image["height"]), categories, parse_boxes(image_annotations)
            )
        else:  # ReferItGame: its ids are not COCO's, and its regions are not a full layout.
            image_keys[image["id"]] = (
                register_image(image["file_name"], image_directories, corpus) or image["file_name"]
            )

    annotations = {annotation["id"]: annotation for annotation in instances["annotations"]}
    source = f"{refs_path.parent.name}{refs_path.stem.removeprefix('refs')}"
    for ref in refs:
        image_key, split = image_keys[ref["image_id"]], ref["split"]
        box = parse_boxes([annotations[ref["ann_id"]]])
        category = category_names.get(ref["category_id"], "")
        corpus.cases += [
            Case(image_key, sentence["sent"], box, None, source, split, "", category)
            for sentence in ref["sentences"]
            if sentence["sent"].strip()
        ]
