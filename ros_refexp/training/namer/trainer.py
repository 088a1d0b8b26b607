"""Fit the namer checkpoint: the object classifier's corrections and the proposal scorer.

A label allows a set of names (see `labels`), and the frozen encoder's logits distribute the target
probability within that set. If the classifier chose the distribution, it would collapse to the few
names that most sets allow.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ros_refexp.core.command import Role
from ros_refexp.core.common.arrays import Bools, Floats, apply_softmax
from ros_refexp.core.common.boxes import compute_iou
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.model_files import write_model_file
from ros_refexp.core.common.results import Status
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.perception.object_classifier import (
    DEFAULT_CLASSIFIER_PATH,
    compute_name_probabilities,
)
from ros_refexp.core.perception.proposal_scorer import (
    ProposalScorer,
    compute_proposal_features,
    select_proposals,
)
from ros_refexp.core.perception.scene import Cells
from ros_refexp.pipeline import Options
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.namer.labels import CellLabeler, LabeledCells, LabeledImage
from ros_refexp.training.training_data import TrainingData, prepare_training_data

_STEP_COUNT = 600
"""Number of optimizer steps in each fit."""
_BATCH_SIZE = 512
"""Number of cells per step."""
_WEIGHT_DECAY = 6e-5
"""L2 penalty on the corrections."""
_SCORER_HIDDEN_SIZE = 32
"""Number of hidden units in the proposal scorer."""


def train_namer(corpus: Corpus, output_directory: Path, options: Options) -> Path:
    """Fit the namer, write its checkpoint into `output_directory`, and return the file's path."""
    checkpoint_path = output_directory / DEFAULT_CLASSIFIER_PATH.name
    if checkpoint_path.exists():
        raise InputError(f"{checkpoint_path} exists: choose another --out")
    training_data = prepare_training_data(corpus, options)
    images = [
        image
        for key in training_data.training_images
        for image in _load_labeled_images(training_data, key)
    ]
    if not any(image.layout for image in images):
        raise InputError("the namer needs images with the boxes of all objects: pass --instances")
    output_directory.mkdir(parents=True, exist_ok=True)
    fit_namer(
        images,
        training_data.vocabulary,
        training_data.text_embeddings(training_data.vocabulary.names),
        checkpoint_path,
    )
    return checkpoint_path


def _load_labeled_images(training_data: TrainingData, image_key: str) -> Iterator[LabeledImage]:
    cases = [
        case
        for case in training_data.training_cases.get(image_key, ())
        if case.expected_status is not Status.NOT_FOUND
    ]
    case_nouns = [(case, training_data.commands[case.text].phrase(Role.NOUN)) for case in cases]
    for encoded_image in training_data.encode_image(image_key):
        yield LabeledImage(
            encoded_image.decode_cells(training_data.cell_decoder),
            training_data.corpus.layouts.get(image_key),
            case_nouns,
        )


def fit_namer(
    images: Sequence[LabeledImage],
    vocabulary: Vocabulary,
    name_embeddings: Floats,
    checkpoint_path: Path,
) -> None:
    """Fit and write a namer. `name_embeddings` has one text embedding per `vocabulary` name."""
    labeler = CellLabeler(vocabulary, images)
    cells, name_log_priors, weights = zip(
        *(labeled_cells for image in images for labeled_cells in labeler(image)), strict=True
    )
    examples = LabeledCells(
        Cells.concatenate(cells), np.concatenate(name_log_priors), np.concatenate(weights)
    )
    corrections = fit_corrections(examples, name_embeddings)
    scorer_examples = [
        _make_scorer_examples(image, name_embeddings, corrections, labeler.is_always_annotated)
        for image in images
        if image.layout
    ]
    proposal_scorer = fit_proposal_scorer(*map(np.concatenate, zip(*scorer_examples, strict=True)))
    tensors = {"corrections": corrections, **vars(proposal_scorer)}
    write_model_file(checkpoint_path, "namer", {"names": vocabulary.names}, tensors)


