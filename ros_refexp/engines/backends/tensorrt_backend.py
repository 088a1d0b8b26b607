"""The GPU inference backend, on TensorRT."""

import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Tensors
from ros_refexp.core.common.errors import ModelError
from ros_refexp.engines.backends.cuda_driver import CudaDevice, TensorBuffer
from ros_refexp.engines.backends.tensorrt_builder import TensorRtBuilder
from ros_refexp.engines.common.cache import compute_cache_key
from ros_refexp.engines.common.graphs import ONNX_FILENAME, GraphSpec

ENGINE_FILENAME = "engine.plan"
"""The serialized plan in an engine's cache entry."""


class TensorRtBackend:
    """Compiles and loads engines for one NVIDIA GPU."""

    backend = "tensorrt"

    def __init__(self, gpu: CudaDevice, builder: TensorRtBuilder) -> None:
        self._gpu, self._builder = gpu, builder
        self.name = f"{builder.name} on {gpu.name}"
        self.fingerprint = f"{self.name} {gpu.architecture}"

    @staticmethod
    def get_precisions(graph: GraphSpec) -> tuple[str, ...]:
        """Return the candidate precisions for `graph`, fastest first."""
        return ("fp32",) if graph.kind == "grounder" else ("fp16", "fp32")

    def compile_engine(
        self, graph: GraphSpec, graph_directory: Path, precision: str, engine_directory: Path
    ) -> None:
        """Compile the ONNX file in `graph_directory` into `engine_directory`."""
        timing_cache_path = engine_directory.with_name(
            f"timings-{compute_cache_key(self.fingerprint)}.cache"
        )
        with self._gpu.activate_context():
            (engine_directory / ENGINE_FILENAME).write_bytes(
                self._builder.build_plan(
                    graph_directory / ONNX_FILENAME, precision, timing_cache_path
                )
            )

    def load_engine(
        self, graph: GraphSpec, precision: str, engine_directory: Path
    ) -> "TensorRtRunner":
        """Load the engine that `compile_engine` wrote to `engine_directory`."""
        return TensorRtRunner(
            self._gpu, self._builder, (engine_directory / ENGINE_FILENAME).read_bytes()
        )


class TensorRtRunner:
    """One engine on its own CUDA stream, so that a request does not queue behind a frame.

    The constructor allocates all memory. Each run is one launch of a CUDA graph that uploads the
    inputs, runs inference and downloads the outputs. Thread-safe.
    """

    def __init__(self, gpu: CudaDevice, builder: TensorRtBuilder, plan: bytes) -> None:
        self._gpu, self._builder = gpu, builder
        self._lock = threading.Lock()
        self._cuda_graph: Any = None
        self._execution_context: Any = None
        self._resources = ExitStack()
        try:
            with gpu.activate_context():
                self._load_plan(plan)
                self._capture_cuda_graph()
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        """Run inference and return output arrays that the caller owns."""
        with self._lock:
            if self._cuda_graph is None:
                raise ModelError("The engines have been closed.")
            for name, host_array in self._inputs.arrays.items():
                np.copyto(host_array, inputs[name].reshape(host_array.shape))
            with self._gpu.activate_context():
                self._gpu.call_driver("cuGraphLaunch", self._cuda_graph, self._stream)
                self._wait_for_stream()
            outputs = {name: host_array.copy() for name, host_array in self._outputs.arrays.items()}
        if non_finite := [
            name for name, values in outputs.items() if not np.isfinite(values).all()
        ]:
            raise ModelError(
                f"{self._builder.name} overflowed in computing {', '.join(non_finite)}."
            )
        return outputs

    def close(self) -> None:
        """Release the engine's host and device memory."""
        driver = self._gpu.driver
        with self._lock:
            # Statuses are ignored: after a GPU fault every call fails, but `close` must not raise.
            driver.cuCtxPushCurrent(self._gpu.context)
            self._resources.close()
            self._cuda_graph = self._execution_context = None
            driver.cuCtxPopCurrent()

    def _load_plan(self, plan: bytes) -> None:
        trt, check_result = self._builder.trt, self._builder.check_result
        runtime = trt.Runtime(self._builder.logger)
        # The bindings keep the runtime alive for the engine, and the engine for its context.
        engine = check_result(runtime.deserialize_cuda_engine(plan), "load an engine")
        self._execution_context = check_result(
            engine.create_execution_context(), "prepare an engine"
        )
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]

        def allocate_buffer(mode: Any) -> TensorBuffer:
            tensors = {
                name: (
                    tuple(engine.get_tensor_shape(name)),
                    np.dtype(trt.nptype(engine.get_tensor_dtype(name))),
                )
                for name in names
                if engine.get_tensor_mode(name) == mode
            }
            return TensorBuffer(self._gpu, self._resources, tensors)

        self._inputs = allocate_buffer(trt.TensorIOMode.INPUT)
        self._outputs = allocate_buffer(trt.TensorIOMode.OUTPUT)
        for name, address in (self._inputs.addresses | self._outputs.addresses).items():
            check_result(self._execution_context.set_tensor_address(name, address), f"bind {name}")

    def _capture_cuda_graph(self) -> None:
        gpu, resources, driver = self._gpu, self._resources, self._gpu.driver
        stream_flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        self._stream = gpu.create_resource(
            resources, "cuStreamCreate", "cuStreamDestroy", stream_flags
        )
        # Synchronizing on a blocking event sleeps; on the stream it would busy-wait on a core.
        flags = driver.CUevent_flags
        event_flags = flags.CU_EVENT_BLOCKING_SYNC | flags.CU_EVENT_DISABLE_TIMING
        self._completion_event = gpu.create_resource(
            resources, "cuEventCreate", "cuEventDestroy", event_flags
        )
        self._enqueue_inference()  # The first run does initialization that cannot be captured.
        self._wait_for_stream()
        self._cuda_graph = gpu.capture_graph(resources, self._stream, self._enqueue_inference)

    def _enqueue_inference(self) -> None:
        self._inputs.upload(self._stream)
        self._builder.check_result(
            self._execution_context.execute_async_v3(int(self._stream)), "run an engine"
        )
        self._outputs.download(self._stream)

    def _wait_for_stream(self) -> None:
        self._gpu.call_driver("cuEventRecord", self._completion_event, self._stream)
        self._gpu.call_driver("cuEventSynchronize", self._completion_event)
