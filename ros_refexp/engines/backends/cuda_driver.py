"""Wrap the CUDA driver calls that a TensorRT runner needs."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.errors import ModelError

ALIGNMENT_BYTES = 256
"""The alignment that TensorRT requires of every tensor's address."""
_CUDA_ERROR_NO_DEVICE = 100
"""The status of `cuInit` when the driver is installed but finds no GPU."""


def has_gpu() -> bool:
    """Return whether an NVIDIA GPU is present. Needs neither cuda-bindings nor TensorRT."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) != _CUDA_ERROR_NO_DEVICE)
    except OSError:
        return False


class CudaDevice:
    """The first visible GPU. `CUDA_VISIBLE_DEVICES` selects among several."""

    def __init__(self) -> None:
        try:
            self.driver = driver = import_module("cuda.bindings.driver")
        except ImportError as error:
            raise ModelError(f"cuda-bindings is not installed ({error})") from error
        self.call_driver("cuInit", 0)
        cuda_major = self.call_driver("cuDriverGetVersion") // 1000
        if cuda_major < driver.CUDA_VERSION // 1000:
            raise ModelError(
                f'the driver is for CUDA {cuda_major}: install "cuda-bindings=={cuda_major}.*"'
            )
        self._device = self.call_driver("cuDeviceGet", 0)
        self.name = (
            self.call_driver("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        )
        attributes = driver.CUdevice_attribute
        major, minor = (
            self.call_driver("cuDeviceGetAttribute", attribute, self._device)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        self.architecture = f"SM{major}{minor}"

    def call_driver(self, function_name: str, *arguments: object) -> Any:
        """Call a driver function and return its result, if any. Raise `ModelError` on failure."""
        status, *results = getattr(self.driver, function_name)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise ModelError(f"{function_name} failed with {status.name}")
        return results[0] if results else None

    def create_resource(
        self, resources: ExitStack, create_function: str, destroy_function: str, *arguments: object
    ) -> Any:
        """Create a driver handle that is destroyed when `resources` closes, even after a fault."""
        handle = self.call_driver(create_function, *arguments)
        resources.callback(getattr(self.driver, destroy_function), handle)
        return handle

    @cached_property
    def context(self) -> Any:
        """The device's primary context, which TensorRT uses too. It is never released."""
        return self.call_driver("cuDevicePrimaryCtxRetain", self._device)

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        """Make the device's context current on the calling thread."""
        self.call_driver("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()

    def capture_graph(self, resources: ExitStack, stream: Any, enqueue: Callable[[], None]) -> Any:
        """Capture the work that `enqueue` submits to `stream` as an executable CUDA graph."""
        mode = self.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.call_driver("cuStreamBeginCapture", stream, mode)
        try:
            enqueue()
        except BaseException:
            self.driver.cuStreamEndCapture(stream)
            raise
        graph = self.create_resource(resources, "cuStreamEndCapture", "cuGraphDestroy", stream)
        return self.create_resource(resources, "cuGraphInstantiate", "cuGraphExecDestroy", graph, 0)


class TensorBuffer:
    """Contiguous tensors in pinned host memory and on the device, transferred in one copy."""

    def __init__(
        self,
        gpu: CudaDevice,
        resources: ExitStack,
        tensors: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]],
    ) -> None:
        tensor_sizes = [prod(shape) * dtype.itemsize for shape, dtype in tensors.values()]
        *start_offsets, size_bytes = np.cumsum(
            [0, *(s + -s % ALIGNMENT_BYTES for s in tensor_sizes)]
        ).tolist()
        self._gpu, self._size_bytes = gpu, size_bytes
        self._host_address = gpu.create_resource(
            resources, "cuMemHostAlloc", "cuMemFreeHost", size_bytes, 0
        )
        self._device_address = gpu.create_resource(resources, "cuMemAlloc", "cuMemFree", size_bytes)
        ctypes.memset(self._host_address, 0, size_bytes)
        pinned_memory = memoryview((ctypes.c_byte * size_bytes).from_address(self._host_address))
        offsets = dict(zip(tensors, start_offsets, strict=True))
        self.addresses = {
            name: int(self._device_address) + offset for name, offset in offsets.items()
        }
        """The device address of each tensor."""
        self.arrays: dict[str, NDArray[Any]] = {
            name: np.ndarray(*tensors[name], pinned_memory, offset)
            for name, offset in offsets.items()
        }
        """Views of the pinned memory, which are invalid after `resources` closes."""

    def upload(self, stream: Any) -> None:
        """Enqueue a host-to-device copy on `stream`."""
        self._gpu.call_driver(
            "cuMemcpyHtoDAsync", self._device_address, self._host_address, self._size_bytes, stream
        )

    def download(self, stream: Any) -> None:
        """Enqueue a device-to-host copy on `stream`."""
        self._gpu.call_driver(
            "cuMemcpyDtoHAsync", self._host_address, self._device_address, self._size_bytes, stream
        )
