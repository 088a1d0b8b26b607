"""The JSON Lines and `refer` readers, and the corpus splits."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.images import write_image
from ros_refexp.core.common.results import Status
from ros_refexp.training.datasets.corpus import Case, Corpus
from ros_refexp.training.datasets.jsonl_reader import read_corpus

VALID_ROW = {"image": "a.png", "text": "the café mug", "bbox": [1, 2, 3, 4]}


@pytest.fixture
def image_directory(tmp_path):
    for name in ("a.png", "COCO_train2014_000000000007.jpg", "19000.jpg"):
        write_image(tmp_path / name, np.zeros((8, 8, 3), np.uint8))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "encode_file"),
    [
        ("cases.jsonl", lambda text: text.encode()),
        ("cases.jsonl", lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("cases.jsonl.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_read_corpus_with_bom_crlf_or_gzip_returns_same_cases(image_directory, name, encode_file):
    rows = [VALID_ROW, {"image": "a.png", "text": "the cat", "expect": "not_found"}]
    (image_directory / name).write_bytes(
        encode_file("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    )
    mug_case, cat_case = read_corpus([image_directory / name], [], None).cases
    assert (mug_case.text, mug_case.boxes.tolist(), mug_case.expected_status) == (
        "the café mug",
        [[1, 2, 4, 6]],
        None,
    )
    assert (cat_case.expected_status, len(cat_case.boxes)) == (Status.NOT_FOUND, 0)


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("{oops", "not one JSON object"),
        ("[1]", "one JSON object"),
        (json.dumps(VALID_ROW | {"text": " "}), '"text": the request is empty'),
        (json.dumps(VALID_ROW | {"text": 3}), '"text" must be of type str'),
        (json.dumps(VALID_ROW | {"text": "cup " * 300}), "limit"),
        (json.dumps(VALID_ROW | {"image": "missing.png"}), "no image 'missing.png'"),
        (json.dumps(VALID_ROW | {"bbox": [1, 2, 3]}), "a box is"),
        (json.dumps(VALID_ROW | {"bbox": [1, 2, -3, 4]}), "negative size"),
        (json.dumps(VALID_ROW | {"expect": "maybe"}), '"expect" must be'),
        (json.dumps(VALID_ROW | {"expect": "not_found"}), "not both"),
        (json.dumps(VALID_ROW | {"objects": [0]}), "--instances"),
    ],
)
def test_read_corpus_with_invalid_row_reports_file_and_line(
    image_directory, line, expected_message
):
    (image_directory / "cases.jsonl").write_text(f"{json.dumps(VALID_ROW)}\n\n{line}\n")
    with pytest.raises(InputError, match=rf"cases\.jsonl:3: .*{expected_message}"):
        read_corpus([image_directory / "cases.jsonl"], [], None)


def write_refer_dataset(image_directory, name, file_name, refs=None):
    (image_directory / name).parent.mkdir()
    instances = {
        "images": [{"id": 7, "file_name": file_name, "width": 8, "height": 8}],
        "annotations": [{"id": 1, "image_id": 7, "category_id": 47, "bbox": [1, 1, 2, 2]}],
        "categories": [{"id": 47, "name": "cup"}],
    }
    sentences = [{"sent": "left cup"}, {"sent": "the mug"}]
    ref = {"image_id": 7, "ann_id": 1, "category_id": 47, "split": "val", "sentences": sentences}
    (image_directory / name).with_name("instances.json").write_text(json.dumps(instances))
    (image_directory / name).write_bytes(pickle.dumps(refs or [ref], protocol=0))
    return image_directory / name


@pytest.mark.parametrize(
    ("name", "image_name"),
    [
        ("refcoco/refs(unc).p", "COCO_train2014_000000000007.jpg"),
        ("refcoco+/refs(unc).p", "COCO_train2014_000000000007.jpg"),
        ("refcocog/refs(umd).p", "COCO_train2014_000000000007.jpg"),
        ("refcocog/refs(google).p", "COCO_train2014_000000000007.jpg"),
        ("refclef/refs(berkeley).p", "19000.jpg"),
    ],
)
def test_read_corpus_with_refer_dataset_returns_cases_and_image_path(
    image_directory, name, image_name
):
    corpus = read_corpus(
        [write_refer_dataset(image_directory, name, image_name)], [image_directory], None
    )
    assert [(case.text, case.split, case.boxes.tolist()) for case in corpus.cases] == [
        (text, "val", [[1, 1, 3, 3]]) for text in ("left cup", "the mug")
    ]
    assert corpus.image_paths[corpus.cases[0].image] == image_directory / image_name


def test_read_corpus_with_global_in_pickle_raises_without_executing_it(image_directory):
    class FileCreatingPayload:
        def __reduce__(self):
            return Path.touch, (image_directory / "executed",)

    with pytest.raises(InputError, match="references the global"):
        read_corpus(
            [
                write_refer_dataset(
                    image_directory, "refcoco/refs(unc).p", "1.jpg", [FileCreatingPayload()]
                )
            ],
            [],
            None,
        )
    assert not (image_directory / "executed").exists()


def test_corpus_with_image_in_test_split_excludes_it_from_training_and_validation():
    rows = [("8", "train"), ("8", "testA"), ("9", "train"), ("16", "train")]
    cases = [Case(image, "cup", np.ones((1, 4)), None, "set", split) for image, split in rows]
    corpus = Corpus(cases, image_paths=dict.fromkeys(("8", "9", "16"), Path()))
    assert corpus.get_held_out_images() == {"8"}
    assert corpus.select_validation_images() == {"16"}
