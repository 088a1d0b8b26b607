"""Build the ONNX graphs of OWL-ViT's image and text encoders from its safetensors weights.

`nets.owlvit` implements the same computation in torch, for training.
"""

import json
from dataclasses import dataclass
from math import isqrt
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from onnx import ModelProto, TensorProto
from safetensors.numpy import load_file

from ros_refexp.core.common.arrays import Floats, Tensors
from ros_refexp.core.perception.encoder_priors import (
    PIXEL_MEAN,
    PIXEL_STD,
    compute_box_priors,
    expand_to_patch,
)
from ros_refexp.core.perception.grid import PATCH_SIZE_PX, Grid
from ros_refexp.engines.common.pretrained import WEIGHTS_FILENAME
from ros_refexp.engines.common.token_packing import MAX_TOKENS
from ros_refexp.engines.onnx_passes.graph_builder import GraphBuilder, TransformerConfig


@dataclass(frozen=True)
class OwlVit:
    """The FP32 weights, under the names of `model.safetensors`, and the encoders' shapes."""

    weights: Tensors
    vision: TransformerConfig
    text: TransformerConfig

    @property
    def token_vectors(self) -> Floats:
        """The text encoder's embedding table, which stays outside its graph."""
        return self.weights["owlvit.text_model.embeddings.token_embedding.weight"]


def read_owlvit(directory: Path) -> OwlVit:
    """Read the pretrained model from a directory in the Hugging Face layout."""
    config = json.loads((directory / "config.json").read_bytes())
    weights = {
        name: tensor.astype(np.float32, copy=False)
        for name, tensor in load_file(directory / WEIGHTS_FILENAME).items()
    }
    return OwlVit(
        weights, _parse_config(config["vision_config"]), _parse_config(config["text_config"])
    )


def build_image_graph(owlvit: OwlVit, grid: Grid) -> ModelProto:
    """Map `[1, cells, 3072]` bytes and a `[1]` layout to each cell's class and box outputs."""
    # The int8 calibration names the layers as `nets.owlvit.ImageEncoder` does.
    weights = {k.replace("owlvit.vision_model.", "vision."): v for k, v in owlvit.weights.items()}
    builder, config, cell_count = GraphBuilder(grid.name, weights), owlvit.vision, len(grid)
    patches = builder.add_input(
        "patches", np.uint8, [1, cell_count, 3 * PATCH_SIZE_PX * PATCH_SIZE_PX]
    )
    layout = builder.add_input("layout", np.int32, [1])

    tokens = _add_patch_embedding(builder, patches, layout, grid)
    tokens = builder.add_layer_norm(tokens, "vision.pre_layernorm", config.epsilon)
    tokens = builder.add_transformer(tokens, "vision.encoder", config)
    tokens = builder.add_layer_norm(tokens, "vision.post_layernorm", config.epsilon)
    cells = builder.add_node(
        "Mul", builder.add_slice(tokens, 1, 1, 1 + cell_count), builder.add_slice(tokens, 1, 0, 1)
    )
    cells = builder.add_layer_norm(cells, "layer_norm", config.epsilon)

    embeddings, shift, scale = _add_class_head(builder, cells)
    boxes = _add_box_head(builder, cells, layout, grid)
    return builder.build_model(
        {
            "embeddings": (embeddings, [1, cell_count, owlvit.text.width]),
            "shift": (shift, [1, cell_count]),
            "scale": (scale, [1, cell_count]),
            "boxes": (boxes, [1, cell_count, 4]),
        }
    )


