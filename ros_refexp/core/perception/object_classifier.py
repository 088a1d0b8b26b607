"""Label cells with a specific name where it is probable, and otherwise with a general one.

The encoder's top name is often a rare one ("iron" for a railing), because its training never
contrasted rare names with common ones. A learned correction to each name's vector offsets that.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats, Ints, apply_softmax
from ros_refexp.core.common.model_files import read_model_file
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.perception.proposal_scorer import ProposalScorer
from ros_refexp.core.perception.scene import Cells, compute_pooling_weights
from ros_refexp.core.perception.taxonomy import (
    CONFUSABLE_GROUPS,
    GENERIC_LABEL,
    NAME_FAMILIES,
    build_hypernym_matrix,
)

DEFAULT_CLASSIFIER_PATH = MODELS_DIRECTORY / "namer.safetensors"
"""The shipped checkpoint."""
MIN_LABEL_PROBABILITY = 0.25
"""At or below this probability, an object gets `GENERIC_LABEL`."""
_SPECIFIC_NAME_PROBABILITY = 0.6
"""The probability above which a specific name is preferred to its hypernym."""
_INVERSE_TEMPERATURE = 1.5
"""Compensates for the underconfidence of corrections that were fitted to soft labels."""
_USER_NAME_BIAS = 1.25
"""The logit bias of a user's name: adding it implies that such objects are present."""


def compute_name_probabilities(
    cells: Cells, name_embeddings: Floats, corrections: Floats
) -> Floats:
    """Return `[N, names]` probabilities. Each row of `corrections` is a vector, then a bias."""
    offsets = cells.embeddings @ corrections[:, :-1].T + corrections[:, -1]
    return apply_softmax(_INVERSE_TEMPERATURE * (cells.match_phrases(name_embeddings) + offsets))


class ObjectClassifier:
    """Classifies cells over `vocabulary`, whose text embeddings are `name_embeddings`."""

    def __init__(
        self, vocabulary: Vocabulary, name_embeddings: Floats, checkpoint_path: Path | None = None
    ) -> None:
        self.vocabulary = vocabulary
        self._name_embeddings = name_embeddings
        metadata, tensors = read_model_file(checkpoint_path or DEFAULT_CLASSIFIER_PATH, "namer")
        trained_corrections = dict(zip(metadata["names"], tensors["corrections"], strict=True))
        is_trained = np.isin(vocabulary.names, metadata["names"])
        self.hypernym_matrix = hypernyms = build_hypernym_matrix(vocabulary)
        self._corrections = np.zeros(
            (len(name_embeddings), name_embeddings.shape[1] + 1), np.float32
        )
        self._corrections[is_trained] = [
            trained_corrections[name] for name in np.array(vocabulary.names)[is_trained]
        ]
        for index in np.flatnonzero(~is_trained).tolist():
            self._initialize_user_name(index, is_trained)
        self.proposal_scorer = ProposalScorer(tensors["hidden"], tensors["out"])
        self.family_masks = {
            family: self.build_name_mask(members.split(", "))
            for family, members in NAME_FAMILIES.items()
        }
        group_masks = np.array(
            [self.build_name_mask(members.split(", ")) for members in CONFUSABLE_GROUPS]
        )
        relatedness = hypernyms.T @ hypernyms + 0.6 * group_masks.T @ group_masks
        self.confusion_matrix = np.maximum(hypernyms, 0.5 * np.minimum(relatedness, 1))
        """`[names, names]`: how far a listener may apply the row's name to the column's object."""

    def _initialize_user_name(self, index: int, is_trained: Bools) -> None:
        """Interpolate a user name's correction from similar names: "espresso cup" from "cup"."""
        name = self.vocabulary.names[index]
        is_hypernym = is_trained & [name.endswith(f" {other}") for other in self.vocabulary.names]
        self.hypernym_matrix[is_hypernym, index] = 1
        similarity_logits = (
            40 * self._name_embeddings @ self._name_embeddings[index] + 40 * is_hypernym
        )
        masked_logits = np.where(is_trained, similarity_logits, -np.inf)
        self._corrections[index] = apply_softmax(masked_logits) @ self._corrections
        self._corrections[index, -1] += _USER_NAME_BIAS

    def __call__(self, cells: Cells) -> Floats:
        """Return the `[N, names]` probability that each name is the most specific correct one."""
        return compute_name_probabilities(cells, self._name_embeddings, self._corrections)

    def build_name_mask(self, names: Sequence[str]) -> Floats:
        """Return 1 for each of `names` and their hyponyms, and 0 for the rest of the vocabulary."""
        indices = list(map(self.vocabulary.names.index, names))
        return np.asarray(self.hypernym_matrix[indices].max(axis=0))

    def classify_boxes(self, boxes: Floats, cells: Cells) -> tuple[Floats, Floats]:
        """Return the name and color probabilities of arbitrary `boxes`, pooled from `cells`."""
        cell_indices, weights = compute_pooling_weights(boxes, cells)
        unique_indices, inverse_indices = np.unique(cell_indices, return_inverse=True)
        probabilities = self(cells[unique_indices])[inverse_indices.reshape(cell_indices.shape)]
        colors = cells.colors[cell_indices]
        return (weights * probabilities).sum(axis=1), (weights * colors).sum(axis=1)

    def select_label_indices(self, probabilities: Floats) -> Ints:
        """Return each row's specific name if it is probable, else its most probable hypernym."""
        cumulative = probabilities @ self.hypernym_matrix.T
        is_probable = (probabilities > _SPECIFIC_NAME_PROBABILITY) & (cumulative > 0)
        return np.asarray((cumulative + is_probable).argmax(axis=1))

    def select_labels(self, probabilities: Floats) -> list[str]:
        """Return each row's label, or `GENERIC_LABEL` if that is too improbable."""
        label_indices = self.select_label_indices(probabilities)
        confidences = (probabilities * self.hypernym_matrix[label_indices]).sum(axis=1)
        return [
            self.vocabulary.names[index] if confidence > MIN_LABEL_PROBABILITY else GENERIC_LABEL
            for index, confidence in zip(label_indices, confidences, strict=True)
        ]

    def label_boxes(self, boxes: Floats, cells: Cells) -> list[str]:
        """Return the label of the object in each box."""
        return self.select_labels(self.classify_boxes(boxes, cells)[0])
