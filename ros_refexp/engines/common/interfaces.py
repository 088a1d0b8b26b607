"""The interfaces that the CPU and GPU backends implement, and the image encoder's inputs."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Image, Tensors
from ros_refexp.core.perception.grid import Grid
from ros_refexp.engines.common.graphs import GraphSpec


def build_image_inputs(image: Image, grid: Grid) -> Tensors:
    """Return the `patches` and `layout` inputs of the image encoder for `grid`."""
    patches, layout = grid.extract_patches(image)
    return {"patches": patches[None], "layout": np.array([layout], np.int32)}


class EngineRunner(Protocol):
    """One loaded engine. Concurrent calls are serialized."""

    def run(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        """Run inference and return output arrays that the caller owns."""

    def close(self) -> None:
        """Release the engine's memory."""


class InferenceBackend(Protocol):
    """Compiles ONNX graphs into engines and loads them."""

    backend: str
    """The value of the `backend` option that selects it."""
    name: str
    """The library, its version and the device, for log messages."""
    fingerprint: str
    """The library and device properties that an engine depends on; part of its cache key."""

    def get_precisions(self, graph: GraphSpec) -> tuple[str, ...]:
        """Return the candidate precisions for `graph`, fastest first."""

    def compile_engine(
        self, graph: GraphSpec, graph_directory: Path, precision: str, engine_directory: Path
    ) -> None:
        """Compile the ONNX file in `graph_directory` into `engine_directory`."""

    def load_engine(self, graph: GraphSpec, precision: str, engine_directory: Path) -> EngineRunner:
        """Load the engine that `compile_engine` wrote to `engine_directory`."""
