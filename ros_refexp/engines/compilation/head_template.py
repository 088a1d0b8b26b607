"""Build the grounder head's ONNX graph by filling a weight-free template with a checkpoint.

In a template each weight is a graph input, under its `state_dict` name. The shipped one is the
default `HeadConfig` as torch exports it, for any number of words and attributes.
"""

import onnx
from onnx import ModelProto, ValueInfoProto, numpy_helper

from ros_refexp.core.common.arrays import Tensors
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.grounding.checkpoint import GrounderMetadata, HeadConfig
from ros_refexp.core.grounding.query import UNKNOWN_ID
from ros_refexp.engines.common.cache import compute_cache_key
from ros_refexp.engines.common.graphs import hash_head_source

SHIPPED_TEMPLATE_PATH = MODELS_DIRECTORY / "grounder_template.onnx"
"""The template that `head_export` writes."""
WEIGHT_PORT_MARKER = "weight"
"""The `doc_string` of a template input that represents a weight."""


def compute_signature(config: HeadConfig) -> str:
    """Hash the head's configuration and source. A template stores this as its `doc_string`."""
    return compute_cache_key(config, hash_head_source())


def get_variable_sizes(metadata: GrounderMetadata) -> dict[str, int]:
    """Return the value of each named dimension of a template."""
    return {
        "word_count": UNKNOWN_ID + 1 + len(metadata.words),
        "attribute_count": len(metadata.attributes),
    }


def load_shipped_template(config: HeadConfig) -> ModelProto | None:
    """Return the shipped template, or None if `config` or the head's source differs from it."""
    template = onnx.load(SHIPPED_TEMPLATE_PATH)
    return template if template.doc_string == compute_signature(config) else None


def fill_template(template: ModelProto, metadata: GrounderMetadata, weights: Tensors) -> None:
    """Convert the template's weight inputs into initializers, in place.

    Raises `ValueError` if a tensor in `weights` is missing, unexpected or of the wrong shape.
    """
    graph, sizes = template.graph, get_variable_sizes(metadata)
    for port in (*graph.input, *graph.output):
        for dimension in port.type.tensor_type.shape.dim:
            if dimension.dim_param:
                dimension.dim_value = sizes[dimension.dim_param]
    weight_ports = {
        port.name: port for port in graph.input if port.doc_string == WEIGHT_PORT_MARKER
    }
    expected = {name: _get_shape(port) for name, port in weight_ports.items()}
    actual = {name: weight.shape for name, weight in weights.items()}
    for name in sorted(expected | actual):
        if actual.get(name) != expected.get(name):
            raise ValueError(f"{name} has shape {actual.get(name)}, expected {expected.get(name)}")
    for name, port in weight_ports.items():
        graph.initializer.append(numpy_helper.from_array(weights[name].astype("float32"), name))
        graph.input.remove(port)


def _get_shape(port: ValueInfoProto) -> tuple[int, ...]:
    return tuple(dimension.dim_value for dimension in port.type.tensor_type.shape.dim)
