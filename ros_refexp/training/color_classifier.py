"""Fit the color classifier to objects with color labels."""

from collections.abc import Callable, Set
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from ros_refexp.core.common.boxes import compute_iou, denormalize_boxes
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.jsonl import read_rows
from ros_refexp.core.perception.color_classifier import ColorClassifier, build_color_features
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.datasets.feature_cache import EncodedImage, TextEmbeddingCache
from ros_refexp.training.datasets.jsonl_reader import read_row_boxes, resolve_image_key
from ros_refexp.training.optimization.optimizers import minimize_loss

_PROMPT_NOUNS = ("cup", "bottle", "box", "bowl", "book", "bag", "shirt", "chair", "car", "toy")
"""The nouns of the "<color> <noun>" prompts that give the zero-shot weights."""


def fit_color_classifier(
    labels_path: Path,
    corpus: Corpus,
    training_images: Set[str],
    encode_image: Callable[[str], list[EncodedImage]],
    text_embeddings: TextEmbeddingCache,
) -> ColorClassifier:
    """Fit a linear classifier to the rows of `labels_path` whose image is in `training_images`."""
    features, color_indices = [], []
    for row in read_rows(labels_path):
        if (color := row.get_field("colour", str)) not in COLORS:
            raise row.build_error(f'"colour" must be one of {", ".join(COLORS)}, not {color!r}')
        if (image := resolve_image_key(row, [], corpus)) not in training_images:
            continue
        for encoder_output, histograms, size in encode_image(image):
            ious = compute_iou(
                read_row_boxes(row, corpus.layouts.get(image)),
                denormalize_boxes(encoder_output.boxes, size),
            )
            # Cells are sorted by descending objectness, so argmax selects the best match.
            cell_indices = (ious > 0.6).argmax(axis=1)[(ious > 0.6).any(axis=1)]
            features.append(
                build_color_features(
                    encoder_output.embeddings[cell_indices], histograms[cell_indices]
                )
            )
            color_indices += [COLORS.index(color)] * len(cell_indices)
    if not color_indices:
        raise InputError(f"no row of {labels_path} labels an object in a training image")

    # Zero-shot prior: the embedding of "red cup" minus the mean over colors is the red direction.
    prompt_embeddings = np.stack(
        [text_embeddings([f"{color} {noun}" for noun in _PROMPT_NOUNS]) for color in COLORS]
    )
    zero_shot_weights = torch.from_numpy(
        (prompt_embeddings - prompt_embeddings.mean(axis=0)).mean(axis=1).T
    )
    inputs, targets = torch.from_numpy(np.concatenate(features)), torch.tensor(color_indices)
    zero_shot_weights = torch.nn.functional.pad(
        zero_shot_weights, (0, 0, 0, inputs.shape[1] - len(zero_shot_weights))
    )
    residual_weights = torch.zeros_like(zero_shot_weights, requires_grad=True)
    zero_shot_scales = torch.ones(len(COLORS), requires_grad=True)

    def compute_weights() -> torch.Tensor:
        return 40 * zero_shot_scales * zero_shot_weights + residual_weights

    def compute_loss() -> torch.Tensor:
        data_loss = cross_entropy(inputs @ compute_weights(), targets, reduction="sum")
        return (data_loss + 0.3 * residual_weights.square().sum()) / len(targets)

    minimize_loss(compute_loss, [residual_weights, zero_shot_scales])
    return ColorClassifier(compute_weights().detach().numpy())
