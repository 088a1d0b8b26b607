"""Calibrate the int8 image encoder, so that users can quantize it without any data.

    python -m ros_refexp.training.quantisation IMAGE...

writes `models/encoder_tuning.safetensors`, which `engines.onnx_passes.int8` uses.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import CLIPTokenizer

from ros_refexp.core.common.arrays import Image
from ros_refexp.core.common.images import read_image
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.perception.grid import COARSE_GRID
from ros_refexp.engines.common.graphs import INT8_CALIBRATION_PATH
from ros_refexp.engines.common.pretrained import MODEL_ID, MODEL_REVISION, find_encoder
from ros_refexp.nets.owlvit import ImageEncoder, TextEncoder, load_owlvit
from ros_refexp.training.progress import track_progress

PRUNED_FRACTION = 0.11
"""The fraction of MLP neurons that are replaced by their mean activation."""
NEURON_BLOCK_SIZE = 64
"""Layers keep a multiple of this many neurons, which is the width of the int8 kernels."""
SMOOTHING_STRENGTH = 0.8
"""SmoothQuant's alpha: how far the imbalance of input channels is migrated into the weights."""
SHARED_INPUT_LAYERS = {"q_proj": ("k_proj", "v_proj")}
"""Maps a layer to the sibling layers that read the same input tensor."""


class CalibrationObserver:
    """Records each linear layer's input statistics, and each neuron's effect on detections."""

    def __init__(self, encoder: ImageEncoder, name_embeddings: Tensor) -> None:
        self.encoder, self.name_embeddings = encoder.requires_grad_(False), name_embeddings
        self.layers = {n: m for n, m in encoder.named_modules() if isinstance(m, nn.Linear)}
        self.statistics: dict[str, list[Tensor]] = defaultdict(list)
        self.importance: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        for name, layer in self.layers.items():
            layer.register_forward_pre_hook(partial(self._record_inputs, name))

    def observe_image(self, image: Image) -> None:
        """Run the encoder on `image`, and backpropagate a random projection of its detections."""
        patches, layout = COARSE_GRID.extract_patches(image)
        outputs = self.encoder(torch.tensor(patches)[None], torch.tensor([layout]))
        embeddings, shift, scale, boxes = (output[0] for output in outputs)
        logits = (embeddings @ self.name_embeddings.T + shift[:, None]) * scale[:, None]
        detection_weights = (logits.detach() + 2).sigmoid()
        box_sizes = (boxes[:, 2:] - boxes[:, :2]).detach().repeat(1, 2) + 0.02
        effects = torch.cat(
            [
                detection_weights * logits,
                5 * detection_weights.norm(dim=1)[:, None] * boxes / box_sizes,
            ],
            1,
        )
        (effects * torch.randn_like(effects)).sum().div(detection_weights.norm()).backward()

    def _record_inputs(self, name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0][0].detach().float()
        self.statistics[name].append(torch.stack([*values.aminmax(dim=0), values.mean(0)]))
        if name.endswith("fc2"):
            mean = torch.stack(self.statistics[name])[:, 2].mean(0)
            inputs[0].requires_grad_().register_hook(
                partial(self._accumulate_importance, name, values - mean)
            )

    def _accumulate_importance(self, name: str, deviations: Tensor, gradient: Tensor) -> None:
        """Accumulate the first-order effect of replacing each neuron by its mean."""
        effects = gradient[0] * deviations
        self.importance[name] = (
            self.importance[name] + effects.sum(0).square() + effects.square().sum(0)
        )

    def compute_calibration(self) -> dict[str, Tensor]:
        """Return the input scaling of each layer and the neuron mask of each MLP."""
        threshold = torch.cat(list(self.importance.values())).quantile(PRUNED_FRACTION)
        calibration: dict[str, Tensor] = {}
        for name in (
            name for name in self.layers if not name.endswith(SHARED_INPUT_LAYERS["q_proj"])
        ):
            calibration |= {
                f"{name}.{key}": value for key, value in self._compute_input_scaling(name).items()
            }
        for name, importance in self.importance.items():
            kept_count = (
                NEURON_BLOCK_SIZE * ((importance > threshold).sum() / NEURON_BLOCK_SIZE).round()
            )
            keep_mask = importance.argsort(descending=True).argsort() < kept_count
            calibration[name.removesuffix("fc2") + "kept"] = keep_mask
        return calibration

    def _compute_input_scaling(self, name: str) -> dict[str, Tensor]:
        """Divide each channel's range between the input and the weights (SmoothQuant)."""
        minima, maxima, means = torch.stack(self.statistics[name]).unbind(1)
        midrange = (minima.amin(0) + maxima.amax(0)) / 2
        center = torch.zeros_like(midrange) if name.endswith("fc2") else midrange
        minima, maxima = minima - center, maxima - center
        max_magnitude = torch.maximum(-minima, maxima).amax(0).clamp(min=0.01)
        parent, _, layer_type = name.rpartition(".")
        consumers = [
            name,
            *(f"{parent}.{other}" for other in SHARED_INPUT_LAYERS.get(layer_type, ())),
        ]
        weights = torch.cat([self.layers[reader].weight.float() for reader in consumers])
        gain = weights.abs().amax(0) ** (1 - SMOOTHING_STRENGTH) / max_magnitude**SMOOTHING_STRENGTH
        quantization_range = [
            (minima * gain).amin(1).quantile(0.2),
            (maxima * gain).amax(1).quantile(0.8),
        ]
        return {
            "mean": means.mean(0),
            "centre": center,
            "gain": gain,
            "range": torch.stack(quantization_range),
        }


def observe_images(image_paths: list[Path]) -> CalibrationObserver:
    """Run the pretrained image encoder on each image, and return the observer."""
    torch.manual_seed(0)
    encoder_directory = find_encoder(None)
    owlvit = load_owlvit(encoder_directory).requires_grad_(False)
    tokenizer = CLIPTokenizer.from_pretrained(encoder_directory)
    tokens = tokenizer(list(Vocabulary.load().names), padding=True, return_tensors="pt")
    observer = CalibrationObserver(
        ImageEncoder(owlvit, COARSE_GRID), TextEncoder(owlvit)(tokens["input_ids"])
    )
    for image_path in track_progress(image_paths, "Calibrating"):
        observer.observe_image(read_image(image_path))
    return observer


def main() -> None:
    """Run the calibration and write its file."""
    parser = argparse.ArgumentParser(description="Calibrate the int8 image encoder.")
    parser.add_argument("images", type=Path, nargs="+", help="about 60 varied training images")
    parser.add_argument("--output", type=Path, default=INT8_CALIBRATION_PATH)
    arguments = parser.parse_args()
    about = f"{MODEL_ID}@{MODEL_REVISION}, measured on {len(arguments.images)} images"
    save_file(
        observe_images(arguments.images).compute_calibration(), arguments.output, {"about": about}
    )


if __name__ == "__main__":
    main()
