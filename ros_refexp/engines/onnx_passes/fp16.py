"""Convert an FP32 ONNX graph to mixed precision, for a strongly typed TensorRT network."""

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from ros_refexp.engines.onnx_passes.editor import GraphEditor

FP16_PROPAGATING_OPS = frozenset(("Add", "Mul", "Reshape", "Sigmoid", "Softmax", "Transpose"))
"""These operators run in FP16 when all their non-constant inputs are FP16."""


def convert_to_fp16(model: ModelProto) -> None:
    """Convert matrix products, attention and activations to FP16, in place.

    Normalizations and the residual stream, which overflow or lose precision in a ViT, stay in FP32,
    as do the graph's inputs and outputs.
    """
    caster = _Caster(model)
    for node in caster.editor.iterate_nodes():
        use_fp16 = caster.is_fp16_node(node)
        float_input_count = 1 if node.op_type == "Reshape" else len(node.input)
        for index, name in enumerate(node.input[:float_input_count]):
            node.input[index] = caster.cast_tensor(name, use_fp16)
        if use_fp16:
            caster.fp16_tensors.update(node.output)


class _Caster:
    """Tracks which tensors are FP16, and casts each tensor at most once."""

    def __init__(self, model: ModelProto) -> None:
        nodes = model.graph.node
        self.editor = GraphEditor(model.graph)
        self.fp16_tensors: set[str] = set()
        self._constants = {node.output[0] for node in nodes if node.op_type == "Constant"}
        self._constants.update(self.editor.weights)
        self._outputs = {output.name for output in model.graph.output}
        self._casts: dict[str, str] = {}

    def is_fp16_node(self, node: NodeProto) -> bool:
        if node.op_type not in FP16_PROPAGATING_OPS or node.output[0] in self._outputs:
            return bool(node.op_type == "MatMul")
        variable_inputs = set(node.input) - self._constants
        return bool(variable_inputs) and variable_inputs <= self.fp16_tensors

    def cast_tensor(self, name: str, use_fp16: bool) -> str:
        if use_fp16 == (name in self.fp16_tensors):
            return name
        if name not in self._casts:
            editor, cast_name = self.editor, name + ("/fp16" if use_fp16 else "/fp32")
            if name in editor.weights and len(editor.weights[name].dims) == 2:
                editor.add_constant(cast_name, editor.pop_weight(name).astype(np.float16))
            else:
                editor.add_node(
                    "Cast",
                    [name],
                    cast_name,
                    to=TensorProto.FLOAT16 if use_fp16 else TensorProto.FLOAT,
                )
            self._casts[name] = cast_name
        return self._casts[name]
