"""The CPU inference backend, on OpenVINO."""

import mmap
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from ros_refexp.core.common.arrays import Tensors
from ros_refexp.core.common.errors import ModelError
from ros_refexp.engines.common.cache import compute_sha256
from ros_refexp.engines.common.graphs import INT8_CALIBRATION_PATH, ONNX_FILENAME, GraphSpec

ENGINE_FILENAME = "engine.blob"
"""The compiled model in an engine's cache entry."""
MAX_DEFAULT_THREADS = 8
"""The limit on the image encoder's threads when `threads` is 0."""


def import_openvino() -> ModuleType:
    """Import OpenVINO without its model converter, which sends telemetry on each import."""
    converter_module = "openvino.tools.ovc"
    is_blocked = converter_module not in sys.modules
    sys.modules.setdefault(converter_module, None)  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise ModelError(
            f"Cannot import OpenVINO ({error}): run `pip install openvino`."
        ) from error
    finally:
        if is_blocked:
            del sys.modules[converter_module]
    return openvino  # type: ignore[no-any-return]


class OpenVinoBackend:
    """Compiles and loads CPU engines. With `fp32_only`, it is the `reference` backend."""

    def __init__(self, threads: int, fp32_only: bool = False) -> None:
        self._openvino = openvino = import_openvino()
        self._core = openvino.Core()
        self._fp32_only, self.backend = fp32_only, "reference" if fp32_only else "cpu"
        self.threads = threads or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_THREADS)
        self._cpu_flags = _read_cpu_flags()
        device = self._core.get_property("CPU", "FULL_DEVICE_NAME").strip()
        self._capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        # The kernels honor this variable, but the reported flags and capabilities ignore it.
        if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":
            self._cpu_flags, self._capabilities = {"avx2"}, ["FP32", "INT8"]
        self._has_vnni = bool(self._cpu_flags & {"avx512_vnni", "avx_vnni"})
        self.name = f"OpenVINO {openvino.__version__.split('-')[0]} on {device}"
        self.fingerprint = repr(
            (
                openvino.__version__,
                device,
                sorted(self._cpu_flags),
                self._capabilities,
                fp32_only,
                compute_sha256(INT8_CALIBRATION_PATH),
            )
        )

    def get_precisions(self, graph: GraphSpec) -> tuple[str, ...]:
        """Return the candidate precisions for `graph`, fastest first."""
        if self._fp32_only or graph.kind == "grounder":
            return ("fp32",)
        half_precisions = ("bf16",) if "BF16" in self._capabilities else ()
        if platform.machine() == "aarch64":
            return ("fp16", "fp32") if "FP16" in self._capabilities else ("fp32",)
        return ("int8", *half_precisions, "fp32")

    def compile_engine(
        self, graph: GraphSpec, graph_directory: Path, precision: str, engine_directory: Path
    ) -> None:
        """Compile the ONNX file in `graph_directory` into `engine_directory`."""
        model = (
            self._quantize_graph(graph, graph_directory)
            if precision == "int8"
            else graph_directory / ONNX_FILENAME
        )
        config = self._build_config(graph, precision)
        with _translate_errors(f"compile the {graph.label}"):
            compiled_model = self._core.compile_model(self._core.read_model(model), "CPU", config)
        (engine_directory / ENGINE_FILENAME).write_bytes(compiled_model.export_model().getbuffer())

    def load_engine(
        self, graph: GraphSpec, precision: str, engine_directory: Path
    ) -> "OpenVinoRunner":
        """Load the engine that `compile_engine` wrote to `engine_directory`."""
        with (engine_directory / ENGINE_FILENAME).open("rb") as file:
            mapped_file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        blob = self._openvino.Tensor(np.frombuffer(mapped_file, np.uint8), shared_memory=True)
        with _translate_errors(f"load the {graph.label}"):
            compiled_model = self._core.import_model(
                blob, "CPU", self._build_config(graph, precision)
            )
        # OpenVINO has copied most weights into its kernels' layout. The rest are paged in on use.
        mapped_file.madvise(mmap.MADV_DONTNEED)
        return OpenVinoRunner(compiled_model, blob)

    def _quantize_graph(self, graph: GraphSpec, graph_directory: Path) -> bytes:
        import onnx

        from ros_refexp.engines.onnx_passes.int8 import quantize_image_encoder, quantize_weights

        model = onnx.load(graph_directory / ONNX_FILENAME)
        if graph.kind == "text":
            quantize_weights(model)
        else:
            quantize_image_encoder(
                model,
                load_file(INT8_CALIBRATION_PATH),
                self._has_vnni,
                prune=not graph.is_fine_tuned,
            )
        return bytes(model.SerializeToString())

    def _build_config(self, graph: GraphSpec, precision: str) -> dict[str, Any]:
        float_type = {"bf16": "bf16", "fp16": "f16"}.get(precision, "f32")
        if precision == "int8" and graph.kind == "image" and "BF16" in self._capabilities:
            float_type = "bf16"
        return {
            "INFERENCE_PRECISION_HINT": float_type,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 128 if precision == "int8" and self._has_vnni else 0,
            "NUM_STREAMS": 1,
            "INFERENCE_NUM_THREADS": self.threads if graph.kind == "image" else 1,
            "ENABLE_HYPER_THREADING": True,
            "ENABLE_CPU_PINNING": False,
        }


class OpenVinoRunner:
    """One compiled model and the memory-mapped blob that holds its weights. Thread-safe."""

    def __init__(self, compiled_model: Any, blob: Any) -> None:
        self._blob = blob
        self._request = compiled_model.create_infer_request()
        self._inputs = {
            _get_port_name(port): self._request.get_tensor(port).data
            for port in compiled_model.inputs
        }
        self._outputs = {_get_port_name(port): port for port in compiled_model.outputs}
        self._lock = threading.Lock()

    def run(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        """Run inference and return output arrays that the caller owns."""
        with self._lock:
            if self._request is None:
                raise ModelError("The engines have been closed.")
            for name, buffer in self._inputs.items():
                np.copyto(buffer, inputs[name].reshape(buffer.shape))
            with _translate_errors("run an engine"):
                results = self._request.infer()
            return {name: results[port] for name, port in self._outputs.items()}

    def close(self) -> None:
        """Release the engine's memory."""
        with self._lock:
            self._request, self._inputs, self._outputs = None, {}, {}
            self._blob = None


def _get_port_name(port: Any) -> str:
    """Return a port's ONNX name. `any_name` may be that of a tensor folded into the port."""
    return str(port.node.friendly_name.partition("/")[0])


@contextmanager
def _translate_errors(operation: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ModelError(f"OpenVINO could not {operation}: {error}") from error


def _read_cpu_flags() -> set[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    line = next(line for line in lines if line.startswith(("flags", "Features")))
    prefixes = ("avx", "amx", "asimd", "bf16", "i8mm", "sve")
    return {flag for flag in line.partition(":")[2].split() if flag.startswith(prefixes)}
