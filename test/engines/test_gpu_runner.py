"""`TensorRtRunner` and backend selection, against a fake driver that enforces CUDA's rules.

These tests verify the order of the driver calls, but not that a real GPU accepts them.
"""

import ctypes
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from support.fake_tensorrt import SCALE_TENSORS, create_fake_builder, run_scale_engine

from ros_refexp.core.common.errors import ModelError
from ros_refexp.engines.backends import cuda_driver, selection, tensorrt_builder
from ros_refexp.engines.backends.tensorrt_backend import TensorRtRunner

real_driver = pytest.importorskip("cuda.bindings.driver")
CONTEXT_FREE_PREFIXES = ("cuInit", "cuDriver", "cuDevice", "cuCtx")
"""The driver functions that may be called without a current context."""


class FakeDriver:
    """Uses host memory as device memory, and defers a stream's work until synchronization."""

    def __init__(self):
        self.call_counts, self.live_resources, self.failing_function = Counter(), {}, None
        self.version, self.pending_operations, self.captured_operations = (
            real_driver.CUDA_VERSION,
            [],
            None,
        )
        self.context_depths = Counter()

    def __getattr__(self, name):
        return (
            partial(self.call_function, name)
            if name.startswith("cu")
            else getattr(real_driver, name)
        )

    def call_function(self, name, *arguments):
        signature = getattr(real_driver, name).__doc__.splitlines()[0]
        assert len(arguments) == signature.count(",") + ("()" not in signature), signature
        assert (
            name.startswith(CONTEXT_FREE_PREFIXES) or self.context_depths[threading.get_ident()]
        ), name
        self.call_counts[name] += 1
        if name == self.failing_function:
            return real_driver.CUresult.CUDA_ERROR_LAUNCH_FAILED, None
        if "Destroy" in name or "Free" in name:
            return real_driver.CUresult.CUDA_SUCCESS, self.live_resources.pop(arguments[0])
        return real_driver.CUresult.CUDA_SUCCESS, self.simulate_function(name, *arguments)

    def simulate_function(self, name, *arguments):
        thread_id = threading.get_ident()
        match name:
            case "cuCtxPushCurrent" | "cuCtxPopCurrent":
                self.context_depths[thread_id] += 1 if arguments else -1
            case "cuMemAlloc" | "cuMemHostAlloc":
                memory = np.zeros(arguments[0] + cuda_driver.ALIGNMENT_BYTES, np.uint8)
                return self.register_resource(
                    memory, memory.ctypes.data + -memory.ctypes.data % cuda_driver.ALIGNMENT_BYTES
                )
            case "cuMemcpyHtoDAsync" | "cuMemcpyDtoHAsync":
                self.enqueue_operation(partial(ctypes.memmove, *arguments[:3]))
            case "cuStreamBeginCapture":
                self.captured_operations = []
            case "cuStreamEndCapture":
                graph, self.captured_operations = self.captured_operations, None
                return self.register_resource(graph)
            case "cuStreamCreate" | "cuEventCreate" | "cuGraphInstantiate":
                return self.register_resource(self.live_resources.get(arguments[0]))
            case "cuGraphLaunch":
                self.pending_operations += self.live_resources[arguments[0]]
            case "cuEventSynchronize":
                while self.pending_operations:
                    self.pending_operations.pop(0)()
        results = {"cuDriverGetVersion": self.version, "cuDeviceGetName": b"Orin\0  "}
        return results.get(name, 8)

    def register_resource(self, resource, handle=None):
        handle = handle or 1000 + self.call_counts.total()
        self.live_resources[handle] = resource
        return handle

    def enqueue_operation(self, operation):
        (
            self.pending_operations
            if self.captured_operations is None
            else self.captured_operations
        ).append(operation)


