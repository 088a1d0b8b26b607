"""Edit an ONNX graph in place."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, helper, numpy_helper


class GraphEditor:
    """Iterates over a graph's nodes in order, and inserts new nodes before the current one."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self.weights = {tensor.name: tensor for tensor in graph.initializer}

    def iterate_nodes(self) -> Iterator[NodeProto]:
        """Yield each node for editing. The graph is complete only after the iteration ends."""
        nodes = list(self._graph.node)
        self._graph.ClearField("node")
        for node in nodes:
            yield node
            self._graph.node.append(node)

    def pop_weight(self, name: str) -> NDArray[Any]:
        """Remove an initializer from the graph and return its values."""
        values = numpy_helper.to_array(self.weights.pop(name))
        names = [tensor.name for tensor in self._graph.initializer]
        del self._graph.initializer[names.index(name)]
        return values

    def add_constant(self, name: str, values: Any) -> str:
        """Add an initializer and return its name."""
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def add_node(self, operation: str, inputs: list[str], output: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        self._graph.node.append(helper.make_node(operation, inputs, [output], output, **attributes))
        return output
