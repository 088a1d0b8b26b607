"""Select the inference backend from the `backend` option and the available hardware."""

import logging

from ros_refexp.core.common.errors import InputError, ModelError
from ros_refexp.engines.backends.cuda_driver import CudaDevice, has_gpu
from ros_refexp.engines.backends.openvino_backend import OpenVinoBackend
from ros_refexp.engines.backends.tensorrt_backend import TensorRtBackend
from ros_refexp.engines.backends.tensorrt_builder import load_tensorrt
from ros_refexp.engines.common.interfaces import InferenceBackend

BACKENDS = ("auto", "tensorrt", "cpu", "reference")
"""The values of `backend`. `reference` is FP32 on the CPU: slow, and the accuracy baseline."""

log = logging.getLogger("ros_refexp")


def select_backend(backend: str, threads: int) -> tuple[InferenceBackend, str]:
    """Return the backend and the reason for selecting it. There is no fallback after this."""
    if backend not in BACKENDS:
        raise InputError(f"Unknown backend {backend!r}: use one of {', '.join(BACKENDS)}.")
    if threads < 0:
        raise InputError(f"threads is {threads}: use a positive number, or 0 for one per core.")
    explicit_reason = f"backend is {backend}"
    if backend in ("cpu", "reference"):
        return OpenVinoBackend(threads, fp32_only=backend == "reference"), explicit_reason
    reason = "there is no NVIDIA GPU"
    if has_gpu():
        try:
            gpu = CudaDevice()
            gpu_backend = TensorRtBackend(gpu, load_tensorrt(gpu.architecture))
            return gpu_backend, "there is an NVIDIA GPU" if backend == "auto" else explicit_reason
        except ModelError as error:
            reason = f"the NVIDIA GPU cannot be used: {error}"
            log.warning("The GPU cannot be used: %s. See docs/engines.md.", error)
    if backend == "tensorrt":
        raise ModelError(f"The {explicit_reason}, but {reason}. See docs/engines.md, or use `cpu`.")
    return OpenVinoBackend(threads), reason
