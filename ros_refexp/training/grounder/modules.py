"""The grounder's training modules: head-only on cached cells, or end to end."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ros_refexp.core.common.images import read_image
from ros_refexp.core.perception.cell_decoder import ImageEncoderOutput
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, Grid
from ros_refexp.nets.grounder.losses import LossWeights, compute_total_loss
from ros_refexp.nets.grounder.model import Grounder
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.feature_cache import EncodedImage
from ros_refexp.training.grounder.batch_sampler import (
    BATCHES_PER_POOL,
    MixtureBatchSampler,
    generate_requests,
)
from ros_refexp.training.grounder.samples import Batch, Sample, SampleBuilder, collate_samples
from ros_refexp.training.optimization.loop import TrainingModule
from ros_refexp.training.training_data import TrainingData


class GrounderTrainingModule(TrainingModule):
    """The grounder head, its training data and its loss."""

    head: Grounder
    attribute_frequencies: Tensor

    def __init__(
        self,
        head: Grounder,
        training_data: TrainingData,
        sample_builder: SampleBuilder,
        loss_weights: LossWeights,
        batch_size: int,
        seed: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.head, self.training_data, self.sample_builder = head, training_data, sample_builder
        self.loss_weights, self.batch_size, self.seed = loss_weights, batch_size, seed
        counts = [
            training_data.modifier_counts[word] + 1.0 for word in sample_builder.metadata.attributes
        ]
        self.register_buffer("attribute_frequencies", torch.tensor(counts), persistent=False)

    def compute_loss(self, batch: Batch) -> Tensor:
        """Run the head on `batch`, and return the weighted sum of its losses."""
        prediction, valid_mask = self.head(**batch.inputs), batch.inputs["valid"]
        return compute_total_loss(
            prediction, batch.targets, valid_mask, self.attribute_frequencies, self.loss_weights
        )

    def build_validation_scenes(self) -> dict[str, list[AnnotatedScene]]:
        """Return the scenes of each validation image, from the current encoder weights."""
        return self.training_data.build_scenes(self.training_data.validation_cases)


class HeadTrainingModule(GrounderTrainingModule):
    """Trains the head, with the encoder frozen."""

    _batch_sampler: MixtureBatchSampler | None = None
    _batch_pool: tuple[int, list[list[Sample]]] = (-1, [])
    """The index of the current pool, and its batches."""

    def forward(self, step: int) -> Tensor:
        """Return the loss of one batch."""
        pool_index, batch_index = divmod(step, BATCHES_PER_POOL)
        self._batch_sampler = self._batch_sampler or MixtureBatchSampler(
            self.training_data, self.sample_builder
        )
        if self._batch_pool[0] != pool_index:
            rng = np.random.default_rng([*self.seed, pool_index])
            self._batch_pool = pool_index, self._batch_sampler.sample_batches(self.batch_size, rng)
        return self.compute_loss(
            collate_samples(self._batch_pool[1][batch_index], self.attribute_frequencies.device)
        )


class EndToEndTrainingModule(GrounderTrainingModule):
    """Also trains the image encoder, as in the paper. It needs pixels, so no scene is simulated."""

    def load_encoder(self, directory: Path, tuned_state: dict[str, Tensor]) -> None:
        """Load the pretrained model from `directory`, and apply the fine-tuned `tuned_state`."""
        from ros_refexp.nets.owlvit import ImageEncoder, load_owlvit

        self.owlvit = load_owlvit(directory).requires_grad_(False)
        self.owlvit.load_state_dict(tuned_state, strict=False)
        # One image encoder for each grid. The attribute name is a key prefix in `state.pt`.
        self.towers = nn.ModuleDict(
            {grid.name: ImageEncoder(self.owlvit, grid) for grid in (COARSE_GRID, FINE_GRID)}
        )
        self.towers.requires_grad_(True)

    def get_encoder_state(self) -> dict[str, Tensor]:
        """Return the image encoder's parameters, keyed by their names in the pretrained model."""
        return {
            name: parameter
            for name, parameter in self.owlvit.named_parameters()
            if parameter.requires_grad
        }

    def _encode_scene(self, image: str, grid: Grid) -> tuple[AnnotatedScene, list[Tensor]]:
        """Return the scene of `image` on `grid`, and the encoder's differentiable outputs."""
        pixels = read_image(self.training_data.corpus.image_paths[image])
        device = self.attribute_frequencies.device
        patches, layout = grid.extract_patches(pixels)
        inputs = torch.tensor(patches[None], device=device), torch.tensor([layout], device=device)
        output_tensors = [tensor[0] for tensor in self.towers[grid.name](*inputs)]
        encoder_output = ImageEncoderOutput(
            *(tensor.detach().cpu().numpy() for tensor in output_tensors)
        )
        encoded_image = EncodedImage.from_encoder_output(pixels, encoder_output)
        return self.training_data.build_scene(image, encoded_image), output_tensors

    @torch.no_grad()
    def build_validation_scenes(self) -> dict[str, list[AnnotatedScene]]:
        """Re-encode the validation images with the current encoder weights."""
        images, select_grids = self.training_data.validation_cases, self.training_data.select_grids
        return {
            image: [self._encode_scene(image, grid)[0] for grid in select_grids(image)]
            for image in images
        }

    def forward(self, step: int) -> Tensor:
        """Return the loss of one batch: all cases, and generated requests, of a few images."""
        training_data, rng = self.training_data, np.random.default_rng([*self.seed, step])
        images = [
            image
            for image in training_data.training_images
            if image in training_data.training_cases
        ]
        samples: list[Sample] = []
        differentiable_inputs: list[list[Tensor]] = []
        while len(samples) < self.batch_size:
            image = images[rng.integers(len(images))]
            grids, cases = training_data.select_grids(image), training_data.training_cases[image]
            scene, output_tensors = self._encode_scene(image, grids[rng.integers(len(grids))])
            image_samples = [
                self.sample_builder(
                    scene, training_data.build_request(case), training_data.get_outcome_weight(case)
                )
                for case in cases
            ]
            image_samples += [
                self.sample_builder(*scene_and_request, 1.0)
                for scene_and_request in generate_requests(training_data, scene, rng)
            ]
            differentiable_inputs += [
                [self._gather_cells(tensor, sample) for tensor in output_tensors]
                for sample in image_samples
            ]
            samples += image_samples
        batch = collate_samples(samples, self.attribute_frequencies.device)
        stacked_inputs = map(torch.stack, zip(*differentiable_inputs, strict=True))
        batch.inputs.update(zip(ImageEncoderOutput._fields, stacked_inputs, strict=True))
        return self.compute_loss(batch)

    def _gather_cells(self, tensor: Tensor, sample: Sample) -> Tensor:
        """Select the cells of `sample` from `tensor`, zero-padded and with gradients preserved."""
        padding = tensor.new_zeros(
            self.head.config.candidates - len(sample.cell_indices), *tensor.shape[1:]
        )
        return torch.cat([tensor[torch.from_numpy(sample.cell_indices)], padding])
