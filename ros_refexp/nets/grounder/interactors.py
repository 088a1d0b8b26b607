"""SSG's multimodal interactor: fuse candidates with words into an attention logit for each."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ros_refexp.core.grounding.query import Slot
from ros_refexp.core.spatial.differences import compute_visual_difference
from ros_refexp.nets.grounder.features import ORDER_FEATURE_COUNT, PAIR_FEATURE_COUNT, PairFeatures
from ros_refexp.nets.grounder.layers import HEAD_COUNT, MASKED_LOGIT, build_mlp, split_heads

WORD_FEATURE_COUNT = 3
"""The width of `InteractorContext.word_features`."""
_EDGE_FEATURE_COUNT = PAIR_FEATURE_COUNT + WORD_FEATURE_COUNT + 1
"""The width of an edge: pair features, word features, and a flag that is 1 for a word."""
_LANDMARK_COUNT = 2
"""The number of landmark slots in a query."""


class InteractorContext(NamedTuple):
    """An interactor's inputs, other than the candidates' states."""

    words: Tensor
    sentence: Tensor
    word_features: Tensor
    """`[B, N, T, WORD_FEATURE_COUNT]`: how well each word matches each candidate."""
    word_mask: Tensor
    valid: Tensor
    appearance: Tensor
    logits: Tensor
    """`[B, N, slots]`: how well each phrase matches each candidate."""
    slot_mask: Tensor
    pairs: PairFeatures


class InteractorOutput(NamedTuple):
    """Updated states, attention logits, and logits of belonging to the target's category."""

    states: Tensor
    attention: Tensor
    category_logits: Tensor


class AdditiveInteractor(nn.Module):
    """The paper's attention (Eq. 3): each candidate is scored independently."""

    def __init__(self, width: int, sentence_width: int) -> None:
        super().__init__()
        self.cell = nn.Linear(width, width)
        self.sentence = nn.Linear(sentence_width, width)
        self.score = nn.Linear(width, 2)

    def forward(self, states: Tensor, context: InteractorContext) -> InteractorOutput:
        """Score `[B, N, D]` candidates."""
        joint = (self.cell(states) + self.sentence(context.sentence)[:, None]).tanh()
        return InteractorOutput(states, *self.score(joint).unbind(-1))


