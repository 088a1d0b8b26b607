"""Optimizers: AdamW and Muon for the networks, and L-BFGS for small convex problems."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

_ENCODER_LEARNING_RATE = 1e-5
"""Peak learning rate of the image encoder, when it is fine-tuned."""
_WEIGHT_DECAY = 0.05
"""Weight decay of AdamW and Muon."""
_MAX_ADAMW_MATRIX_WIDTH = 16
"""Weight matrices with a dimension of at most this size use AdamW, not Muon."""


def minimize_loss(compute_loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> None:
    """Minimize `compute_loss` with L-BFGS, updating `parameters` in place."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=300, line_search_fn="strong_wolfe")

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(compute_gradients)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has hardware bfloat16. Emulation is many times slower."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def create_optimizers(
    head: nn.Module, encoder_parameters: Sequence[Tensor], peak_learning_rate: float
) -> list[torch.optim.Optimizer]:
    """Return AdamW and Muon. Each parameter group stores its peak learning rate under `peak`.

    The hidden layers use Muon, which reaches a lower loss than AdamW in a short CPU run.
    """
    matrices = [layer.weight for layer in head.modules() if isinstance(layer, nn.Linear)]
    # torch's Muon always computes in bfloat16.
    muon_parameters = [
        matrix
        for matrix in matrices
        if min(matrix.shape) > _MAX_ADAMW_MATRIX_WIDTH and has_native_bfloat16(matrix.device)
    ]
    adamw_parameters = [
        parameter
        for parameter in head.parameters()
        if not any(parameter is matrix for matrix in muon_parameters)
    ]
    adamw_groups = [
        {"params": adamw_parameters, "peak": peak_learning_rate},
        {"params": encoder_parameters, "peak": _ENCODER_LEARNING_RATE},
    ]
    return [
        torch.optim.AdamW(adamw_groups, betas=(0.9, 0.98), weight_decay=_WEIGHT_DECAY, fused=True),
        torch.optim.Muon(
            [{"params": muon_parameters, "peak": 1.5 * peak_learning_rate}],
            weight_decay=_WEIGHT_DECAY,
            adjust_lr_fn="match_rms_adamw",
        ),
    ]
