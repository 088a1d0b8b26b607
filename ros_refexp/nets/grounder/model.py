"""The SSG head (Chen et al. 2018), over the cells of an open-vocabulary encoder.

Submodule and buffer names are checkpoint tensor keys. The parameters of `Grounder.forward` and the
fields of `Prediction` are ONNX port names.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ros_refexp.core.command import Role
from ros_refexp.core.common.colors import COLOR_WORDS, COLORS
from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import HEAD_PREFIX, GrounderMetadata, read_checkpoint
from ros_refexp.core.grounding.query import PAD_ID, UNKNOWN_ID, Slot
from ros_refexp.nets.grounder.features import (
    MATCH_FEATURE_COUNT,
    MIN_LOGIT,
    OVERLAP_FEATURE_COUNT,
    POSITION_FEATURE_COUNT,
    PairFeatures,
    compute_match_features,
    compute_overlap_features,
    compute_pair_features,
    compute_position_features,
)
from ros_refexp.nets.grounder.interactors import (
    WORD_FEATURE_COUNT,
    AdditiveInteractor,
    InteractorContext,
    RelationalInteractor,
)
from ros_refexp.nets.grounder.layers import MASKED_LOGIT, build_mlp
from ros_refexp.nets.grounder.text_encoders import BiLstmTextEncoder, TransformerTextEncoder

EMBEDDING_WIDTH = 512
"""The width of the encoder's image and text embeddings."""
OUTCOME_COUNT = 3
"""The number of outcome classes: no, one or several matching objects."""
_PROJECTION_WIDTH = 24
"""The width to which a cell's embedding is projected."""
_APPEARANCE_WIDTH = _PROJECTION_WIDTH + len(COLORS)
"""The width of the projected embedding and the color probabilities together."""
_ROLE_FEATURE_COUNT = WORD_FEATURE_COUNT * len(Role)
"""The width of `_pool_by_role`."""


class Prediction(NamedTuple):
    """The head's logits, and a box for each candidate."""

    attention: Tensor
    """`[B, N]`: a softmax gives the probability of being the target."""
    corners: Tensor
    """`[B, N, 4]` boxes in normalized coordinates."""
    confidence: Tensor
    """`[B, N]`: the logit that the box contains an object that matches the expression."""
    outcome: Tensor
    """`[B, 3]`: the logits that no, one or several objects match, in the order of `Status`."""
    kin: Tensor
    """`[B, N]`: the logit that the candidate belongs to the target's category."""
    attributes: Tensor
    """`[B, attributes]`: the logits of the attended object's attributes."""


