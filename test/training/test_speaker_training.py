"""Tests of `refexp train --model speaker|namer`, on two real images and one layout-only image."""

import json

import numpy as np
import pytest
from skimage.data import coffee

from ros_refexp.cli import main
from ros_refexp.core.common.images import write_image
from ros_refexp.core.description.speaker.config import SPEAKER_VARIANTS
from ros_refexp.core.description.speaker.inference import Speaker
from ros_refexp.core.perception.detection import detect_objects
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.training.namer import trainer as namer_trainer

OBJECTS_BY_IMAGE_ID = {
    1: ("motorcycle", [115, 75, 575, 375]),
    2: ("motorcycle", [10, 10, 300, 200]),
    8: ("cup", [170, 18, 242, 290]),
}


@pytest.fixture(scope="module")
def run_training(tmp_path_factory, garage_image, cache):
    data_directory = tmp_path_factory.mktemp("coco")
    write_image(data_directory / f"{1:012}.jpg", garage_image)
    write_image(data_directory / f"{8:012}.jpg", coffee())
    rows_by_file = {"cases": [], "instances": []}
    for image_id, (category, box) in OBJECTS_BY_IMAGE_ID.items():
        annotation, size = {"category": category, "bbox": box}, {"width": 741, "height": 500}
        rows_by_file["cases"].append(
            {"image_id": image_id, "text": f"the red {category}", **annotation}
        )
        rows_by_file["instances"].append({"image_id": image_id, "objects": [annotation], **size})
    for file_name, file_rows in rows_by_file.items():
        (data_directory / file_name).write_text("\n".join(map(json.dumps, file_rows)))
    data_arguments = [
        str(data_directory / "cases"),
        f"--photos={data_directory}",
        f"--instances={data_directory / 'instances'}",
    ]
    return lambda output_directory, *extra_arguments: main(
        [
            "train",
            *data_arguments,
            f"--cache={cache}",
            f"--out={output_directory}",
            *extra_arguments,
        ]
    )


def test_train_speaker_variant_writes_checkpoint_and_does_not_overwrite_it(run_training, tmp_path):
    arguments = "--model=speaker", "--variant=mmi", "--steps=10", "--batch-size=4"
    assert run_training(tmp_path, *arguments) == 0
    metadata = Speaker.load(tmp_path / "speaker.safetensors").metadata
    assert (metadata.config, metadata.words) == (SPEAKER_VARIANTS["mmi"], ("red", "motorcycle"))
    assert run_training(tmp_path, *arguments) == 1


def test_train_namer_classifies_and_detects_object_in_training_image(
    run_training, tmp_path, pipeline, garage_image, monkeypatch
):
    monkeypatch.setattr(namer_trainer, "_STEP_COUNT", 30)
    assert run_training(tmp_path, "--model=namer") == 0
    name_embeddings = pipeline._engines.embed_phrases(pipeline.vocabulary.names)
    classifier = ObjectClassifier(
        pipeline.vocabulary, name_embeddings, tmp_path / "namer.safetensors"
    )
    scene = pipeline.see(garage_image)
    assert classifier.label_boxes(np.array([[115.0, 75, 690, 450]]), scene.cells) == ["motorcycle"]
    assert (
        "motorcycle" in detect_objects(scene.cells, scene.size, classifier, min_score=0.02).labels
    )
