"""SSG's text encoders: map word vectors to a state for each word and one for the sentence."""

import torch
from torch import Tensor, nn

from ros_refexp.core.grounding.query import MAX_WORDS
from ros_refexp.nets.grounder.layers import HEAD_COUNT, MASKED_LOGIT, build_mlp, split_heads


class TransformerTextEncoder(nn.Module):
    """A convolution for word order, then one layer of self-attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sentence_width = width
        self.places = nn.Parameter(0.1 * torch.randn(MAX_WORDS, width))
        self.neighbours = nn.Linear(3 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.projection = nn.Linear(width, 3 * width)
        self.feed_forward = build_mlp(width, 2 * width, width)
        self.salience = nn.Linear(width, HEAD_COUNT)

    def forward(self, words: Tensor, word_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Encode `[B, T, D]` word vectors. `word_mask` is 1 for words and 0 for padding."""
        words = words * word_mask[..., None]
        padded = nn.functional.pad(words, (0, 0, 1, 1))
        windows = torch.cat([padded[:, :-2], words, padded[:, 2:]], dim=-1)
        states = words + self.neighbours(windows).relu() + self.places[: words.shape[1]]

        mask = (MASKED_LOGIT * (1 - word_mask))[:, None, None]
        query, key, value = map(split_heads, self.projection(self.norms[0](states)).chunk(3, -1))
        weights = (query @ key.transpose(2, 3) * key.shape[-1] ** -0.5 + mask).softmax(-1)
        states = states + (weights @ value).transpose(1, 2).flatten(2)
        states = self.norms[2](states + self.feed_forward(self.norms[1](states)))

        salience = (self.salience(states).transpose(1, 2)[:, :, None] + mask).softmax(-1)
        return states, (salience @ split_heads(states)).flatten(1)


class BiLstmTextEncoder(nn.Module):
    """The paper's two stacked BiLSTMs. Their four final states form the sentence state (Eq. 1)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.sentence_width = 4 * width
        self.forwards, self.backwards = (
            nn.ModuleList(nn.LSTM(n * width, width, batch_first=True) for n in (1, 2))
            for _ in range(2)
        )

    def forward(self, words: Tensor, word_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Encode `[B, T, D]` word vectors. Reversal by a matrix product keeps shapes static."""
        indices = torch.arange(words.shape[1], device=words.device, dtype=word_mask.dtype)
        reversed_indices = word_mask.sum(1)[:, None, None] - 1 - indices[:, None]
        reversal_matrix = (reversed_indices == indices).to(words.dtype)
        states, final_states = words, []
        for forward_lstm, backward_lstm in zip(self.forwards, self.backwards, strict=True):
            forward_states, backward_states = (
                forward_lstm(states)[0],
                reversal_matrix @ backward_lstm(reversal_matrix @ states)[0],
            )
            states = torch.cat([forward_states, backward_states], dim=-1)
            final_states += [(reversal_matrix[:, :1] @ forward_states)[:, 0], backward_states[:, 0]]
        return forward_states + backward_states, torch.cat(final_states, dim=-1)
