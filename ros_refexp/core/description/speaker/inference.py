"""Run the speaker of Yu et al. (2016) in NumPy: generate expressions and score given ones."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints, apply_sigmoid, apply_softmax
from ros_refexp.core.common.model_files import read_model_file, write_model_file
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.description.speaker.config import SpeakerConfig
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.language.tokenization import ARTICLES, split_spoken_words
from ros_refexp.core.spatial.differences import compute_visual_difference

DEFAULT_SPEAKER_PATH = MODELS_DIRECTORY / "speaker.safetensors"
END_TOKEN = 0
"""The id that ends a sentence. It is also the padding."""
_UNKNOWN_TOKEN = 1
"""The id of an out-of-vocabulary word. The styles' ids follow it, and then the words' ids."""
_MAX_WORDS = 12
"""The maximum length of an encoded or generated expression."""


@dataclass(frozen=True)
class SpeakerMetadata:
    """The checkpoint's contents other than tensors. The field names are stored keys."""

    config: SpeakerConfig
    styles: tuple[str, ...]
    """The training data sets, largest first. Each has its own start token."""
    words: tuple[str, ...]
    command: str = ""

    @cached_property
    def tokens(self) -> tuple[str, ...]:
        """The token for each id."""
        return ("", "?", *(f"<{style}>" for style in self.styles), *self.words)

    @cached_property
    def _token_ids(self) -> dict[str, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens)}

    def encode_sentences(self, sentences: Sequence[Sequence[str]], styles: Sequence[str]) -> Ints:
        """Return `[sentences, steps]` ids: a start token, the words, at least one `END_TOKEN`."""
        max_length = min(max(map(len, sentences)), _MAX_WORDS)
        token_ids = np.full((len(sentences), max_length + 2), END_TOKEN)
        for row, words, style in zip(token_ids, sentences, styles, strict=True):
            tokens = (f"<{style}>", *words[:max_length])
            row[: len(tokens)] = [self._token_ids.get(token, _UNKNOWN_TOKEN) for token in tokens]
        return token_ids


class Speaker:
    """The NumPy implementation of `nets.speaker.SpeakerNet`. It is stateless between calls."""

    def __init__(self, metadata: SpeakerMetadata, tensors: dict[str, Floats]) -> None:
        self.metadata, self._weights = metadata, tensors
        embedding_dim = tensors["words.weight"].shape[1]
        word_gates, self._object_gates = np.split(
            tensors["lstm.weight_ih_l0"], [embedding_dim], axis=1
        )
        biases = tensors["lstm.bias_ih_l0"] + tensors["lstm.bias_hh_l0"]
        self._word_gates = tensors["words.weight"] @ word_gates.T + biases

    @classmethod
    def load(cls, path: Path | None = None) -> "Speaker":
        """Read a checkpoint, by default the shipped one."""
        metadata, tensors = read_model_file(path or DEFAULT_SPEAKER_PATH, "speaker")
        config, styles, words = (
            SpeakerConfig(**metadata["config"]),
            metadata["styles"],
            metadata["words"],
        )
        return cls(
            SpeakerMetadata(config, tuple(styles), tuple(words), metadata["command"]), tensors
        )

    def save(self, path: Path) -> None:
        """Write a checkpoint."""
        write_model_file(path, "speaker", asdict(self.metadata), self._weights)

    def encode_objects(self, features: ObjectFeatures) -> Floats:
        """Return the `object_gates` for the other methods: equation 1, as LSTM gate inputs."""
        merged = (
            features.build_representation(self.metadata.config) @ self._weights["merge.weight"].T
        )
        return np.asarray((merged + self._weights["merge.bias"]) @ self._object_gates.T)

    def generate_expressions(
        self,
        object_gates: Floats,
        comparison_mask: Floats,
        styles: Sequence[str],
        max_words: int = _MAX_WORDS,
    ) -> list[str]:
        """Decode all objects greedily and jointly, tied by `comparison_mask` (equation 3)."""
        tokens = self.metadata.encode_sentences(
            [()] * len(object_gates), list(map(self._resolve_style, styles))
        )[:, 0]
        state, generated = self._create_initial_state(len(object_gates)), []
        for step in range(max_words):
            state = self._advance_state(tokens, object_gates, state)
            logits = self._compute_logits(state[0])
            if self.metadata.config.tie:
                logits += (
                    compute_visual_difference(state[0], comparison_mask)
                    @ self._weights["tied.weight"].T
                )
            # Only words are generated, and `END_TOKEN` after the first step.
            first_masked_id = _UNKNOWN_TOKEN if step else END_TOKEN
            logits[:, first_masked_id : _UNKNOWN_TOKEN + 1 + len(self.metadata.styles)] = -np.inf
            tokens = np.where(tokens == END_TOKEN, END_TOKEN, logits.argmax(axis=1))
            generated.append(tokens)
            if not tokens.any():
                break
        return [
            " ".join(self.metadata.tokens[token] for token in row if token)
            for row in np.transpose(generated)
        ]

    def compute_log_likelihoods(
        self, texts: Sequence[str], object_gates: Floats, style: str = ""
    ) -> Floats:
        """Return the `[texts, objects]` log probability of each text given each object."""
        tokens = self.metadata.encode_sentences(
            list(map(tokenize_expression, texts)), [self._resolve_style(style)] * len(texts)
        )
        tokens = np.repeat(tokens, len(object_gates), axis=0)
        gates, state = (
            np.tile(object_gates, (len(texts), 1)),
            self._create_initial_state(len(tokens)),
        )
        log_likelihoods = np.zeros(len(tokens), np.float32)
        for inputs, targets in zip(tokens.T[:-1], tokens.T[1:], strict=True):
            active = np.flatnonzero(inputs != END_TOKEN)
            state[:, active] = self._advance_state(inputs[active], gates[active], state[:, active])
            probabilities = apply_softmax(self._compute_logits(state[0, active]))
            log_likelihoods[active] += np.log(
                probabilities[np.arange(len(active)), targets[active]] + 1e-20
            )
        return log_likelihoods.reshape(len(texts), len(object_gates))

    def _resolve_style(self, style: str) -> str:
        return style if style in self.metadata.styles else self.metadata.styles[0]

    def _create_initial_state(self, batch_size: int) -> Floats:
        return np.zeros((2, batch_size, self.metadata.config.width), np.float32)

    def _advance_state(self, tokens: Ints, object_gates: Floats, state: Floats) -> Floats:
        """Advance the LSTM `state`, `[(hidden, cell), batch, width]`, by one token."""
        recurrent_gates = state[0] @ self._weights["lstm.weight_hh_l0"].T
        input_gate, forget_gate, cell_input, output_gate = np.split(
            self._word_gates[tokens] + object_gates + recurrent_gates, 4, axis=1
        )
        cell = apply_sigmoid(forget_gate) * state[1] + apply_sigmoid(input_gate) * np.tanh(
            cell_input
        )
        return np.stack([apply_sigmoid(output_gate) * np.tanh(cell), cell])

    def _compute_logits(self, hidden: Floats) -> Floats:
        return np.asarray(hidden @ self._weights["out.weight"].T + self._weights["out.bias"])


def tokenize_expression(text: str) -> list[str]:
    """Split `text` into the speaker's words. Articles are removed: RefCOCO rarely has them."""
    return [word for word in split_spoken_words(text) if word not in ARTICLES]
