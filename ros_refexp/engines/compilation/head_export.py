"""Export the grounder head from torch as a weight-free template.

    python -m ros_refexp.engines.compilation.head_export

writes `models/grounder_template.onnx`. This is the one module of `engines` that needs torch.
"""

import io
import warnings

import onnx
import torch
from onnx import ModelProto
from onnxscript import optimizer

from ros_refexp.core.grounding.checkpoint import GrounderMetadata, HeadConfig
from ros_refexp.engines.compilation.head_template import (
    SHIPPED_TEMPLATE_PATH,
    WEIGHT_PORT_MARKER,
    compute_signature,
    get_variable_sizes,
)
from ros_refexp.engines.compilation.verification import create_head_sample
from ros_refexp.engines.onnx_passes.graph_builder import OPSET
from ros_refexp.nets.grounder.model import Grounder, Prediction


def export_template(config: HeadConfig) -> ModelProto:
    """Trace a head of this shape, with its weights as graph inputs."""
    # No layer has these sizes by coincidence, so they identify the variable dimensions.
    metadata = GrounderMetadata(
        config, words=("",) * 10_005, attributes=("",) * 10_009, encoder="", command=""
    )
    dimension_names = {size: name for name, size in get_variable_sizes(metadata).items()}
    head = Grounder(metadata).eval()
    for tensor in head.state_dict().values():
        tensor.normal_(std=0.1)  # The exporter merges weights whose values are equal.
    template = _trace_head(head, metadata)
    optimizer.fold_constants(template, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(template)

    graph, weight_names = template.graph, set(head.state_dict())
    graph.ClearField("value_info")
    for node in graph.node:
        for field in ("name", "doc_string", "metadata_props"):  # They contain local file paths.
            node.ClearField(field)
    for port in (*graph.input, *graph.output):
        if port.name in weight_names:
            port.doc_string = WEIGHT_PORT_MARKER
        for dimension in port.type.tensor_type.shape.dim:
            if dimension.dim_value in dimension_names:
                dimension.dim_param = dimension_names[dimension.dim_value]
    template.doc_string = compute_signature(config)
    return template


@torch.no_grad()
def _trace_head(head: Grounder, metadata: GrounderMetadata) -> ModelProto:
    inputs = {name: torch.from_numpy(array) for name, array in create_head_sample(metadata).items()}
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of every shape that it freezes, and static shapes are required here.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            head,
            (),
            buffer,  # type: ignore[arg-type]
            kwargs=inputs,
            input_names=list(inputs),
            output_names=list(Prediction._fields),
            opset_version=OPSET,
            export_params=False,
            do_constant_folding=False,  # It would fold the random initial weights into the graph.
            dynamo=False,  # The other exporter starts at opset 18.
        )
    template = onnx.load_from_string(buffer.getvalue())
    for port, output in zip(template.graph.output, head(**inputs), strict=True):
        port.CopyFrom(
            onnx.helper.make_tensor_value_info(port.name, onnx.TensorProto.FLOAT, output.shape)
        )
    return template


if __name__ == "__main__":
    onnx.save(export_template(HeadConfig()), SHIPPED_TEMPLATE_PATH)