class RelationLayer(nn.Module):
    """Attention over candidates and words, with edge features in both the logits and the values."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))
        self.query = nn.Linear(width, width)
        self.link_query = nn.Linear(width, HEAD_COUNT * _EDGE_FEATURE_COUNT)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width + HEAD_COUNT * _EDGE_FEATURE_COUNT, width)
        self.feed_forward = build_mlp(width, 2 * width, width)

    def forward(self, states: Tensor, words: Tensor, edges: Tensor, mask: Tensor) -> Tensor:
        """Update `[B, N, D]` states, given `[B, N, N + T, _EDGE_FEATURE_COUNT]` edges."""
        normalized = self.norms[0](states)
        key, value = map(
            split_heads, self.key_value(torch.cat([normalized, words], 1)).chunk(2, -1)
        )
        content_logits = split_heads(
            self.query(normalized) * key.shape[-1] ** -0.5
        ) @ key.transpose(2, 3)
        edge_logits = self.link_query(normalized).unflatten(-1, (HEAD_COUNT, -1)) @ edges.transpose(
            2, 3
        )
        weights = (content_logits + edge_logits.transpose(1, 2) + mask).softmax(-1)
        attended = torch.cat(
            [(weights @ value).transpose(1, 2), weights.transpose(1, 2) @ edges], -1
        )
        states = states + self.output(attended.flatten(2))
        return torch.add(states, self.feed_forward(self.norms[1](states)))


class ComparisonLayer(nn.Module):
    """Compares each candidate with the others of the target's category and with the landmarks."""

    def __init__(self, width: int, appearance_width: int) -> None:
        super().__init__()
        self.pointers = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1 + _LANDMARK_COUNT))
        comparison_width = (
            4 * (ORDER_FEATURE_COUNT + _LANDMARK_COUNT + 1)
            + PAIR_FEATURE_COUNT
            + appearance_width
            + 2
        )
        self.output = build_mlp(
            comparison_width + _LANDMARK_COUNT * PAIR_FEATURE_COUNT + width, width, width
        )

    def forward(self, states: Tensor, context: InteractorContext) -> tuple[Tensor, Tensor]:
        """Return updated states, and the logits of belonging to the target's category."""
        pairs, padding_mask = context.pairs, MASKED_LOGIT * (1 - context.valid)
        pointer_logits = self.pointers(states).float() + padding_mask[..., None]
        category_logits = pointer_logits[..., 0]
        distinctness = (4 - 8 * pairs.iou).sigmoid()
        peers = category_logits.sigmoid()[:, None] * distinctness * (pairs.iou < 0.99)

        slots = slice(Slot.LANDMARK, Slot.LANDMARK + _LANDMARK_COUNT)
        landmark_mask = context.slot_mask[..., slots, None]
        landmark_logits = (2 * context.logits[..., slots] + pointer_logits[..., 1:]).transpose(1, 2)
        landmark_weights = (landmark_logits[:, None] - 8 * pairs.iou[:, :, None].square()).softmax(
            -1
        ) * landmark_mask
        landmark_gaps = (landmark_weights * pairs.gap[:, :, None]).sum(-1)

        # "Leftmost", "second" and "nearest to" depend on the number of peers on either side.
        sort_keys = torch.cat([12 * landmark_gaps, context.logits[..., :1]], dim=-1)
        signs = (sort_keys[:, None] - sort_keys[:, :, None]).tanh()
        signs = torch.cat([pairs.features[..., :ORDER_FEATURE_COUNT], signs], dim=-1)
        counts = (peers[:, :, None] @ torch.cat([signs.relu(), (-signs).relu()], -1))[:, :, 0]
        peer_count = peers.sum(-1, keepdim=True)
        comparison_features = [
            counts.clamp(max=5),
            2 * (-2 * counts).exp(),
            peer_count.log1p(),
            2 * category_logits.sigmoid()[..., None],
            (peers[:, :, None] @ pairs.features)[:, :, 0] / peer_count.clamp(min=1),
            3 * compute_visual_difference(context.appearance, peers),
            (landmark_weights @ pairs.features).flatten(2),
        ]
        return states + self.output(
            torch.cat([*comparison_features, states], dim=-1)
        ), category_logits


class RelationalInteractor(nn.Module):
    """Candidates attend to the words and to each other, with Yu's comparisons in between."""

    def __init__(
        self, width: int, sentence_width: int, layer_count: int, appearance_width: int
    ) -> None:
        super().__init__()
        self.sentence = nn.Linear(sentence_width, 2 * width)
        self.layers = nn.ModuleList(RelationLayer(width) for _ in range(layer_count))
        self.comparison = ComparisonLayer(width, appearance_width)
        self.norm = nn.LayerNorm(width)
        self.score = nn.Linear(width, 1)

    def forward(self, states: Tensor, context: InteractorContext) -> InteractorOutput:
        """Score `[B, N, D]` candidates."""
        gain, offset = self.sentence(context.sentence)[:, None].chunk(2, -1)
        states = states * (1 + gain) + offset
        cell_edges = nn.functional.pad(context.pairs.features, (0, WORD_FEATURE_COUNT + 1))
        word_edges = nn.functional.pad(context.word_features, (0, 1), value=1.0)
        edges = torch.cat(
            [cell_edges, nn.functional.pad(word_edges, (PAIR_FEATURE_COUNT, 0))], dim=2
        )
        mask = (
            MASKED_LOGIT * (1 - torch.cat([context.valid, context.word_mask], dim=1))[:, None, None]
        )

        first_layer, *later_layers = self.layers
        states, category_logits = self.comparison(
            first_layer(states, context.words, edges, mask), context
        )
        for layer in later_layers:
            states = layer(states, context.words, edges, mask)
        states = self.norm(states)
        # Adding the subject's logit makes the untrained head match the encoder on a bare noun.
        subject_logits = context.logits[..., Slot.SUBJECT] * context.slot_mask[..., Slot.SUBJECT]
        return InteractorOutput(
            states, 2 * self.score(states)[..., 0] + subject_logits, category_logits
        )
