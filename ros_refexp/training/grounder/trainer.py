"""Train the grounder: from a corpus and a `TrainingConfig` to a calibrated checkpoint."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tqdm.contrib.logging import logging_redirect_tqdm

from ros_refexp.core.common.errors import InputError
from ros_refexp.core.grounding import checkpoint
from ros_refexp.core.grounding.calibration import build_identity_calibration
from ros_refexp.core.grounding.checkpoint import (
    CALIBRATION_KEY,
    COLOR_CLASSIFIER_KEY,
    ENCODER_PREFIX,
    HEAD_CONFIGS,
    HEAD_PREFIX,
)
from ros_refexp.core.grounding.query import UNKNOWN_ID
from ros_refexp.engines.common import pretrained
from ros_refexp.nets.grounder.losses import LossWeights
from ros_refexp.nets.grounder.model import Grounder, load_grounder
from ros_refexp.pipeline import Options
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.grounder.modules import EndToEndTrainingModule, HeadTrainingModule
from ros_refexp.training.grounder.samples import SampleBuilder
from ros_refexp.training.grounder.validation import (
    ValidationResult,
    compute_accuracies,
    fit_grid_calibrations,
    run_validation,
)
from ros_refexp.training.optimization.loop import join_process_group, run_training_loop
from ros_refexp.training.settings import LOSS_NAMES, TrainingConfig
from ros_refexp.training.training_data import TrainingData, prepare_training_data

CHECKPOINT_FILE_NAME = "grounder.safetensors"
"""The file in the output directory that holds the best checkpoint."""

log = logging.getLogger("ros_refexp")


def train_grounder(corpus: Corpus, config: TrainingConfig, options: Options) -> Path:
    """Train on `corpus`, and return the path of the checkpoint with the best validation score."""
    return fit_grounder(prepare_training_data(corpus, options, config.colours), config, options)


def fit_grounder(training_data: TrainingData, config: TrainingConfig, options: Options) -> Path:
    """Train on `training_data`, which several runs may share. Return the checkpoint path."""
    path = config.out / CHECKPOINT_FILE_NAME
    with join_process_group() as (rank, device), logging_redirect_tqdm([log]):
        if path.exists() and not config.resume:
            raise InputError(f"{path} exists: pass --resume to continue, or a different --out")
        config.out.mkdir(parents=True, exist_ok=True)
        run = _TrainingRun(training_data, config, options, rank)
        run_training_loop(
            run.module.to(device), config, rank, run.validate_model, run.save_checkpoint
        )
        if rank == 0:
            training_data.text_embeddings.save()
    return path


class _TrainingRun:
    """A training module, with its validation and checkpoint callbacks."""

    def __init__(
        self, training_data: TrainingData, config: TrainingConfig, options: Options, rank: int
    ) -> None:
        self.training_data, self._config, self._rank = training_data, config, rank
        initial_path = options.weights or checkpoint.DEFAULT_GROUNDER_PATH
        metadata, self._inherited_tensors = checkpoint.read_checkpoint(
            initial_path, CALIBRATION_KEY, ENCODER_PREFIX
        )
        torch.manual_seed(config.seed)
        if config.head:
            head_config = replace(
                HEAD_CONFIGS[config.head], width=config.width or HEAD_CONFIGS[config.head].width
            )
            metadata = training_data.build_metadata(
                head_config, f"{pretrained.MODEL_ID}@{pretrained.MODEL_REVISION}", config.command
            )
            head = Grounder(metadata)
            head.word_vectors[UNKNOWN_ID + 1 :] = torch.from_numpy(
                training_data.text_embeddings(metadata.words)
            )
            self._inherited_tensors[CALIBRATION_KEY] = build_identity_calibration()
        else:
            metadata = replace(metadata, command=f"{metadata.command}\n{config.command}")
            head = load_grounder(initial_path)

        loss_weights = replace(
            LossWeights(), **dict.fromkeys(set(LOSS_NAMES) - set(config.losses), 0.0)
        )
        module_class = EndToEndTrainingModule if config.tune_encoder else HeadTrainingModule
        sample_builder = SampleBuilder(metadata, training_data.text_embeddings)
        seed = (config.seed, rank)
        self.module = module_class(
            head, training_data, sample_builder, loss_weights, config.batch_size, seed
        )
        if isinstance(self.module, EndToEndTrainingModule):
            tuned_state = {
                name.removeprefix(ENCODER_PREFIX): torch.from_numpy(tensor)
                for name, tensor in self._inherited_tensors.items()
                if name.startswith(ENCODER_PREFIX)
            }
            self.module.load_encoder(pretrained.find_encoder(options.encoder), tuned_state)
        self._validation_results: list[ValidationResult] = []

    def validate_model(self) -> float:
        """Return the mean of the head's validation accuracies."""
        module = self.module
        self._validation_results = run_validation(
            module.head, self.training_data, module.sample_builder, module.build_validation_scenes()
        )
        accuracies = compute_accuracies(self._validation_results)
        if self._rank == 0:
            log.info(
                "Validation: %s",
                ", ".join(f"{name} {accuracy:.1%}" for name, accuracy in accuracies.items()),
            )
        return float(np.mean(list(accuracies.values())))

    def save_checkpoint(self) -> None:
        """Write the checkpoint, calibrated on the latest validation results."""
        states = {
            HEAD_PREFIX: self.module.head.state_dict(),
            ENCODER_PREFIX: self.module.get_encoder_state(),
        }
        tensors = self._inherited_tensors | {
            prefix + name: tensor.detach().cpu().numpy()
            for prefix, state in states.items()
            for name, tensor in state.items()
        }
        # The head's largest tensor. Its values are already rounded to float16.
        tensors[HEAD_PREFIX + "word_vectors"] = tensors[HEAD_PREFIX + "word_vectors"].astype(
            np.float16
        )
        tensors[COLOR_CLASSIFIER_KEY] = self.training_data.color_classifier.weights
        tensors[CALIBRATION_KEY] = fit_grid_calibrations(
            self._validation_results, self._inherited_tensors[CALIBRATION_KEY]
        )
        checkpoint.write_checkpoint(
            self._config.out / CHECKPOINT_FILE_NAME, self.module.sample_builder.metadata, tensors
        )
