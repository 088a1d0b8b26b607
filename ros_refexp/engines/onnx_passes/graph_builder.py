"""Write FP32 ONNX graphs with static shapes from named weights, without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from onnx import ModelProto, ValueInfoProto, helper

from ros_refexp.core.common.arrays import Floats, Tensors
from ros_refexp.engines.onnx_passes.editor import GraphEditor

OPSET = 17
"""The first opset with LayerNormalization, which TensorRT needs as one node to keep it in FP32."""

Operand: TypeAlias = str | float | Sequence[int] | NDArray[Any]
"""A tensor's name, or a constant. A float becomes FP32, and a list of integers int64."""


@dataclass(frozen=True)
class TransformerConfig:
    """The architecture of a pre-norm transformer encoder, as in CLIP and SigLIP."""

    width: int
    head_count: int
    layer_count: int
    activation: str
    """`quick_gelu` or `gelu`, as `transformers` names them."""
    epsilon: float


class GraphBuilder:
    """Appends nodes to a graph. Each method that adds a node returns the name of its output.

    `weights` has torch's names and layouts. It is read when a layer is added, so adapters may be
    merged into it beforehand.
    """

    def __init__(self, name: str, weights: Tensors) -> None:
        self.weights = weights
        graph = helper.make_graph([], name, [], [])
        self._model = helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", OPSET)]
        )
        self._editor = GraphEditor(self._model.graph)

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> str:
        """Declare an input of the graph."""
        self._model.graph.input.append(_create_port(name, dtype, shape))
        return name

    def add_node(self, operation: str, *operands: Operand, **attributes: Any) -> str:
        """Add an ONNX operator that has one output."""
        name = f"{operation}_{len(self._model.graph.node)}"
        inputs = [
            self._resolve_operand(operand, f"{name}.{i}") for i, operand in enumerate(operands)
        ]
        return self._editor.add_node(operation, inputs, name, **attributes)

    def add_slice(self, tensor: str, axis: int, start: int, end: int) -> str:
        """Select the indices from `start` to before `end` along `axis`."""
        return self.add_node("Slice", tensor, [start], [end], [axis])

    def add_affine(self, tensor: str, layer: str, weight: Floats, bias: Floats | None) -> str:
        """Multiply by an `[outputs, inputs]` weight, and add the bias.

        The `int8` pass finds a layer by an Add whose first input is named `<layer>.bias`.
        """
        product = self.add_node(
            "MatMul", tensor, self._editor.add_constant(f"{layer}.weight", weight.T)
        )
        if bias is None:
            return product
        return self.add_node("Add", self._editor.add_constant(f"{layer}.bias", bias), product)

    def add_linear(self, tensor: str, layer: str) -> str:
        """Apply the `nn.Linear` named `layer`."""
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return self.add_affine(tensor, layer, weight, bias)

    def add_layer_norm(self, tensor: str, layer: str, epsilon: float) -> str:
        """Apply the `nn.LayerNorm` named `layer`."""
        weight, bias = self.weights[f"{layer}.weight"], self.weights[f"{layer}.bias"]
        return self.add_node("LayerNormalization", tensor, weight, bias, axis=-1, epsilon=epsilon)

    def add_l2_normalization(self, tensor: str) -> str:
        """Scale the vectors along the last axis to unit length."""
        length = self.add_node("ReduceL2", tensor, axes=[-1], keepdims=1)
        return self.add_node("Div", tensor, self.add_node("Clip", length, 1e-12))

    def add_activation(self, tensor: str, activation: str) -> str:
        """Apply an activation that `TransformerConfig` lists, in the form that backends fuse."""
        add_node = self.add_node
        if activation == "quick_gelu":
            return add_node("Mul", tensor, add_node("Sigmoid", add_node("Mul", tensor, 1.702)))
        if activation != "gelu":
            raise ValueError(f"activation is {activation!r}: expected 'quick_gelu' or 'gelu'")
        gate = add_node("Add", add_node("Erf", add_node("Div", tensor, sqrt(2))), 1.0)
        return add_node("Mul", add_node("Mul", tensor, gate), 0.5)

    def add_attention(
        self, tokens: str, layer: str, config: TransformerConfig, mask: str | None = None
    ) -> str:
        """Apply multi-head self-attention to `[1, T, width]` tokens. `mask` is added to logits."""
        add_node, head_width = self.add_node, config.width // config.head_count

        def project_heads(projection: str) -> str:
            projected = self.add_linear(tokens, f"{layer}.{projection}")
            heads = add_node("Reshape", projected, [1, -1, config.head_count, head_width])
            return add_node("Transpose", heads, perm=[0, 2, 1, 3])

        query, key, value = map(project_heads, ("q_proj", "k_proj", "v_proj"))
        # Scaling between the key's two transposes stops them merging into one that needs a copy.
        key = add_node("Transpose", add_node("Mul", key, head_width**-0.5), perm=[0, 1, 3, 2])
        logits = add_node("MatMul", query, key)
        if mask is not None:
            logits = add_node("Add", logits, mask)
        heads = add_node("MatMul", add_node("Softmax", logits, axis=-1), value)
        merged = add_node(
            "Reshape", add_node("Transpose", heads, perm=[0, 2, 1, 3]), [1, -1, config.width]
        )
        return self.add_linear(merged, f"{layer}.out_proj")

    def add_transformer_layer(
        self, tokens: str, layer: str, config: TransformerConfig, mask: str | None = None
    ) -> str:
        """Apply attention and then the MLP, each after a layer norm and with a residual."""
        normalized = self.add_layer_norm(tokens, f"{layer}.layer_norm1", config.epsilon)
        attended = self.add_attention(normalized, f"{layer}.self_attn", config, mask)
        tokens = self.add_node("Add", tokens, attended)
        normalized = self.add_layer_norm(tokens, f"{layer}.layer_norm2", config.epsilon)
        hidden = self.add_linear(normalized, f"{layer}.mlp.fc1")
        hidden = self.add_activation(hidden, config.activation)
        return self.add_node("Add", tokens, self.add_linear(hidden, f"{layer}.mlp.fc2"))

    def add_transformer(
        self, tokens: str, encoder: str, config: TransformerConfig, mask: str | None = None
    ) -> str:
        """Apply the layers `<encoder>.layers.0` and onwards."""
        for index in range(config.layer_count):
            tokens = self.add_transformer_layer(tokens, f"{encoder}.layers.{index}", config, mask)
        return tokens

    def build_model(self, outputs: Mapping[str, tuple[str, Sequence[int]]]) -> ModelProto:
        """Return the model. `outputs` maps each port's name to a final tensor and its shape."""
        producers = {node.output[0]: node for node in self._model.graph.node}
        for name, (tensor, shape) in outputs.items():
            producers[tensor].output[0] = name
            self._model.graph.output.append(_create_port(name, np.float32, shape))
        return self._model

    def _resolve_operand(self, operand: Operand, constant_name: str) -> str:
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand)
        dtype = np.float32 if values.dtype.kind == "f" else np.int64
        return self._editor.add_constant(constant_name, values.astype(dtype))


def _create_port(name: str, dtype: DTypeLike, shape: Sequence[int]) -> ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, shape)
