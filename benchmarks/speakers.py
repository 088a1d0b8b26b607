"""Train the variants of the speaker of Yu et al. in short runs, and compute the paper's metrics.

Usage: python benchmarks/speakers.py DATA OUT [--steps N]
Needs the `benchmarks` extra, and Java for METEOR. A variant that is already in OUT is kept.
"""

import argparse
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pycocoevalcap.meteor.meteor import Meteor
from torchmetrics.functional.text import bleu_score, rouge_score

from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, compute_iou
from ros_refexp.core.description.speaker.config import SPEAKER_VARIANTS
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.description.speaker.inference import (
    DEFAULT_SPEAKER_PATH,
    Speaker,
    tokenize_expression,
)
from ros_refexp.core.perception.detection import detect_objects
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.pipeline import Options
from ros_refexp.training.datasets.corpus import TRAIN_SPLIT, Case, group_by_image
from ros_refexp.training.datasets.jsonl_reader import read_corpus
from ros_refexp.training.settings import TrainingConfig
from ros_refexp.training.speaker.dataset import DescribedImage, SpeakerDataset
from ros_refexp.training.speaker.trainer import fit_speaker
from ros_refexp.training.training_data import TrainingData, prepare_training_data

SOURCES = ("refcoco", "refcocoplus", "refcocog")
"""The data sets to train and evaluate on."""
_MAX_SIMULATED_IMAGES = 5000
"""Maximum number of layout-only images to simulate."""
Metrics = dict[str, float]
"""Metric values from 0 to 1, by name."""


class HeldOutImage(NamedTuple):
    """One data set's expressions for a held-out image, and the objects detected in it."""

    described_image: DescribedImage
    detected_features: ObjectFeatures


def load_held_out_images(training_data: TrainingData, cases: list[Case]) -> Iterator[HeldOutImage]:
    """Yield the features of each image's ground-truth objects and detected objects."""
    classifier = ObjectClassifier(
        training_data.vocabulary, training_data.text_embeddings(training_data.vocabulary.names)
    )
    for image, image_cases in group_by_image(cases).items():
        cells = training_data.encode_image(image)[0].decode_cells(training_data.cell_decoder)
        layout = training_data.corpus.layouts[image]
        detections = detect_objects(cells, layout.size, classifier).cells
        detected_features = ObjectFeatures.from_cells(
            detections.boxes, detections.labels, cells, layout.size
        )
        yield HeldOutImage(DescribedImage.from_cases(cells, layout, image_cases), detected_features)


def compute_comprehension_accuracy(
    speaker: Speaker, images: list[HeldOutImage], use_detections: bool
) -> float:
    """Return the fraction of expressions whose likelihood is highest for their referent."""
    is_correct = []
    for (ground_truth_features, groups), detected_features in images:
        features = detected_features if use_detections else ground_truth_features
        is_match = compute_iou(ground_truth_features.boxes, features.boxes) >= SAME_OBJECT_IOU
        objects = speaker.encode_objects(features)
        for group in groups:
            for object_index, texts in zip(group.object_indices, group.texts, strict=True):
                log_likelihoods = speaker.compute_log_likelihoods(texts, objects, group.style)
                predicted_indices = log_likelihoods.argmax(axis=1)
                is_correct += is_match[object_index, predicted_indices].tolist()
    return float(np.mean(is_correct))


def compute_generation_metrics(
    speaker: Speaker, images: list[HeldOutImage], meteor: Meteor | None
) -> Metrics:
    """Score the expressions generated for each referent against the human references."""
    expressions, references, has_duplicates = [], [], []
    for (features, groups), _ in images:
        objects, image_expressions = speaker.encode_objects(features), []
        for group in groups:
            peer_mask = 1 - np.eye(len(group.object_indices), dtype=np.float32)
            image_expressions += speaker.generate_expressions(
                objects[group.object_indices], peer_mask, [group.style] * len(peer_mask)
            )
            references += [
                [" ".join(tokenize_expression(text)) for text in texts] for texts in group.texts
            ]
        has_duplicates.append(len(set(image_expressions)) < len(image_expressions))
        expressions += image_expressions
    metrics = {
        f"BLEU-{order}": float(bleu_score(expressions, references, order)) for order in (1, 2)
    }
    metrics["ROUGE-L"] = float(
        rouge_score(expressions, references, rouge_keys="rougeL")["rougeL_fmeasure"]
    )
    if meteor:
        hypotheses = {index: [text] for index, text in enumerate(expressions)}
        metrics["METEOR"] = meteor.compute_score(dict(enumerate(references)), hypotheses)[0]
    return metrics | {"duplicates": float(np.mean(has_duplicates))}


def print_report(training_data: TrainingData, speakers: dict[str, Speaker]) -> None:
    """Print one table for each data set, over all of its held-out splits."""
    corpus, meteor = training_data.corpus, Meteor() if shutil.which("java") else None
    cases_by_source = defaultdict(list)
    for case in corpus.cases:
        if (
            case.source in SOURCES
            and case.split != TRAIN_SPLIT
            and case.image in corpus.image_paths
        ):
            cases_by_source[case.source].append(case)
    for source, cases in cases_by_source.items():
        images = list(load_held_out_images(training_data, cases))
        print(f"\n{source}: {len(cases)} expressions, {len(images)} photos")
        for index, (name, speaker) in enumerate(speakers.items()):
            metrics = {
                "true boxes": compute_comprehension_accuracy(speaker, images, use_detections=False),
                "detected": compute_comprehension_accuracy(speaker, images, use_detections=True),
                **compute_generation_metrics(speaker, images, meteor),
            }
            if not index:
                print("| |", " | ".join(metrics), "|")
            print(
                "|", name, "|", " | ".join(f"{100 * value:.1f}" for value in metrics.values()), "|"
            )


def train_variants(
    training_data: TrainingData, output_directory: Path, step_count: int
) -> dict[str, Speaker]:
    """Train each variant on the same batches."""
    dataset, speakers = SpeakerDataset(training_data, _MAX_SIMULATED_IMAGES), {}
    for name, config in SPEAKER_VARIANTS.items():
        checkpoint_path = output_directory / name / DEFAULT_SPEAKER_PATH.name
        if not checkpoint_path.exists():
            fit_speaker(
                dataset,
                config,
                TrainingConfig(checkpoint_path.parent, steps=step_count, check_every=step_count),
            )
        speakers[name] = Speaker.load(checkpoint_path)
    return speakers


def main() -> None:
    """Train the variants that have no checkpoint, and print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=500)
    arguments = parser.parse_args()
    data_directory = arguments.data
    paths = [data_directory / f"{name}.jsonl.gz" for name in SOURCES]
    training_data = prepare_training_data(
        read_corpus(paths, [data_directory / "photos"], data_directory / "instances.jsonl.gz"),
        Options(),
    )
    speakers = train_variants(training_data, arguments.out, arguments.steps)
    print_report(training_data, speakers | {"shipped": Speaker.load()})


if __name__ == "__main__":
    main()
