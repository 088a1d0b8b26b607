"""The training loop: learning rate schedule, validation, early stopping, resuming, `torchrun`."""

import logging
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.paths import write_atomically
from ros_refexp.training.optimization.optimizers import create_optimizers, has_native_bfloat16
from ros_refexp.training.progress import track_progress
from ros_refexp.training.settings import TrainingConfig

STATE_FILE_NAME = "state.pt"
"""The file in the output directory that `--resume` reads."""
_WARMUP_FRACTION = 0.02
"""The initial fraction of steps over which the learning rate rises linearly to its peak."""
_DECAY_FRACTION = 0.6
"""The final fraction of steps over which the learning rate falls linearly to zero."""

log = logging.getLogger("ros_refexp")


class TrainingModule(nn.Module):
    """A model and its training data. `forward(step)` returns the loss of that step's batch.

    A batch depends only on `seed` and `step`, so a resumed run equals an uninterrupted one.
    Submodule attribute names are keys in `state.pt`.
    """

    head: nn.Module
    seed: tuple[int, ...]

    def get_encoder_state(self) -> dict[str, Tensor]:
        """Return the trainable encoder parameters by name."""
        return {}


@dataclass
class TrainingProgress:
    """The step count and early-stopping state. The field names are keys in `state.pt`."""

    step: int = 0
    best: float = -1.0
    """The highest validation score so far."""
    checks_since_best: int = 0
    """The number of validations since `best` last increased."""


@contextmanager
def join_process_group() -> Iterator[tuple[int, torch.device]]:
    """Join the process group if launched by `torchrun`. Yield this process's rank and device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if not distributed.is_torchelastic_launched():
        yield 0, device
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield distributed.get_rank(), device
    finally:
        distributed.destroy_process_group()


def run_training_loop(
    module: TrainingModule,
    config: TrainingConfig,
    rank: int,
    validate_model: Callable[[], float],
    save_checkpoint: Callable[[], None],
) -> None:
    """Train `module`, calling `save_checkpoint` whenever `validate_model` gives the best score."""
    device = next(module.parameters()).device
    encoder_parameters = list(module.get_encoder_state().values())
    optimizers = create_optimizers(module.head, encoder_parameters, config.peak_learning_rate)
    progress = _load_state(module, optimizers, config) if config.resume else TrainingProgress()
    wrapped_module: nn.Module = module
    if distributed.is_initialized():
        wrapped_module = nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)

    smoothed_loss = 0.0

    def format_loss() -> str:
        return f"loss={smoothed_loss:.3f}"

    steps = range(progress.step, config.steps)
    for _ in steps if rank else track_progress(steps, "Training", format_loss):
        if progress.checks_since_best >= config.patience:
            break
        completed_fraction = (progress.step + 0.5) / config.steps
        learning_rate_factor = min(
            completed_fraction / _WARMUP_FRACTION, 1, (1 - completed_fraction) / _DECAY_FRACTION
        )
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = group["peak"] * learning_rate_factor
        torch.manual_seed(int(np.random.default_rng([*module.seed, progress.step]).integers(2**62)))
        module.head.train()
        with torch.autocast(device.type, torch.bfloat16, enabled=has_native_bfloat16(device)):
            loss = wrapped_module(progress.step)
        module.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(module.parameters(), 2.0, error_if_nonfinite=True)
        for optimizer in optimizers:
            optimizer.step()
        progress.step += 1
        smoothed_loss = 0.98 * (smoothed_loss or loss.item()) + 0.02 * loss.item()
        if progress.step % config.check_every == 0 or progress.step == config.steps:
            module.head.eval()
            score = _broadcast_score(validate_model())
            _record_validation(progress, score, save_checkpoint if rank == 0 else lambda: None)
            if rank == 0:
                _save_state(module, optimizers, progress, config)
    if progress.step < config.steps:
        log.info("Stopped early: no improvement in the last %d validations", config.patience)


def _broadcast_score(score: float) -> float:
    """Return the `score` of rank 0, so that all processes stop at the same step."""
    scores = [score]
    if distributed.is_initialized():
        distributed.broadcast_object_list(scores)
    return scores[0]


def _record_validation(
    progress: TrainingProgress, score: float, save_checkpoint: Callable[[], None]
) -> None:
    progress.checks_since_best += 1
    if score >= progress.best:
        save_checkpoint()
    if score > progress.best:
        progress.best, progress.checks_since_best = score, 0


def _save_state(
    module: TrainingModule,
    optimizers: Sequence[Optimizer],
    progress: TrainingProgress,
    config: TrainingConfig,
) -> None:
    state = {
        "learner": module.state_dict(),
        "optimisers": [optimizer.state_dict() for optimizer in optimizers],
        "progress": asdict(progress),
    }
    with write_atomically(config.out / STATE_FILE_NAME) as temporary_path:
        torch.save(state, temporary_path)


def _load_state(
    module: TrainingModule, optimizers: Sequence[Optimizer], config: TrainingConfig
) -> TrainingProgress:
    try:
        state = torch.load(config.out / STATE_FILE_NAME, map_location="cpu", weights_only=True)
        module.load_state_dict(state["learner"])
        for optimizer, optimizer_state in zip(optimizers, state["optimisers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
    except (OSError, RuntimeError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(
            f"cannot resume from {config.out / STATE_FILE_NAME} ({str(error)[:200]}): "
            "pass the options of the run that wrote it, or start a new run without --resume"
        ) from error
    return TrainingProgress(**state["progress"])
