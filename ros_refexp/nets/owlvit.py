"""OWL-ViT's image and text encoders, as torch modules for training."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import OwlViTForObjectDetection

from ros_refexp.core.perception.encoder_priors import (
    PIXEL_MEAN,
    PIXEL_STD,
    compute_box_priors,
    expand_to_patch,
)
from ros_refexp.core.perception.grid import Grid


def load_owlvit(directory: Path) -> OwlViTForObjectDetection:
    """Load the pretrained model from a directory in the Hugging Face layout."""
    return OwlViTForObjectDetection.from_pretrained(directory)  # Already in evaluation mode.


class ImageEncoder(nn.Module):
    """Maps image patches to an embedding and a box for each cell of `grid`."""

    box_bias: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, owlvit: OwlViTForObjectDetection, grid: Grid) -> None:
        super().__init__()
        self.grid = grid
        self.vision = owlvit.owlvit.vision_model
        self.norm = owlvit.layer_norm
        self.class_head = owlvit.class_head
        self.box_head = owlvit.box_head
        constants = {
            "box_bias": compute_box_priors(grid),
            "mean": expand_to_patch(PIXEL_MEAN),
            "std": expand_to_patch(PIXEL_STD),
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def interpolate_positions(self) -> Tensor:
        """Interpolate the position embeddings to each layout: `[layouts, 1 + cells, width]`."""
        table = self.vision.embeddings.position_embedding.weight
        side = round((len(table) - 1) ** 0.5)
        square = table[1:].T.reshape(1, -1, side, side)
        grids = [F.interpolate(square, layout, mode="bicubic") for layout in self.grid.layouts]
        return torch.stack([torch.cat([table[:1], grid[0].flatten(1).T]) for grid in grids])

    def forward(self, patches: Tensor, layout: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Map `[B, cells, 3072]` bytes and `[B]` layouts to embeddings, shift, scale and boxes.

        Boxes are corners in normalized coordinates.
        """
        embedding_layer = self.vision.embeddings
        kernel = embedding_layer.patch_embedding.weight.permute(0, 2, 3, 1).flatten(1)
        tokens = F.linear((patches.float() - self.mean) / self.std, kernel)
        tokens = torch.cat(
            [embedding_layer.class_embedding.expand(len(tokens), 1, -1), tokens], dim=1
        )
        tokens = self.vision.pre_layernorm(tokens + self.interpolate_positions()[layout])
        return self._apply_heads(
            self.vision.encoder(inputs_embeds=tokens)[0], self.box_bias[layout]
        )

    def _apply_heads(
        self, tokens: Tensor, box_bias: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Apply the class and box heads to the last layer's tokens, the class token first."""
        tokens = self.vision.post_layernorm(tokens)
        cells = self.norm(tokens[:, 1:] * tokens[:, :1]).float()

        with torch.autocast(cells.device.type, enabled=False):
            embeddings = F.normalize(self.class_head.dense0(cells), dim=-1)
            shift = self.class_head.logit_shift(cells)[..., 0]
            scale = F.elu(self.class_head.logit_scale(cells))[..., 0] + 1
            center, size = (self.box_head(cells) + box_bias).sigmoid().chunk(2, -1)
        boxes = torch.cat([center - size / 2, center + size / 2], dim=-1).clamp(0, 1)
        return embeddings, shift, scale, boxes


class TextEncoder(nn.Module):
    """Maps token ids to one unit vector for each phrase."""

    def __init__(self, owlvit: OwlViTForObjectDetection) -> None:
        super().__init__()
        self.text = owlvit.owlvit.text_model
        self.projection = owlvit.owlvit.text_projection

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `[B, T]` ids, padded with zeros, to `[B, 512]`."""
        return F.normalize(self.projection(self.text(input_ids=tokens)[1]).float(), dim=-1)
