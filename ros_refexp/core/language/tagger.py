"""The trained word tagger, run in NumPy: word vectors, stacked BiLSTMs and three linear heads."""

import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.common.model_files import read_tensors

TAGGER_FORMAT = "ros_refexp tagger 2"
"""The checkpoint's `format` metadata value."""
LSTM_LAYER_COUNT = 2
"""Number of stacked BiLSTM layers."""
UNKNOWN_TOKEN_PATTERNS = {
    "#0": re.compile(r"\d.*"),
    "#foreign": re.compile("[^a-z]+"),
    **{
        f"#{suffix}": re.compile(f".*{suffix}")
        for suffix in ("'s", "ing", "est", "ed", "ly", "er", "s", "y")
    },
    "#": re.compile(".*"),
}
"""Tokens for out-of-vocabulary words, in match order: numbers, other scripts, then by suffix."""


class SpanTag(IntEnum):
    """BIO tag of a word. An utterance has at most one BEGIN_TARGET and one BEGIN_GOAL."""

    OUTSIDE = 0
    BEGIN_TARGET = 1
    TARGET = 2
    BEGIN_GOAL = 3
    GOAL = 4


class TaggerLogits(NamedTuple):
    """Logits: `intent [intents]`, `span_tags [tokens, span tags]` and `roles [tokens, roles]`."""

    intent: Floats
    span_tags: Floats
    roles: Floats


def get_unknown_token(word: str) -> str:
    """Return the token that replaces `word` when it is out of vocabulary."""
    return next(
        token for token, pattern in UNKNOWN_TOKEN_PATTERNS.items() if pattern.fullmatch(word)
    )


def encode_tokens(vocabulary: Mapping[str, int], tokens: Sequence[str]) -> list[int]:
    """Return each token's index in the embedding table."""
    return [
        vocabulary[token if token in vocabulary else get_unknown_token(token)] for token in tokens
    ]


class Tagger:
    """NumPy implementation of `nets.tagger.TaggerNet` inference. Stateless between calls."""

    def __init__(self, path: Path) -> None:
        """Load the checkpoint at `path`, or raise ModelError."""
        remedy = "reinstall the package, or create one with `refexp train --model tagger`"
        with read_tensors(path, "tagger", remedy) as (metadata, tensors):
            if metadata.get("format") != TAGGER_FORMAT:
                raise ModelError(
                    f"{path} is not a tagger checkpoint of format {TAGGER_FORMAT!r}: {remedy}"
                )
            words = tensors.pop("words").tobytes().decode().split("\n")
            self._word_vectors = tensors.pop("vectors")
        self._vocabulary = {word: index for index, word in enumerate(words)}
        self._weights = {name: value.astype(np.float32) for name, value in tensors.items()}

    def __call__(self, tokens: Sequence[str]) -> TaggerLogits:
        """Return the logits of a non-empty token sequence."""
        token_ids = encode_tokens(self._vocabulary, tokens)
        hidden_states = self._word_vectors[token_ids] * self._weights["vector_scale"]
        for layer_index in range(LSTM_LAYER_COUNT):
            hidden_states = self._apply_bilstm(f"lstm{layer_index}", hidden_states)
        return TaggerLogits(
            self._apply_linear("intent", hidden_states.max(axis=0)),
            self._apply_linear("steps", hidden_states),
            self._apply_linear("roles", hidden_states),
        )

    def _apply_linear(self, name: str, inputs: Floats) -> Floats:
        outputs: Floats = inputs @ self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
        return outputs

    def _apply_bilstm(self, name: str, inputs: Floats) -> Floats:
        """Run layer `name` on `[tokens, features]` inputs, with both directions as a batch of 2.

        sigmoid(x) = 0.5 + 0.5 * tanh(x / 2). The sigmoid gates' weights are stored halved, so one
        tanh call computes all four gates of a time step.
        """
        recurrent_weights = self._weights[f"{name}.recurrent"]
        hidden_size = recurrent_weights.shape[1]
        input_projections = self._apply_linear(name, np.stack([inputs, inputs[::-1]]))
        hidden_states = np.zeros((len(inputs) + 1, 2, 1, hidden_size), np.float32)
        cell_state = np.zeros((2, 1, hidden_size), np.float32)
        gates = np.empty((2, 1, 4 * hidden_size), np.float32)
        input_gate, forget_gate, output_gate, cell_input = gates.reshape(
            2, 4, 1, hidden_size
        ).swapaxes(0, 1)
        sigmoid_gates = gates[..., : 3 * hidden_size]
        for time_step, input_projection in enumerate(input_projections.swapaxes(0, 1)[:, :, None]):
            np.tanh(input_projection + hidden_states[time_step] @ recurrent_weights, out=gates)
            sigmoid_gates[...] = 0.5 + 0.5 * sigmoid_gates
            cell_state = forget_gate * cell_state + input_gate * cell_input
            hidden_states[time_step + 1] = output_gate * np.tanh(cell_state)
        return np.concatenate([hidden_states[1:, 0, 0], hidden_states[:0:-1, 1, 0]], axis=1)
