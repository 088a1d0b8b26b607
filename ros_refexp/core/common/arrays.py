"""Array type aliases, and activation functions in NumPy."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Image: TypeAlias = NDArray[np.uint8]
"""Height x width x 3, in RGB order."""
Tensors: TypeAlias = Mapping[str, NDArray[Any]]
"""An engine's inputs or outputs, by name."""


def apply_sigmoid(logits: Floats) -> Floats:
    """Convert logits to probabilities, without overflow."""
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * logits))


def apply_softmax(logits: Floats) -> Floats:
    """Convert logits to probabilities that sum to 1 along the last axis."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))
