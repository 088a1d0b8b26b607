"""Pack several phrases into one input sequence of the text encoder.

The encoder is causal, so phrases with a common prefix can share its tokens. A pack is a prefix tree
in which each token attends only to itself and its ancestors.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Floats

MAX_TOKENS = 16
"""OWL-ViT's limit for a phrase, including the start and end tokens; also the length of a pack."""
MASKED_LOGIT = -1e4
"""Added to an attention logit to mask it. It is finite in FP16."""

TokenIds = tuple[int, ...]


class TokenPack:
    """The phrases of one run of the text engine."""

    def __init__(self) -> None:
        self._prefix_indices: dict[TokenIds, int] = {}
        self.end_indices: list[int] = []
        """The index of each phrase's last token, whose output is the phrase's embedding."""

    def add_phrase(self, phrase: TokenIds) -> bool:
        """Add `phrase` if the pack stays within `MAX_TOKENS`, and return whether it was added."""
        new_prefixes = [
            prefix for prefix in _iterate_prefixes(phrase) if prefix not in self._prefix_indices
        ]
        if len(self._prefix_indices) + len(new_prefixes) > MAX_TOKENS:
            return False
        for prefix in new_prefixes:
            self._prefix_indices[prefix] = len(self._prefix_indices)
        self.end_indices.append(self._prefix_indices[phrase])
        return True

    def build_inputs(self, token_vectors: Floats) -> dict[str, NDArray[Any]]:
        """Return the text graph's inputs. The `places` port takes the position ids."""
        token_ids, position_ids = np.zeros((2, MAX_TOKENS), np.int32)
        attention_mask = np.eye(MAX_TOKENS, dtype=bool)
        for prefix, index in self._prefix_indices.items():
            token_ids[index], position_ids[index] = prefix[-1], len(prefix) - 1
            attention_mask[index] |= attention_mask[self._prefix_indices.get(prefix[:-1], index)]
        return {
            "vectors": token_vectors[token_ids].astype(np.float32)[None],
            "places": position_ids[None],
            "mask": np.where(attention_mask, 0, MASKED_LOGIT).astype(np.float32)[None, None],
        }


def pack_phrases(phrases: Sequence[TokenIds]) -> list[TokenPack]:
    """Distribute `phrases` over packs, preserving their order."""
    packs: list[TokenPack] = []
    for phrase in phrases:
        if not packs or not packs[-1].add_phrase(phrase):
            packs.append(TokenPack())
            packs[-1].add_phrase(phrase)
    return packs


def _iterate_prefixes(phrase: TokenIds) -> Iterator[TokenIds]:
    return (phrase[:length] for length in range(1, len(phrase) + 1))
