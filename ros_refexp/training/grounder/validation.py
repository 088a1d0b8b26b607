"""Score and calibrate a head on the validation images."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, compute_iou
from ros_refexp.core.common.results import Status
from ros_refexp.core.grounding.calibration import GRID_COUNT, Outcome
from ros_refexp.core.grounding.evidence import CandidateScores, merge_candidates
from ros_refexp.nets.grounder.model import Grounder
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.corpus import Case
from ros_refexp.training.grounder.samples import SampleBuilder, collate_samples
from ros_refexp.training.optimization.optimizers import minimize_loss
from ros_refexp.training.training_data import TrainingData

_NO_STATUS_CASE_WEIGHT = 0.25
"""Calibration weight of cases without an expected status, such as RefCOCO's.

Their target is never absent, so they must not determine the probability of absence.
"""
_MIN_CASES_PER_OUTCOME = 20
"""Cases of every `Outcome` that are required to refit the calibration."""


class ValidationResult(NamedTuple):
    """A case, and the head's candidate scores on each grid of its image."""

    case: Case
    grid_scores: list[CandidateScores]

    def get_true_outcome(self, scores: CandidateScores) -> Outcome:
        """Return the ground-truth outcome of the case, given the top candidate of `scores`."""
        if self.case.expected_status in (Status.NOT_FOUND, Status.AMBIGUOUS):
            return Outcome(self.case.expected_status)
        is_correct = compute_iou(scores.boxes[:1], self.case.boxes).max() >= SAME_OBJECT_IOU
        return Outcome.CORRECT if is_correct else Outcome.INCORRECT


@torch.no_grad()
def run_validation(
    head: Grounder,
    training_data: TrainingData,
    sample_builder: SampleBuilder,
    scenes: Mapping[str, Sequence[AnnotatedScene]],
) -> list[ValidationResult]:
    """Run `head` on each validation case, once for each of the `scenes` of its image."""
    results, device = [], head.word_vectors.device
    for image, cases in training_data.validation_cases.items():
        requests = [training_data.build_request(case) for case in cases]
        image_results = [ValidationResult(case, []) for case in cases]
        for scene in scenes[image]:
            samples = [sample_builder(scene, request, 1.0) for request in requests]
            prediction = head(**collate_samples(samples, device).inputs)
            outputs = {name: values.cpu().numpy() for name, values in prediction._asdict().items()}
            for index, (result, sample) in enumerate(zip(image_results, samples, strict=True)):
                sample_outputs = {name: values[index] for name, values in outputs.items()}
                query = sample_builder.encode_query(requests[index].command)
                cells = scene.cells[sample.cell_indices]
                result.grid_scores.append(
                    CandidateScores.from_head_outputs(
                        sample_outputs, cells, query, scene.layout.size
                    )
                )
        results += image_results
    return results


def compute_accuracies(results: Sequence[ValidationResult]) -> dict[str, float]:
    """Return each source's top-1 accuracy, and the outcome accuracy on cases with a status."""
    hits_by_metric: dict[str, list[bool]] = {}
    for result in results:
        case, scores = result.case, merge_candidates(result.grid_scores)
        if case.expected_status in (None, Status.FOUND):
            hits_by_metric.setdefault(case.source, []).append(
                result.get_true_outcome(scores) is Outcome.CORRECT
            )
        if case.expected_status is not None:
            hits_by_metric.setdefault("outcome", []).append(
                bool(scores.outcome.argmax() == case.expected_status)
            )
    return {name: float(np.mean(values)) for name, values in sorted(hits_by_metric.items())}


def fit_grid_calibrations(results: Sequence[ValidationResult], prior: Floats) -> Floats:
    """Fit one calibration for the coarse grid, and one for both grids merged."""
    weights = np.array(
        [
            _NO_STATUS_CASE_WEIGHT if result.case.expected_status is None else 1.0
            for result in results
        ]
    )
    calibrations = []
    for grid_index in range(GRID_COUNT):
        merged_scores = [
            merge_candidates(result.grid_scores[: grid_index + 1]) for result in results
        ]
        features = np.stack([scores.build_calibration_features() for scores in merged_scores])
        outcomes = np.array(
            [
                result.get_true_outcome(scores)
                for result, scores in zip(results, merged_scores, strict=True)
            ]
        )
        calibrations.append(fit_calibration(features, outcomes, weights, prior[grid_index]))
    return np.stack(calibrations)


def fit_calibration(features: Floats, outcomes: Ints, weights: Floats, prior: Floats) -> Floats:
    """Fit a multinomial logistic regression with L2 regularization toward `prior`.

    Return `prior` if any outcome has fewer than `_MIN_CASES_PER_OUTCOME` cases, because the fit
    would learn that it never occurs.
    """
    if np.bincount(outcomes, minlength=len(Outcome)).min() < _MIN_CASES_PER_OUTCOME:
        return prior
    inputs, prior_weights = torch.from_numpy(features), torch.from_numpy(prior)
    residual_weights = torch.zeros_like(prior_weights, requires_grad=True)

    def compute_loss() -> Tensor:
        case_losses = cross_entropy(
            inputs @ (prior_weights + residual_weights), torch.tensor(outcomes), reduction="none"
        )
        return (
            case_losses @ torch.tensor(weights).float() + 3 * residual_weights.square().sum()
        ) / len(case_losses)

    minimize_loss(compute_loss, [residual_weights])
    return (prior_weights + residual_weights).detach().numpy()
