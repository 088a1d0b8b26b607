"""Train the speaker of Yu et al. on real and simulated images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.description.speaker.config import SpeakerConfig
from ros_refexp.core.description.speaker.inference import DEFAULT_SPEAKER_PATH, SpeakerMetadata
from ros_refexp.nets.speaker import ExpressionBatch, SpeakerNet
from ros_refexp.pipeline import Options
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.optimization.loop import (
    TrainingModule,
    join_process_group,
    run_training_loop,
)
from ros_refexp.training.settings import TrainingConfig
from ros_refexp.training.speaker.dataset import DescribedImage, SpeakerDataset, collate_utterances
from ros_refexp.training.training_data import prepare_training_data

_DEFAULT_LEARNING_RATE = 3e-3
"""Learning rate when `--learning-rate` is not given."""
_SAMPLES_PER_SIMULATED_IMAGE = 38
"""Number of expressions sampled over a run for each simulated image."""


class SpeakerTrainingModule(TrainingModule):
    """The speaker network and its dataset. `forward(step)` returns that step's loss."""

    head: SpeakerNet

    def __init__(
        self,
        dataset: SpeakerDataset,
        metadata: SpeakerMetadata,
        batch_size: int,
        seed: tuple[int, ...],
    ) -> None:
        super().__init__()
        self._dataset, self._batch_size, self.seed = dataset, batch_size, seed
        representations = dataset.validation_images[0].features.build_representation(
            metadata.config
        )
        self.head = SpeakerNet(metadata, representations.shape[1])

    def forward(self, step: int) -> Tensor:
        """Return the loss of one batch."""
        rng = np.random.default_rng([*self.seed, step])
        images, expression_count = [], 0
        while expression_count < self._batch_size:
            images.append(self._dataset.sample_image(rng))
            expression_count += sum(len(group.object_indices) for group in images[-1].groups)
        return self._compute_loss(images, rng)

    @torch.no_grad()
    def compute_validation_score(self) -> float:
        """Return 1 / (1 + mean loss) on the validation split: from 0 to 1, higher is better."""
        images, rng = self._dataset.validation_images, np.random.default_rng(0)
        losses = [
            self._compute_loss(images[start : start + 16], rng)
            for start in range(0, len(images), 16)
        ]
        return 1 / (1 + float(torch.stack(losses).mean()))

    def _compute_loss(self, images: Sequence[DescribedImage], rng: np.random.Generator) -> Tensor:
        arrays = collate_utterances(images, self.head.metadata, rng)
        device = self.head.out.weight.device
        loss: Tensor = self.head(
            ExpressionBatch(*(torch.from_numpy(array).to(device) for array in arrays))
        )
        return loss


def fit_speaker(
    dataset: SpeakerDataset, speaker_config: SpeakerConfig, training_config: TrainingConfig
) -> Path:
    """Train on `dataset`, and return the path of the checkpoint with the best validation score."""
    checkpoint_path = training_config.out / DEFAULT_SPEAKER_PATH.name
    with join_process_group() as (rank, device):
        if checkpoint_path.exists() and not training_config.resume:
            raise InputError(
                f"{checkpoint_path} exists: add --resume to continue, or choose another --out"
            )
        training_config.out.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(training_config.seed)
        metadata = dataset.build_metadata(speaker_config, training_config.command)
        module = SpeakerTrainingModule(
            dataset, metadata, training_config.batch_size, (training_config.seed, rank)
        )
        training_config = replace(
            training_config, learning_rate=training_config.learning_rate or _DEFAULT_LEARNING_RATE
        )
        run_training_loop(
            module.to(device),
            training_config,
            rank,
            module.compute_validation_score,
            lambda: module.head.to_inference_model().save(checkpoint_path),
        )
    return checkpoint_path


def train_speaker(
    corpus: Corpus, training_config: TrainingConfig, options: Options, speaker_config: SpeakerConfig
) -> Path:
    """Train the variant `speaker_config` on `corpus`, and return the checkpoint's path."""
    max_simulated_images = (
        training_config.steps * training_config.batch_size // _SAMPLES_PER_SIMULATED_IMAGE
    )
    dataset = SpeakerDataset(prepare_training_data(corpus, options), max_simulated_images)
    return fit_speaker(dataset, speaker_config, training_config)
