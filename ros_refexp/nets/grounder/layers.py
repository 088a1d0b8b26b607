"""Layers and constants that the parts of the grounder share."""

import torch
from torch import Tensor, nn

HEAD_COUNT = 4
"""The number of heads in every attention layer."""
MASKED_LOGIT = -1e4
"""Added to a logit to mask it. It is finite in FP16."""


def build_mlp(input_width: int, hidden_width: int, output_width: int) -> nn.Sequential:
    """Build an MLP with one hidden layer."""
    return nn.Sequential(
        nn.Linear(input_width, hidden_width),
        nn.LeakyReLU(0.1),
        nn.Linear(hidden_width, output_width),
    )


def split_heads(states: Tensor) -> Tensor:
    """Reshape `[B, N, D]` to `[B, HEAD_COUNT, N, D / HEAD_COUNT]`."""
    return torch.unflatten(states, -1, (HEAD_COUNT, -1)).transpose(1, 2)
