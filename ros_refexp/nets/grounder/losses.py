"""SSG's four losses (Eq. 6 to 12), and the outcome and category losses for abstention."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from ros_refexp.core.common.boxes import SAME_OBJECT_IOU
from ros_refexp.nets.grounder.layers import MASKED_LOGIT
from ros_refexp.nets.grounder.model import Prediction


@dataclass(frozen=True)
class LossWeights:
    """The weight of each loss, under its `--losses` name. The first four are the paper's."""

    loc: float = 20.0
    conf: float = 5.0
    att: float = 1.0
    attr: float = 5.0
    outcome: float = 0.7
    kin: float = 3.0


class GroundTruth(NamedTuple):
    """The labels of a batch. The field names are batch keys."""

    overlap: Tensor
    """`[B, N]` IoU of each candidate with the nearest box that matches the expression."""
    nearest: Tensor
    """`[B, N, 4]` corners of that box."""
    outcome: Tensor
    """`[B]` values of `Status`."""
    trusted: Tensor
    """`[B]` weight of the outcome and confidence labels: their reliability for this scene."""
    kin: Tensor
    """`[B, N]` 1 for the best candidate of each object in the target's category, -1 if unknown."""
    attributes: Tensor
    """`[B, attributes]` 1 for the attributes that occur in the expression."""


def _compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _compute_paired_iou(boxes: Tensor, other_boxes: Tensor) -> Tensor:
    intersection_size = torch.minimum(boxes[..., 2:], other_boxes[..., 2:]) - torch.maximum(
        boxes[..., :2], other_boxes[..., :2]
    )
    intersection_area = intersection_size.relu().prod(-1)
    area_sum = (boxes[..., 2:] - boxes[..., :2]).prod(-1) + (
        other_boxes[..., 2:] - other_boxes[..., :2]
    ).prod(-1)
    return intersection_area / (area_sum - intersection_area + 1e-9)


def compute_localization_loss(corners: Tensor, truth: GroundTruth) -> Tensor:
    """Eq. 6: squared error of the top-left corner and of the square roots of width and height."""

    def encode_boxes(boxes: Tensor) -> Tensor:
        size = (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-4)
        return torch.cat([boxes[..., :2], size.sqrt()], dim=-1)

    errors = (encode_boxes(corners) - encode_boxes(truth.nearest)).square().sum(-1)
    return _compute_weighted_mean(errors, (truth.overlap > 0.4).float())


def compute_confidence_loss(prediction: Prediction, truth: GroundTruth, valid: Tensor) -> Tensor:
    """Eq. 7 and 8: classify whether each predicted box has `SAME_OBJECT_IOU` with a true box."""
    is_correct = (
        _compute_paired_iou(prediction.corners.detach(), truth.nearest) >= SAME_OBJECT_IOU
    ).float()
    losses = binary_cross_entropy_with_logits(prediction.confidence, is_correct, reduction="none")
    return _compute_weighted_mean(losses, valid * truth.trusted[:, None])


def compute_guided_attention_loss(attention: Tensor, overlap: Tensor) -> Tensor:
    """Eq. 10. Each cell has a box, so the positive cells are those that overlap the target."""
    credit = ((overlap - 0.42) / 0.3).clamp(0, 1)
    max_credit = credit.amax(-1, keepdim=True)
    log_credit = (credit / max_credit.clamp(min=1e-6)).log().clamp(min=MASKED_LOGIT)
    losses = -(attention.log_softmax(-1) + log_credit).logsumexp(-1)
    return _compute_weighted_mean(losses, (max_credit[:, 0] > 0).float())


def compute_attribute_loss(logits: Tensor, attributes: Tensor, frequencies: Tensor) -> Tensor:
    """Eq. 11: rare attributes have higher weights; expressions with none contribute 0."""
    losses = binary_cross_entropy_with_logits(logits, attributes, reduction="none")
    return ((losses * frequencies.rsqrt()).sum(-1) * attributes.any(-1)).mean()


def compute_total_loss(
    prediction: Prediction,
    truth: GroundTruth,
    valid: Tensor,
    frequencies: Tensor,
    weights: LossWeights,
) -> Tensor:
    """Eq. 12, plus the outcome and category losses."""
    outcome_losses = cross_entropy(prediction.outcome, truth.outcome, reduction="none")
    category_losses = binary_cross_entropy_with_logits(
        prediction.kin.float(), truth.kin.relu(), reduction="none"
    )
    return (
        weights.loc * compute_localization_loss(prediction.corners, truth)
        + weights.conf * compute_confidence_loss(prediction, truth, valid)
        + weights.att * compute_guided_attention_loss(prediction.attention, truth.overlap)
        + weights.attr
        * compute_attribute_loss(prediction.attributes, truth.attributes, frequencies)
        + weights.outcome * _compute_weighted_mean(outcome_losses, truth.trusted)
        + weights.kin * _compute_weighted_mean(category_losses, valid * (truth.kin >= 0))
    )