def _make_scorer_examples(
    image: LabeledImage, name_embeddings: Floats, corrections: Floats, is_always_annotated: Bools
) -> tuple[Floats, Floats]:
    """Return the features and maximum IoU of the proposals whose name is always annotated."""
    assert image.layout is not None
    cells = select_proposals(image.cells, image.layout.size)
    instance_boxes = image.layout.boxes[
        [category != "crowd" for category in image.layout.categories]
    ]
    annotated_boxes = np.concatenate(
        [instance_boxes, *(case.boxes for case, _ in image.case_nouns)]
    )
    probabilities = compute_name_probabilities(cells, name_embeddings, corrections)
    # A cell without a confident name is rarely an unannotated object.
    is_selected = (probabilities @ is_always_annotated > 0.5) | (probabilities.max(axis=1) < 0.2)
    max_ious = compute_iou(cells.boxes, annotated_boxes).max(axis=1, initial=0)
    return compute_proposal_features(cells, image.layout.size)[is_selected], max_ious[is_selected]


def fit_corrections(examples: LabeledCells, name_embeddings: Floats) -> Floats:
    """Return L2-regularized `[names, dimensions + 1]` offsets to each name's embedding and bias."""
    encoder_logits = examples.cells.match_phrases(name_embeddings)
    soft_labels = apply_softmax(encoder_logits + examples.name_log_priors)
    # Oversample rare names. Otherwise a cereal box is classified as a book, and a jug as a cup.
    sampling_weights = examples.weights * (
        soft_labels @ (examples.weights @ soft_labels + 100) ** -0.7
    )
    logits, targets = torch.from_numpy(encoder_logits), torch.from_numpy(soft_labels)
    inputs = F.pad(torch.from_numpy(examples.cells.embeddings), (0, 1), value=1)
    corrections = torch.zeros(len(name_embeddings), inputs.shape[1], requires_grad=True)

    def compute_loss(indices: Tensor) -> Tensor:
        cross_entropy = F.cross_entropy(
            logits[indices] + inputs[indices] @ corrections.T, targets[indices]
        )
        return cross_entropy + _WEIGHT_DECAY * corrections.square().sum()

    _minimize_loss([corrections], compute_loss, sampling_weights, learning_rate=0.1)
    return corrections.detach().numpy()


def fit_proposal_scorer(features: Floats, max_ious: Floats) -> ProposalScorer:
    """Fit an MLP that predicts from `features` whether a proposal's box matches an object's."""
    inputs = torch.from_numpy(features)
    targets = torch.from_numpy((max_ious - 0.4) / 0.25).float().clip(0, 1)
    generator = torch.Generator().manual_seed(0)
    hidden_weights = (
        0.2 * torch.randn(features.shape[1], _SCORER_HIDDEN_SIZE, generator=generator)
    ).requires_grad_()
    output_weights = (0.1 * torch.randn(_SCORER_HIDDEN_SIZE, generator=generator)).requires_grad_()

    def compute_loss(indices: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            F.relu(inputs[indices] @ hidden_weights) @ output_weights, targets[indices]
        )

    _minimize_loss(
        [hidden_weights, output_weights], compute_loss, np.ones(len(features)), learning_rate=0.03
    )
    return ProposalScorer(hidden_weights.detach().numpy(), output_weights.detach().numpy())


def _minimize_loss(
    parameters: list[Tensor],
    compute_loss: Callable[[Tensor], Tensor],
    sampling_weights: Floats,
    learning_rate: float,
) -> None:
    """Run Adam with linear decay on index batches drawn in proportion to `sampling_weights`."""
    optimizer, generator = torch.optim.Adam(parameters, eps=1e-4), torch.Generator().manual_seed(0)
    batches = torch.multinomial(
        torch.from_numpy(sampling_weights), _STEP_COUNT * _BATCH_SIZE, True, generator=generator
    )
    for step, indices in enumerate(batches.split(_BATCH_SIZE)):
        optimizer.param_groups[0]["lr"] = learning_rate * (1 - step / _STEP_COUNT)
        optimizer.zero_grad()
        compute_loss(indices).backward()
        optimizer.step()