class Grounder(nn.Module):
    """Maps words and candidate cells to attention, boxes, confidence and attributes."""

    word_vectors: Tensor
    word_colours: Tensor

    def __init__(self, metadata: GrounderMetadata) -> None:
        super().__init__()
        self.config = config = metadata.head
        width, words = config.width, ("",) * (UNKNOWN_ID + 1) + metadata.words
        self.register_buffer("word_vectors", torch.zeros(len(words), EMBEDDING_WIDTH))
        word_colors = [
            [float(COLOR_WORDS.get(word) == color) for color in COLORS] for word in words
        ]
        self.register_buffer("word_colours", torch.tensor(word_colors))
        self.word_table = nn.Embedding(len(words), width)
        self.role_table = nn.Embedding(len(Role), width)
        for table in (self.word_table, self.role_table):
            nn.init.normal_(table.weight, std=0.2)
        self.word_meaning = nn.Linear(EMBEDDING_WIDTH, width)
        self.reader: TransformerTextEncoder | BiLstmTextEncoder = (
            TransformerTextEncoder(width)
            if config.reader == "transformer"
            else BiLstmTextEncoder(width)
        )
        sentence_width = self.reader.sentence_width

        self.appearance = nn.Linear(EMBEDDING_WIDTH, _PROJECTION_WIDTH)
        feature_count = (
            POSITION_FEATURE_COUNT
            + MATCH_FEATURE_COUNT
            + 2 * OVERLAP_FEATURE_COUNT
            + _ROLE_FEATURE_COUNT
        )
        self.cell = build_mlp(_APPEARANCE_WIDTH + feature_count, width, width)
        self.interactor: nn.Module = (
            RelationalInteractor(width, sentence_width, config.layers, _APPEARANCE_WIDTH)
            if config.interactor == "relational"
            else AdditiveInteractor(width, sentence_width)
        )
        joint_width = width + sentence_width
        self.localiser = (
            build_mlp(width, 64, 5)
            if config.localiser == "refine"
            else build_mlp(joint_width, joint_width, 5)
        )
        self.outcome = build_mlp(joint_width + 4, width, OUTCOME_COUNT)
        self.attributes = build_mlp(_APPEARANCE_WIDTH, width, len(metadata.attributes))

    def forward(
        self,
        words: Tensor,
        roles: Tensor,
        phrases: Tensor,
        embeddings: Tensor,
        shift: Tensor,
        scale: Tensor,
        boxes: Tensor,
        objectness: Tensor,
        colours: Tensor,
        distances: Tensor,
        valid: Tensor,
        aspect: Tensor,
    ) -> Prediction:
        """Ground a batch of the inputs from `core.grounding.query.build_head_inputs`."""
        word_mask = (words != PAD_ID).to(boxes.dtype)
        vectors = self.word_vectors[words]
        word_embeddings = (
            self.word_table(words) + self.role_table(roles) + self.word_meaning(8 * vectors)
        )
        states, sentence = self.reader(word_embeddings, word_mask)

        with torch.autocast(boxes.device.type, enabled=False):
            text_embeddings = torch.cat([phrases, vectors], dim=1)
            text_mask = (text_embeddings.abs().amax(-1) > 0).to(boxes.dtype)[:, None]
            cosines = embeddings @ text_embeddings.transpose(1, 2)
            logits = ((cosines + shift[..., None]) * scale[..., None]).clamp(min=MIN_LOGIT)
            logits = MIN_LOGIT + (logits - MIN_LOGIT) * valid[..., None]
            slot_count = len(Slot)
            slot_logits, slot_mask = logits[..., :slot_count], text_mask[..., :slot_count]
            word_features = self._compute_word_features(
                words, colours, logits[..., slot_count:], text_mask[..., slot_count:]
            )
            pairs = compute_pair_features(boxes, distances, aspect)
            subject_logits = torch.where(slot_mask[..., 0] > 0, slot_logits[..., 0], objectness)
            features = [
                compute_position_features(boxes, distances),
                compute_match_features(
                    slot_logits, cosines[..., :slot_count], objectness, slot_mask
                ),
                compute_overlap_features(subject_logits, pairs),
                compute_overlap_features(objectness, pairs),
                _pool_by_role(word_features, roles, word_mask),
            ]

        appearance = torch.cat([self._project_appearance(embeddings), 2 * colours], dim=-1)
        context = InteractorContext(
            states,
            sentence,
            word_features,
            word_mask,
            valid,
            appearance,
            slot_logits,
            slot_mask,
            pairs,
        )
        cells, attention, category_logits = self.interactor(
            self.cell(torch.cat([appearance, *features], -1)), context
        )
        attention = attention.float() + MASKED_LOGIT * (1 - valid)
        weights = attention.softmax(-1)[:, None]
        joint = torch.cat([(weights @ cells)[:, 0], sentence], dim=-1)  # Eq. 2 and 4
        corners, confidence = self._localize_boxes(cells, joint, boxes)
        confidence = confidence + MASKED_LOGIT * (1 - valid)
        outcome = self.outcome(
            torch.cat([joint, _compute_outcome_features(weights[:, 0], confidence, pairs)], -1)
        )
        attributes = self.attributes((weights @ appearance)[:, 0])
        return Prediction(
            attention, corners, confidence, outcome.float(), category_logits, attributes.float()
        )

    def _compute_word_features(
        self, words: Tensor, colors: Tensor, logits: Tensor, text_mask: Tensor
    ) -> Tensor:
        """Score each word against each candidate, as an object name and as a color."""
        word_colors = self.word_colours[words].transpose(1, 2)
        color_probability = colors @ word_colors
        color_score = ((color_probability + 0.01).log() / 2 + 1) * word_colors.sum(1, keepdim=True)
        return torch.stack(
            [(logits / 2 + 2.5) * text_mask, color_score, 2 * color_probability], dim=-1
        )

    def _project_appearance(self, embeddings: Tensor) -> Tensor:
        """Project the embeddings to `_PROJECTION_WIDTH`.

        Training drops them for 40% of samples and adds noise. Otherwise the head learns that only
        COCO's classes can be targets.
        """
        appearance: Tensor = self.appearance(8 * embeddings)
        if self.training:
            keep_mask = torch.rand(len(embeddings), 1, 1, device=embeddings.device) > 0.4
            appearance = (appearance + 0.15 * torch.randn_like(appearance)) * keep_mask
        return appearance

    def _localize_boxes(self, cells: Tensor, joint: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each candidate's box and confidence logit."""
        if self.config.localiser == "refine":
            offsets, confidence = self.localiser(cells).float().split([4, 1], dim=-1)
            size = boxes[..., 2:] - boxes[..., :2]
            corners = boxes + 0.3 * (offsets / 3).tanh() * torch.cat([size, size], dim=-1)
            return corners, confidence[..., 0] - 2
        # The paper regresses one box (Eq. 5), which is broadcast to every candidate.
        values = self.localiser(joint).float()[:, None].expand(-1, boxes.shape[1], -1)
        top_left, sqrt_size = values[..., :2].sigmoid(), values[..., 2:4].sigmoid()
        return torch.cat([top_left, top_left + sqrt_size.square()], dim=-1), values[..., 4]


def _pool_by_role(word_features: Tensor, roles: Tensor, word_mask: Tensor) -> Tensor:
    """Sum the features of each role's words, divided by the square root of their number."""
    has_role = roles[:, None] == torch.arange(len(Role), device=roles.device)[:, None]
    role_weights = has_role.to(word_mask.dtype) * word_mask[:, None]
    role_weights = role_weights / role_weights.sum(-1, keepdim=True).clamp(min=1).sqrt()
    return (role_weights[:, None] @ word_features).flatten(2)


def _compute_outcome_features(weights: Tensor, confidence: Tensor, pairs: PairFeatures) -> Tensor:
    """Summarize match probabilities: attended candidate, best competitor, maximum and total."""
    match_probabilities = confidence.sigmoid()
    competitor_probabilities = (match_probabilities[:, None] * (pairs.iou < 0.4)).amax(-1)
    parts = [
        (weights * match_probabilities).sum(-1),
        (weights * competitor_probabilities).sum(-1),
        match_probabilities.amax(-1),
        match_probabilities.sum(-1).log1p(),
    ]
    return 4 * torch.stack(parts, dim=-1) - 2


def load_grounder(path: Path) -> Grounder:
    """Load a checkpoint's head in evaluation mode."""
    metadata, tensors = read_checkpoint(path, HEAD_PREFIX)
    head = Grounder(metadata)
    try:
        head.load_state_dict(
            {k.removeprefix(HEAD_PREFIX): torch.from_numpy(v) for k, v in tensors.items()}
        )
    except RuntimeError as error:
        raise ModelError(f"the tensors in {path} do not match its head; retrain it") from error
    return head.eval()
