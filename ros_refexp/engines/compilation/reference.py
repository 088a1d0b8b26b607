"""Evaluate an ONNX graph in NumPy, which shares no kernel or optimization with the backends."""

from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper
from onnx.reference import ReferenceEvaluator

from ros_refexp.core.common.arrays import Tensors


def compute_reference(model: ModelProto, inputs: Tensors) -> Tensors:
    """Return the graph's outputs.

    Nodes run one at a time, and a tensor is freed after its last use. Given the whole model,
    `ReferenceEvaluator` keeps every intermediate tensor: about 2 GB on the fine grid.
    """
    graph, opsets = model.graph, {opset.domain: opset.version for opset in model.opset_import}
    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    tensors.update(inputs)
    last_use = {name: index for index, node in enumerate(graph.node) for name in node.input}
    last_use |= {port.name: len(graph.node) for port in graph.output}
    for index, node in enumerate(graph.node):
        operands = {name: tensors[name] for name in node.input if name}
        with np.errstate(all="ignore"):  # The sigmoid overflows on a branch that it does not take.
            results: Any = ReferenceEvaluator(node, opsets=opsets).run(None, operands)
        tensors.update(zip(node.output, results, strict=True))
        for name in operands:
            if last_use[name] == index:
                del tensors[name]
    return {port.name: tensors[port.name] for port in graph.output}
