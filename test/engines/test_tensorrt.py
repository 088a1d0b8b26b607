"""Real TensorRT builds and FP16 accuracy, which need no GPU; and inference, which does."""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import (
    DEFAULT_GROUNDER_PATH,
    HEAD_CONFIGS,
    read_checkpoint,
)
from ros_refexp.core.perception.grid import COARSE_GRID
from ros_refexp.engines.backends.selection import select_backend
from ros_refexp.engines.backends.tensorrt_backend import TensorRtBackend
from ros_refexp.engines.backends.tensorrt_builder import TensorRtBuilder
from ros_refexp.engines.common.cache import get_default_cache_directory
from ros_refexp.engines.common.graphs import ONNX_FILENAME, list_graphs
from ros_refexp.engines.compilation.builder import EngineBuilder
from ros_refexp.engines.compilation.head_export import export_template
from ros_refexp.engines.compilation.head_template import fill_template
from ros_refexp.engines.compilation.verification import compute_relative_error, load_sample
from ros_refexp.engines.engine_set import EngineSet
from ros_refexp.engines.onnx_passes.fp16 import convert_to_fp16
from ros_refexp.nets.grounder.model import Grounder


@pytest.fixture(scope="module")
def tensorrt_builder():
    if not find_spec("tensorrt_rtx"):
        pytest.skip("tensorrt-rtx is not installed")
    return TensorRtBuilder("tensorrt_rtx")


def export_shipped_graph(name):
    graph = next(graph for graph in list_graphs(DEFAULT_GROUNDER_PATH, None) if graph.name == name)
    return graph, EngineBuilder(
        DEFAULT_GROUNDER_PATH, None, get_default_cache_directory()
    ).export_graph(graph)


@pytest.mark.parametrize("name", ["coarse", "fine", "text", "grounder"])
def test_build_plan_for_each_graph_has_expected_ports_and_precisions(
    tensorrt_builder, tmp_path, name
):
    trt, (graph, graph_directory) = tensorrt_builder.trt, export_shipped_graph(name)
    precision = TensorRtBackend.get_precisions(graph)[0]
    builder = trt.Builder(tensorrt_builder.logger)
    network, _parser = tensorrt_builder.parse_onnx(
        builder, graph_directory / ONNX_FILENAME, precision
    )

    inputs, outputs = load_sample(graph_directory)
    ports = [network.get_input(index) for index in range(network.num_inputs)]
    ports += [network.get_output(index) for index in range(network.num_outputs)]
    assert {port.name: (tuple(port.shape), trt.nptype(port.dtype)) for port in ports} == {
        name: (array.shape, array.dtype) for name, array in (inputs | outputs).items()
    }

    def get_output_dtypes(layer_type):
        return {layer.get_output(0).dtype for layer in network if layer.type == layer_type}

    is_fp16 = precision == "fp16"
    assert get_output_dtypes(trt.LayerType.NORMALIZATION) == {trt.float32}
    assert get_output_dtypes(trt.LayerType.MATRIX_MULTIPLY) == {
        trt.float16 if is_fp16 else trt.float32
    }
    assert not get_output_dtypes(trt.LayerType.NON_ZERO)

    plan = tensorrt_builder.build_plan(
        graph_directory / ONNX_FILENAME, precision, tmp_path / "timings"
    )
    size_ratio = plan.nbytes / (graph_directory / ONNX_FILENAME).stat().st_size
    assert 0.45 < size_ratio < 0.65 if is_fp16 else size_ratio > 0.9


def test_build_plan_for_paper_head_succeeds(tensorrt_builder, tmp_path):
    metadata = replace(
        read_checkpoint(DEFAULT_GROUNDER_PATH)[0], head=replace(HEAD_CONFIGS["paper"], width=32)
    )
    model = export_template(metadata.head)
    fill_template(
        model, metadata, {k: v.numpy() for k, v in Grounder(metadata).state_dict().items()}
    )
    onnx.save(model, tmp_path / ONNX_FILENAME)
    assert (
        tensorrt_builder.build_plan(tmp_path / ONNX_FILENAME, "fp32", tmp_path / "timings").nbytes
        > 10_000
    )


def test_build_plan_with_unknown_operator_raises_with_parser_error(tensorrt_builder, tmp_path):
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("UnknownOp", ["x"], ["y"])], "g", [x], [y]
    )
    onnx.save(onnx.helper.make_model(graph), tmp_path / ONNX_FILENAME)
    with pytest.raises(ModelError, match=r"(?s)could not read.*UnknownOp"):
        tensorrt_builder.build_plan(tmp_path / ONNX_FILENAME, "fp32", tmp_path / "timings")


class MatMul(OpRun):
    """Accumulates in FP32 and then rounds, like tensor cores. Other operators keep their dtype."""

    def _run(self, left, expected):
        assert left.dtype == expected.dtype == np.float16
        return ((left.astype(np.float32) @ expected.astype(np.float32)).astype(np.float16),)


@pytest.mark.parametrize("name", ["coarse", "text"])
def test_convert_to_fp16_with_real_weights_approximates_fp32(name):
    _, graph_directory = export_shipped_graph(name)
    inputs, expected = load_sample(graph_directory)
    convert_to_fp16(model := onnx.load(graph_directory / ONNX_FILENAME))
    with np.errstate(all="ignore"):  # The sigmoid overflows on a branch that it does not take.
        outputs = ReferenceEvaluator(model, new_ops=[MatMul]).run(list(expected), inputs)
    assert compute_relative_error(dict(zip(expected, outputs, strict=True)), expected) < 0.06


@pytest.fixture(scope="module")
def gpu_engines():
    try:
        select_backend("tensorrt", 0)
    except ModelError as error:
        pytest.skip(str(error))
    with closing(EngineSet(DEFAULT_GROUNDER_PATH)) as engines:
        yield engines


@pytest.mark.gpu
def test_engine_set_with_gpu_selects_tensorrt_in_fp16(gpu_engines):
    assert gpu_engines.summary.startswith("TensorRT")
    assert "coarse fp16, fine fp16, text fp16, grounder fp32" in gpu_engines.summary


@pytest.mark.gpu
def test_gpu_engines_on_consecutive_frames_match_the_reference(gpu_engines, garage_image):
    with closing(EngineSet(None, backend="reference")) as reference:
        for image in (garage_image, garage_image[::-1], garage_image.swapaxes(0, 1), garage_image):
            actual, expected = (
                {
                    index: output[None]
                    for index, output in enumerate(engines.encode_image(image, COARSE_GRID))
                }
                for engines in (gpu_engines, reference)
            )
            assert compute_relative_error(actual, expected) < 0.1
        assert (
            gpu_engines.embed_phrases(["a red mug"])[0] @ reference.embed_phrases(["a red mug"])[0]
            > 0.999
        )
