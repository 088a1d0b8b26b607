"""A fake TensorRT module, so that `TensorRtRunner` can be tested without TensorRT."""

from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from ros_refexp.engines.backends import tensorrt_builder

SCALE_TENSORS = {"x": ((1, 3), np.uint8), "gain": ((1,), np.float32), "y": ((1, 3), np.float32)}
"""The ports of an engine that computes y = gain * x."""


def create_fake_builder(enqueue, tensors=SCALE_TENSORS, output_names=("y",)):
    """Return a builder whose only plan, `b"plan"`, runs by calling `enqueue(addresses, stream)`."""
    addresses = {}
    context = SimpleNamespace(
        set_tensor_address=lambda *pair: addresses.update([pair]) or True,
        execute_async_v3=lambda stream: enqueue(addresses, stream),
    )
    engine = SimpleNamespace(
        num_io_tensors=len(tensors),
        get_tensor_name=list(tensors).__getitem__,
        get_tensor_shape=lambda name: tensors[name][0],
        get_tensor_dtype=lambda name: tensors[name][1],
        get_tensor_mode=lambda name: name in output_names,
        create_execution_context=lambda: context,
    )
    module = SimpleNamespace(
        __version__="10.3",
        ILogger=object,
        Runtime=lambda _: SimpleNamespace(deserialize_cuda_engine={b"plan": engine}.get),
        TensorIOMode=SimpleNamespace(INPUT=False, OUTPUT=True),
        nptype=np.dtype,
    )
    with patch.object(tensorrt_builder, "import_module", return_value=module):
        return tensorrt_builder.TensorRtBuilder("tensorrt")


def run_scale_engine(runner, gain):
    return runner.run({"x": np.uint8([[1, 2, 3]]), "gain": np.float32([gain])})["y"]
