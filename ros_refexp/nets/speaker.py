"""The speaker of Yu et al. (2016), "Modeling Context in Referring Expressions", for training."""

from typing import NamedTuple

from torch import Tensor, cat, nn
from torch.nn import functional as F

from ros_refexp.core.description.speaker.inference import END_TOKEN, Speaker, SpeakerMetadata
from ros_refexp.core.spatial.differences import compute_visual_difference

MMI_MARGIN = 1.0
"""The required log-likelihood margin of the target over a distractor, in nats."""
MMI_WEIGHT = 1.0
"""The weight of the MMI term relative to the negative log likelihood."""
_DROPOUT = 0.15
"""The dropout probability of the object representation."""


class ExpressionBatch(NamedTuple):
    """A batch of expressions. Those for same-category objects of one image are peers."""

    tokens: Tensor
    objects: Tensor
    """The `ObjectFeatures.build_representation` row of each expression's object."""
    distractors: Tensor
    """The representation of another object in the same image."""
    peers: Tensor


class SpeakerNet(nn.Module):
    """An LSTM that is given the object's representation at every step."""

    def __init__(self, metadata: SpeakerMetadata, input_width: int) -> None:
        super().__init__()
        self.metadata, width, token_count = metadata, metadata.config.width, len(metadata.tokens)
        self.merge = nn.Linear(input_width, width // 2)
        self.words = nn.Embedding(token_count, width // 2)
        self.lstm = nn.LSTM(2 * (width // 2), width)
        self.out = nn.Linear(width, token_count)
        self.tied = nn.Linear(width, token_count, bias=False) if metadata.config.tie else None
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, batch: ExpressionBatch) -> Tensor:
        """Return the mean negative log likelihood, with the max-margin MMI term if configured."""
        tokens = batch.tokens.T
        hidden = self._compute_hidden_states(tokens, batch.objects)
        logits = self.out(hidden[tokens[:-1] != END_TOKEN])
        untied_likelihood = joint_likelihood = _compute_log_likelihood(logits, tokens)
        if self.tied is not None:
            differences = compute_visual_difference(hidden.float(), batch.peers)[
                tokens[:-1] != END_TOKEN
            ]
            joint_likelihood = _compute_log_likelihood(logits + self.tied(differences), tokens)
        if not self.metadata.config.mmi:
            return -joint_likelihood.mean()
        # A listener receives one expression, so the margin uses the likelihood without tying.
        distractor_logits = self.out(
            self._compute_hidden_states(tokens, batch.distractors)[tokens[:-1] != END_TOKEN]
        )
        return (
            MMI_WEIGHT
            * compute_mmi_loss(
                untied_likelihood, _compute_log_likelihood(distractor_logits, tokens)
            )
            - joint_likelihood
        ).mean()

    def _compute_hidden_states(self, tokens: Tensor, objects: Tensor) -> Tensor:
        words = self.words(tokens[:-1])
        merged = self.dropout(self.merge(objects)).expand(len(words), -1, -1)
        hidden: Tensor = self.lstm(cat([words, merged], dim=-1))[0]
        return hidden

    def to_inference_model(self) -> Speaker:
        """Return a copy of the model that runs in NumPy, without torch."""
        return Speaker(
            self.metadata, {k: v.cpu().numpy().copy() for k, v in self.state_dict().items()}
        )


def compute_mmi_loss(target_likelihood: Tensor, distractor_likelihood: Tensor) -> Tensor:
    """Return the hinge loss on the log-likelihood margin of the target over a distractor."""
    return F.relu(MMI_MARGIN + distractor_likelihood - target_likelihood)


def _compute_log_likelihood(logits: Tensor, tokens: Tensor) -> Tensor:
    """Sum each expression's log probabilities, given the logits of the steps before its end."""
    step_mask = tokens[:-1] != END_TOKEN
    losses = F.cross_entropy(logits.float(), tokens[1:][step_mask], reduction="none")
    return -losses.new_zeros(step_mask.shape).masked_scatter(step_mask, losses).sum(0)
