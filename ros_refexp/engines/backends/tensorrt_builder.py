"""Load TensorRT, and build its serialized engines ("plans") from ONNX graphs.

Precision is written into the graph and the network is strongly typed, because that is the only
method that TensorRT 10.3, TensorRT 11 and TensorRT for RTX all support.
"""

import logging
from collections import deque
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.common.paths import write_atomically

MIN_VERSION = (10, 3)
"""The oldest supported TensorRT, as (major, minor). It does not apply to TensorRT for RTX."""

log = logging.getLogger("ros_refexp")


class TensorRtBuilder:
    """One of TensorRT's Python modules, with the logger that all its objects must share."""

    def __init__(self, module_name: str) -> None:
        self.trt = trt = import_module(module_name)
        self.is_rtx = module_name == "tensorrt_rtx"
        self.name = f"TensorRT{' for RTX' * self.is_rtx} {trt.__version__}"
        self._errors: deque[str] = deque(maxlen=4)
        errors = self._errors

        class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
            def log(self, severity: Any, message: str) -> None:
                if severity <= trt.ILogger.ERROR:
                    errors.append(message)
                elif severity == trt.ILogger.WARNING:
                    log.warning("TensorRT: %s", message)

        self.logger = Logger()

    def check_result(self, result: Any, operation: str) -> Any:
        """Return `result`. If it is None or False, raise `ModelError` with TensorRT's log."""
        reasons = " ".join(self._errors)
        self._errors.clear()
        if result is None or result is False:
            raise ModelError(f"{self.name} could not {operation}. {reasons}".strip())
        return result

    def parse_onnx(self, builder: Any, onnx_path: Path, precision: str) -> tuple[Any, Any]:
        """Return an ONNX file's network in `fp16` or `fp32`, and the parser that owns it."""
        import onnx

        from ros_refexp.engines.onnx_passes.fp16 import convert_to_fp16

        model = onnx.load(onnx_path)
        if precision == "fp16":
            convert_to_fp16(model)
        network_flags = 1 << int(self.trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = builder.create_network(network_flags)
        parser = self.trt.OnnxParser(network, self.logger)
        is_parsed = parser.parse(model.SerializeToString())
        self._errors.extend(str(parser.get_error(i)) for i in range(parser.num_errors))
        self.check_result(is_parsed, f"read {onnx_path}")
        return network, parser

    def build_plan(self, onnx_path: Path, precision: str, timing_cache_path: Path) -> Any:
        """Return a serialized engine. Read and update the timing cache at `timing_cache_path`."""
        builder = self.check_result(self.trt.Builder(self.logger), "start its builder")
        network, _parser = self.parse_onnx(builder, onnx_path, precision)
        config = builder.create_builder_config()
        config.max_aux_streams = 0
        config.clear_flag(self.trt.BuilderFlag.TF32)
        timing_cache = None if self.is_rtx else _attach_timing_cache(config, timing_cache_path)
        plan = self.check_result(
            builder.build_serialized_network(network, config), "build an engine"
        )
        if timing_cache is not None:
            with write_atomically(timing_cache_path) as temporary_path:
                temporary_path.write_bytes(timing_cache.serialize())
        return plan


@cache
def load_tensorrt(architecture: str) -> TensorRtBuilder:
    """Load TensorRT, or else TensorRT for RTX if it supports `architecture`, such as `SM86`."""
    module_name = next(filter(find_spec, ("tensorrt", "tensorrt_rtx")), None)
    if module_name is None:
        raise ModelError("TensorRT is not installed")
    try:
        builder = TensorRtBuilder(module_name)
    except ImportError as error:
        raise ModelError(f"{module_name} cannot be imported ({error})") from error
    if builder.is_rtx:
        if not hasattr(builder.trt.ComputeCapability, architecture):
            raise ModelError(f"{builder.name} does not run on {architecture}: install TensorRT")
    elif tuple(map(int, builder.trt.__version__.split(".")[:2])) < MIN_VERSION:
        raise ModelError(f"{builder.name} is older than {MIN_VERSION[0]}.{MIN_VERSION[1]}")
    return builder


def _attach_timing_cache(config: Any, timing_cache_path: Path) -> Any:
    """Attach the stored timing cache to `config`, or an empty one if TensorRT rejects it."""
    for serialized in (timing_cache_path.read_bytes() if timing_cache_path.exists() else b"", b""):
        timing_cache = config.create_timing_cache(serialized)
        if timing_cache is not None and config.set_timing_cache(timing_cache, False):
            return timing_cache
    return None
