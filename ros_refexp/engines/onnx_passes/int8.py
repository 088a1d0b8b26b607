"""Quantize an FP32 ONNX graph to int8."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto

from ros_refexp.core.common.arrays import Floats
from ros_refexp.engines.onnx_passes.editor import GraphEditor

_ALL_CHANNELS = slice(None)
"""The index that selects every channel of a layer that is not pruned."""
_FLOAT_LAYERS = ("stem", "dense0", "logit_shift", "logit_scale", "dense2")
"""The first layer and most of the heads: cheap to run, and sensitive to quantization error."""


def quantize_weights(model: ModelProto) -> None:
    """Quantize only the linear layers' weights: with few tokens, inference is memory-bound."""
    editor = GraphEditor(model.graph)
    for node in editor.iterate_nodes():
        if node.op_type == "MatMul" and (name := node.input[1]) in editor.weights:
            _add_quantized_weight(
                editor, name, *_quantize_per_channel(editor.pop_weight(name), bits=8), axis=1
            )


def quantize_image_encoder(
    model: ModelProto, calibration: Mapping[str, NDArray[Any]], has_vnni: bool, prune: bool
) -> None:
    """Quantize the inputs and weights of the image encoder's linear layers, in place.

    `calibration` holds the statistics from `training.quantisation`. Each input channel is centered
    and scaled, and the weights are scaled inversely, so that outlier channels do not dominate the
    quantization range (SmoothQuant, Xiao et al. 2023). With `prune`, nearly constant MLP neurons
    are removed. The resulting mean error is subtracted from the bias.

    Without VNNI (`has_vnni`), a CPU accumulates pairs of products in 16 bits, so weights are
    limited to 7 bits. The layers also become 1x1 convolutions, because OpenVINO has no fast int8
    matrix product for such a CPU.
    """
    editor = GraphEditor(model.graph)
    layers = {
        node.input[1]: node.input[0].removesuffix(".bias")
        for node in model.graph.node
        if node.op_type == "Add" and node.input[0].endswith(".bias")
    }
    quantizers: dict[str, _InputQuantizer] = {}
    for node in editor.iterate_nodes():
        layer = layers.get(node.output[0])
        if layer is None or layer.endswith(_FLOAT_LAYERS):
            continue
        mlp_name, _, layer_type = layer.rpartition(".")
        kept_neurons = (
            calibration[mlp_name + ".kept"]
            if prune and layer_type in ("fc1", "fc2")
            else _ALL_CHANNELS
        )
        if (name := node.input[0]) not in quantizers:
            quantizers[name] = _InputQuantizer(
                calibration, layer, kept_neurons if layer_type == "fc2" else _ALL_CHANNELS
            )
            quantizers[name].insert_nodes(editor, name, as_nchw=not has_vnni)
        quantizer, output_channels = (
            quantizers[name],
            kept_neurons if layer_type == "fc1" else _ALL_CHANNELS,
        )

        weight = editor.pop_weight(node.input[1])[:, output_channels]
        quantized, scales = _quantize_per_channel(
            weight[quantizer.channels] / quantizer.gain[:, None], bits=8 if has_vnni else 7
        )
        smoothed_mean = (quantizer.mean[quantizer.channels] - quantizer.center) * quantizer.gain
        mean_error = smoothed_mean @ (quantized * scales) - quantizer.mean @ weight
        editor.add_constant(
            layer + ".bias", editor.pop_weight(layer + ".bias")[output_channels] - mean_error
        )
        node.input[0] += "/int8"
        if has_vnni:
            _add_quantized_weight(editor, node.input[1], quantized, scales, axis=1)
        else:
            _add_quantized_weight(
                editor, node.input[1], quantized.T[..., None, None], scales, axis=0
            )
            _replace_with_convolution(editor, node, layer)


class _InputQuantizer:
    """Smooths one activation tensor and quantizes it to uint8."""

    def __init__(self, calibration: Mapping[str, NDArray[Any]], layer: str, channels: Any) -> None:
        self.channels, self.mean = channels, calibration[layer + ".mean"]
        self.center, self.gain = (
            calibration[f"{layer}.{key}"][channels] for key in ("centre", "gain")
        )
        self.low, self.high = calibration[layer + ".range"]

    def insert_nodes(self, editor: GraphEditor, name: str, as_nchw: bool) -> None:
        scale = np.float32((self.high - self.low) / 255)
        zero_point = np.uint8(round(-self.low / scale))
        quantization_parameters = [
            editor.add_constant(name + "/scale", scale),
            editor.add_constant(name + "/zero_point", zero_point),
        ]
        smoothed = editor.add_node(
            "Mul", [name, editor.add_constant(name + "/gain", self.gain)], name + "/smoothed"
        )
        if self.center.any():
            offset = editor.add_constant(name + "/offset", -self.center * self.gain)
            smoothed = editor.add_node("Add", [smoothed, offset], name + "/centered")
        if as_nchw:
            axis = editor.add_constant(name + "/axis", [2])
            column = editor.add_node("Unsqueeze", [smoothed, axis], name + "/column")
            smoothed = editor.add_node("Transpose", [column], name + "/nchw", perm=[0, 3, 1, 2])
        quantized = editor.add_node(
            "QuantizeLinear", [smoothed, *quantization_parameters], name + "/quantized"
        )
        editor.add_node("DequantizeLinear", [quantized, *quantization_parameters], name + "/int8")


def _replace_with_convolution(editor: GraphEditor, matmul: NodeProto, layer: str) -> None:
    """Replace `matmul` with a 1x1 convolution over a `[1, channels, tokens, 1]` feature map."""
    feature_map = editor.add_node("Conv", list(matmul.input), layer + "/nchw")
    column = editor.add_node("Transpose", [feature_map], layer + "/column", perm=[0, 2, 3, 1])
    matmul.op_type = "Squeeze"
    matmul.input[:] = column, editor.add_constant(layer + "/axis", [2])


def _quantize_per_channel(weight: Floats, bits: int) -> tuple[Floats, Floats]:
    """Return symmetric integer values, and the dequantization scale of each column."""
    scales = np.abs(weight).max(axis=0).clip(min=1e-12) / np.float32(2 ** (bits - 1) - 1)
    return np.round(weight / scales), scales


def _add_quantized_weight(
    editor: GraphEditor, name: str, quantized: Floats, scales: Floats, axis: int
) -> None:
    parts = {"/quantized": quantized.astype(np.int8), "/scale": scales}
    constant_names = [editor.add_constant(name + part, values) for part, values in parts.items()]
    editor.add_node("DequantizeLinear", constant_names, name, axis=axis)
