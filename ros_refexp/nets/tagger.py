"""The tagger network for training. `core.language.tagger` runs it without torch."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.language.tagger import LSTM_LAYER_COUNT, TAGGER_FORMAT, SpanTag


class TaggerNet(nn.Module):
    """A BiLSTM over word vectors, with heads for the intent and each token's span tag and role.

    A word's vector is a learned projection of its fixed `features`, so a word that is absent from
    the training sentences is still embedded near similar words. The first `common_word_count`
    words also learn an offset.
    """

    features: Tensor

    def __init__(
        self, features: Tensor, common_word_count: int, width: int = 64, hidden_width: int = 112
    ) -> None:
        """Create an untrained tagger. `features` has one row for each word of the vocabulary."""
        super().__init__()
        self.register_buffer("features", features)
        self.project = nn.Sequential(
            nn.Linear(features.shape[1], 160), nn.GELU(), nn.Linear(160, width)
        )
        self.offsets = nn.Embedding(common_word_count + 1, width, padding_idx=common_word_count)
        nn.init.zeros_(self.offsets.weight)
        self.lstm = nn.LSTM(
            width, hidden_width, LSTM_LAYER_COUNT, batch_first=True, bidirectional=True
        )
        self.heads = nn.ModuleDict(
            {
                "intent": nn.Linear(2 * hidden_width, len(Intent)),
                "steps": nn.Linear(2 * hidden_width, len(SpanTag)),
                "roles": nn.Linear(2 * hidden_width, len(Role)),
            }
        )

    def embed_words(self, word_ids: Tensor) -> Tensor:
        """Return word vectors. Training drops 25% of the offsets and adds noise to the features."""
        features = self.features[word_ids]
        offsets = self.offsets(word_ids.clamp(max=self.offsets.num_embeddings - 1))
        if self.training:
            features = features + 0.3 * torch.randn_like(features)
            offsets = offsets * (torch.rand(*word_ids.shape, 1) > 0.25)
        return nn.functional.layer_norm(self.project(features) + offsets, offsets.shape[-1:])

    def forward(self, word_ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return intent, span tag and role logits for a batch of utterances of equal length."""
        states, _ = self.lstm(self.embed_words(word_ids))
        heads = self.heads
        return heads["intent"](states.amax(dim=1)), heads["steps"](states), heads["roles"](states)


def _stack_gates(directions: list[Tensor]) -> Tensor:
    """Stack an LSTM parameter's two directions, with the three sigmoid gates first and halved."""
    input_gate, forget_gate, cell_gate, output_gate = torch.stack(directions).chunk(4, dim=1)
    return torch.cat([input_gate / 2, forget_gate / 2, output_gate / 2, cell_gate], dim=1)


@torch.no_grad()
def save_tagger(net: TaggerNet, words: Sequence[str], path: Path, metadata: dict[str, str]) -> None:
    """Write the checkpoint that `Tagger` reads: int8 word vectors, and the rest in FP16."""
    vectors = net.eval().embed_words(torch.arange(len(words)))
    scale = vectors.abs().amax(dim=0) / 127
    weights = {"vector_scale": scale}
    for name, head in net.heads.items():
        weights |= {f"{name}.weight": head.get_parameter("weight").T}
        weights |= {f"{name}.bias": head.get_parameter("bias")}
    for layer in range(LSTM_LAYER_COUNT):
        weight, recurrent_weight, bias, recurrent_bias = (
            _stack_gates(
                [
                    getattr(net.lstm, f"{name}_l{layer}{direction_suffix}")
                    for direction_suffix in ("", "_reverse")
                ]
            )
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        weights[f"lstm{layer}.weight"] = weight.mT
        weights[f"lstm{layer}.recurrent"] = recurrent_weight.mT
        weights[f"lstm{layer}.bias"] = (bias + recurrent_bias)[:, None]
    tensors = {name: value.half().contiguous() for name, value in weights.items()}
    tensors["vectors"] = (vectors / scale).round().to(torch.int8)
    tensors["words"] = torch.frombuffer(bytearray("\n".join(words).encode()), dtype=torch.uint8)
    path.write_bytes(save(tensors, {"format": TAGGER_FORMAT, **metadata}))