def build_text_graph(owlvit: OwlVit) -> ModelProto:
    """Map the inputs of a `TokenPack` to a unit vector for each token."""
    builder, config, prefix = GraphBuilder("text", owlvit.weights), owlvit.text, "owlvit.text_model"
    shape = [1, MAX_TOKENS, config.width]
    vectors = builder.add_input("vectors", np.float32, shape)
    position_ids = builder.add_input("places", np.int32, [1, MAX_TOKENS])
    mask = builder.add_input("mask", np.float32, [1, 1, MAX_TOKENS, MAX_TOKENS])

    table = owlvit.weights[f"{prefix}.embeddings.position_embedding.weight"]
    tokens = builder.add_node("Add", vectors, builder.add_node("Gather", table, position_ids))
    tokens = builder.add_transformer(tokens, f"{prefix}.encoder", config, mask)
    tokens = builder.add_layer_norm(tokens, f"{prefix}.final_layer_norm", config.epsilon)
    projection = owlvit.weights["owlvit.text_projection.weight"]
    embeddings = builder.add_affine(tokens, "projection", projection, bias=None)
    return builder.build_model({"embeddings": (builder.add_l2_normalization(embeddings), shape)})


def interpolate_positions(table: Floats, rows: int, columns: int) -> Floats:
    """Resize a square grid's `[cells, width]` position embeddings, as torch's bicubic mode does."""
    side = isqrt(len(table))
    # Resizing an identity matrix gives the interpolation weights along one axis.
    row_weights, column_weights = (
        cv2.resize(np.eye(side), (side, count), interpolation=cv2.INTER_CUBIC)
        for count in (rows, columns)
    )
    return np.asarray(np.kron(row_weights, column_weights) @ table, np.float32)


def _parse_config(config: dict[str, Any]) -> TransformerConfig:
    return TransformerConfig(
        width=config["hidden_size"],
        head_count=config["num_attention_heads"],
        layer_count=config["num_hidden_layers"],
        activation=config["hidden_act"],
        epsilon=config["layer_norm_eps"],
    )


def _add_patch_embedding(builder: GraphBuilder, patches: str, layout: str, grid: Grid) -> str:
    """Normalize and project the patches, add their positions, and prepend the class token."""
    add_node = builder.add_node
    kernel, positions, class_embedding = (
        builder.weights[f"vision.embeddings.{name}"]
        for name in ("patch_embedding.weight", "position_embedding.weight", "class_embedding")
    )
    pixels = add_node(
        "Sub", add_node("Cast", patches, to=TensorProto.FLOAT), expand_to_patch(PIXEL_MEAN)
    )
    pixels = add_node("Div", pixels, expand_to_patch(PIXEL_STD))
    weight = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    tokens = builder.add_affine(pixels, "stem", weight, bias=None)
    tables = np.stack([interpolate_positions(positions[1:], *shape) for shape in grid.layouts])
    tokens = add_node("Add", tokens, add_node("Gather", tables, layout))
    return add_node("Concat", (class_embedding + positions[0])[None, None], tokens, axis=1)


def _add_class_head(builder: GraphBuilder, cells: str) -> tuple[str, str, str]:
    """Return each cell's embedding, and the shift and scale that turn a cosine into a logit."""
    add_node = builder.add_node
    embeddings = builder.add_l2_normalization(builder.add_linear(cells, "class_head.dense0"))
    shift = add_node("Squeeze", builder.add_linear(cells, "class_head.logit_shift"), [2])
    scale = add_node(
        "Squeeze", add_node("Elu", builder.add_linear(cells, "class_head.logit_scale")), [2]
    )
    return embeddings, shift, add_node("Add", scale, 1.0)


def _add_box_head(builder: GraphBuilder, cells: str, layout: str, grid: Grid) -> str:
    """Return each cell's box as normalized corners."""
    add_node, hidden = builder.add_node, cells
    for layer in ("box_head.dense0", "box_head.dense1"):
        hidden = builder.add_activation(builder.add_linear(hidden, layer), "gelu")
    prior = add_node("Gather", compute_box_priors(grid), layout)
    box = add_node("Sigmoid", add_node("Add", builder.add_linear(hidden, "box_head.dense2"), prior))
    center, half_size = (
        builder.add_slice(box, 2, 0, 2),
        add_node("Div", builder.add_slice(box, 2, 2, 4), 2.0),
    )
    corners = add_node(
        "Concat", add_node("Sub", center, half_size), add_node("Add", center, half_size), axis=2
    )
    return add_node("Clip", corners, 0.0, 1.0)