def create_scale_builder(driver):
    """Return a fake `TensorRtBuilder` whose engine computes y = gain * x on `driver`."""

    def enqueue(addresses, _stream):
        assert not any(address % cuda_driver.ALIGNMENT_BYTES for address in addresses.values())
        x, gain, y = (
            np.ndarray(shape, dtype, (ctypes.c_byte * 12).from_address(addresses[name]))
            for name, (shape, dtype) in SCALE_TENSORS.items()
        )
        driver.enqueue_operation(lambda: np.multiply(x, gain, out=y))
        return driver.failing_function != "execute_async_v3"

    return create_fake_builder(enqueue)


@pytest.fixture
def driver(monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    fake_driver = FakeDriver()
    monkeypatch.setattr(cuda_driver, "import_module", lambda _: fake_driver)
    monkeypatch.setattr(selection, "has_gpu", lambda: True)
    yield fake_driver
    assert not fake_driver.live_resources
    assert not +fake_driver.context_depths
    assert fake_driver.captured_operations is None


def load_runner(driver, plan=b"plan"):
    return closing(TensorRtRunner(cuda_driver.CudaDevice(), create_scale_builder(driver), plan))


def test_run_from_any_thread_launches_one_graph_without_allocating(driver):
    with load_runner(driver) as runner, ThreadPoolExecutor(4) as pool:
        calls_before = driver.call_counts.copy()
        results = list(pool.map(partial(run_scale_engine, runner), range(20)))
        calls_per_run = (
            "CtxPushCurrent",
            "GraphLaunch",
            "EventRecord",
            "EventSynchronize",
            "CtxPopCurrent",
        )
        assert driver.call_counts - calls_before == {f"cu{name}": 20 for name in calls_per_run}
    np.testing.assert_array_equal(np.vstack(results), np.outer(range(20), [1, 2, 3]))
    with pytest.raises(ModelError, match="closed"):
        run_scale_engine(runner, 1)


@pytest.mark.parametrize("function_name", ["cuMemAlloc", "execute_async_v3", "cuGraphInstantiate"])
def test_load_with_failing_driver_call_raises_without_leaks(driver, function_name):
    driver.failing_function = function_name
    with pytest.raises(ModelError, match=f"{function_name} failed|could not run"):
        load_runner(driver)


def test_load_with_invalid_plan_raises_model_error(driver):
    with pytest.raises(ModelError, match="could not load an engine"):
        load_runner(driver, b"junk")


def test_run_with_overflow_or_gpu_fault_raises_model_error(driver):
    with load_runner(driver) as runner:
        with pytest.raises(ModelError, match="overflowed in computing y"):
            run_scale_engine(runner, np.inf)
        driver.failing_function = "cuEventSynchronize"
        with pytest.raises(ModelError, match="CUDA_ERROR_LAUNCH_FAILED"):
            run_scale_engine(runner, 2)


def test_select_backend_with_usable_gpu_selects_tensorrt(driver, monkeypatch):
    monkeypatch.setattr(selection, "load_tensorrt", lambda _: create_scale_builder(driver))
    backend, reason = selection.select_backend("auto", 0)
    assert backend.name.endswith("on Orin")
    assert reason == "there is an NVIDIA GPU"


@pytest.mark.parametrize(
    ("installed_module", "version", "expected_reason"),
    [
        (None, real_driver.CUDA_VERSION, "TensorRT is not installed"),
        ("tensorrt_rtx", real_driver.CUDA_VERSION, "does not run on SM88"),
        ("tensorrt_rtx", 11040, "the driver is for CUDA 11"),
    ],
)
def test_select_backend_with_unusable_gpu_reports_the_reason(
    driver, monkeypatch, caplog, installed_module, version, expected_reason
):
    driver.version = version
    monkeypatch.setattr(tensorrt_builder, "find_spec", lambda module: module == installed_module)
    backend, reason = selection.select_backend("auto", 0)
    assert backend.name.startswith("OpenVINO")
    assert expected_reason in reason
    assert expected_reason in caplog.text
    with pytest.raises(ModelError, match=expected_reason):
        selection.select_backend("tensorrt", 0)
