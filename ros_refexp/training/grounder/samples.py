"""Convert a request and a scene to the head's inputs and labels, and collate them into batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ros_refexp.core.command import Command, Role
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import (
    SAME_OBJECT_IOU,
    compute_containment,
    compute_iou,
    normalize_boxes,
)
from ros_refexp.core.common.results import Status
from ros_refexp.core.grounding.checkpoint import GrounderMetadata
from ros_refexp.core.grounding.query import (
    UNKNOWN_ID,
    Query,
    WordIndex,
    build_head_inputs,
    build_slot_phrases,
    select_candidate_cells,
)
from ros_refexp.core.language.mirroring import mirror_command
from ros_refexp.nets.grounder.losses import GroundTruth
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.feature_cache import TextEmbeddingCache
from ros_refexp.training.synthesis.request_generator import LabeledRequest

_WORD_DROPOUT_PROBABILITIES = np.array(
    [{Role.OTHER: 0.01, Role.MODIFIER: 0.04}.get(role, 0.25) for role in Role], np.float32
)
"""For each role, the probability of masking a word, so that the head handles unknown nouns."""


class Sample(NamedTuple):
    """Inputs and labels by name, and the indices of the scene's cells that they describe."""

    arrays: dict[str, NDArray[Any]]
    cell_indices: Ints


class Batch(NamedTuple):
    """The stacked inputs and labels of several samples."""

    inputs: dict[str, Tensor]
    targets: GroundTruth


@dataclass
class SampleBuilder:
    """Builds samples for the head that `metadata` describes."""

    metadata: GrounderMetadata
    text_embeddings: TextEmbeddingCache

    def __post_init__(self) -> None:
        self._word_index = WordIndex(self.metadata.words)

    def encode_query(self, command: Command) -> Query:
        """Encode `command` exactly as at inference."""
        return Query(
            *self._word_index.encode_command(command),
            self.text_embeddings(build_slot_phrases(command)),
        )

    def __call__(
        self,
        scene: AnnotatedScene,
        request: LabeledRequest,
        outcome_weight: float,
        rng: np.random.Generator | None = None,
    ) -> Sample:
        """Build a sample, and augment it if `rng` is given."""
        query, size = self.encode_query(request.command), scene.layout.size
        cell_indices = select_candidate_cells(scene.cells, query, self.metadata.head.candidates)
        cells = scene.cells[cell_indices]
        distances = scene.compute_cell_distances(cells.boxes)
        arrays = build_head_inputs(cells, query, size, distances, self.metadata.head.candidates)
        arrays |= _build_labels(arrays["boxes"], request, size)
        arrays["trusted"] = np.array(outcome_weight, np.float32)
        modifiers = set(request.command.phrase(Role.MODIFIER).split())
        arrays["attributes"] = np.array(
            [attribute in modifiers for attribute in self.metadata.attributes], np.float32
        )
        if rng is not None:
            self._augment_sample(arrays, request.command, rng)
        return Sample(arrays, cell_indices)

    def _augment_sample(
        self, arrays: dict[str, NDArray[Any]], command: Command, rng: np.random.Generator
    ) -> None:
        """Randomly scale, translate and mirror the boxes of `arrays`, and mask words, in place."""
        scale = np.ones(2) if rng.random() < 0.5 else rng.uniform(0.85, 1, 2)
        offset, coordinate_order = (1 - scale) * rng.random(2), [0, 1, 2, 3]
        if rng.random() < 0.5:
            scale[0], offset[0], coordinate_order = -scale[0], 1 - offset[0], [2, 1, 0, 3]
            arrays["words"], arrays["roles"] = self._word_index.encode_command(
                mirror_command(command)
            )
        for name in ("boxes", "nearest"):
            transformed_corners = arrays[name].reshape(-1, 2, 2) * scale + offset
            arrays[name] = transformed_corners.reshape(-1, 4)[:, coordinate_order].astype(
                np.float32
            )
        words, top_box = arrays["words"], arrays["boxes"][:1]
        if (
            compute_containment(top_box, arrays["nearest"][:1]).item() > 0.8
            and arrays["overlap"][0] < 0.4
        ):
            # "Blue shirt" refers to its wearer, but a masked noun must refer to the object itself.
            return
        is_masked = rng.random(len(words)) < _WORD_DROPOUT_PROBABILITIES[arrays["roles"]]
        words[is_masked & (words > UNKNOWN_ID)] = UNKNOWN_ID


def _build_labels(
    boxes: Floats, request: LabeledRequest, size: tuple[int, int]
) -> dict[str, NDArray[Any]]:
    """Return the `GroundTruth` fields that depend on the normalized candidate `boxes`."""
    target_boxes = np.concatenate(
        [normalize_boxes(request.target_boxes, size), np.zeros((1, 4), np.float32)]
    )
    ious = compute_iou(boxes, target_boxes)
    outcome = Status(min(len(request.target_boxes), Status.AMBIGUOUS))
    if ious.max() < 0.35:  # No candidate covers the target, so any answer would be a guess.
        outcome = Status.NOT_FOUND
    same_category_labels = np.full(
        len(boxes), -1 if request.same_category_boxes is None else 0, np.float32
    )
    category_boxes = (
        request.target_boxes if request.same_category_boxes is None else request.same_category_boxes
    )
    if len(category_boxes):
        # Candidates are sorted by descending score, so a near tie goes to the lower index.
        category_ious = compute_iou(normalize_boxes(category_boxes, size), boxes)
        best_cell_indices = (
            category_ious - 0.01 * np.arange(len(boxes)) - (category_ious < SAME_OBJECT_IOU)
        ).argmax(axis=1)
        same_category_labels[best_cell_indices[category_ious.max(axis=1) >= SAME_OBJECT_IOU]] = 1
    return {
        "overlap": ious.max(axis=1),
        "nearest": target_boxes[ious.argmax(axis=1)],
        "outcome": np.array(outcome, np.int64),
        "kin": same_category_labels,
    }


def count_words(sample: Sample) -> int:
    """Return the number of non-padding words in `sample`."""
    return int(np.count_nonzero(sample.arrays["words"]))


def collate_samples(samples: Sequence[Sample], device: torch.device) -> Batch:
    """Stack `samples` on `device`, trimming word padding to the longest sample."""
    arrays = {
        name: np.stack([sample.arrays[name] for sample in samples]) for name in samples[0].arrays
    }
    max_word_count = max(map(count_words, samples))
    arrays |= {name: arrays[name][:, :max_word_count] for name in ("words", "roles")}
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    targets = GroundTruth(*(tensors.pop(name) for name in GroundTruth._fields))
    return Batch(tensors, targets)
