"""List the graphs of a model and compute their cache keys.

A key depends on the weights in the graph and not on the machine, so exported graphs can be copied
to a robot.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from safetensors import safe_open

from ros_refexp.core.command import Role
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.grounding.checkpoint import ENCODER_PREFIX, read_checkpoint
from ros_refexp.core.grounding.query import MAX_WORDS, PAD_ID, Slot
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, Grid
from ros_refexp.engines.common.cache import compute_cache_key, compute_sha256
from ros_refexp.engines.common.pretrained import WEIGHTS_FILENAME, WEIGHTS_SHA256, find_encoder

GRAPH_FORMAT_VERSION = 3
"""Increment it with any code change that alters an encoder's graph or how engines are built."""
INT8_CALIBRATION_PATH = MODELS_DIRECTORY / "encoder_tuning.safetensors"
"""The image encoder's activation statistics, which `training.quantisation` writes."""
TEXT_GRAPH = "text"
"""The name of the text encoder's graph."""
GROUNDER_GRAPH = "grounder"
"""The name of the grounder head's graph."""
GRIDS_BY_NAME = {grid.name: grid for grid in (COARSE_GRID, FINE_GRID)}
"""Each grid has an image encoder graph of the same name."""

ONNX_FILENAME = "graph.onnx"
"""The exported model in a graph's cache entry."""
SAMPLE_FILENAME = "check.npz"
"""The sample inputs and FP32 reference outputs in a graph's cache entry."""
TOKENIZER_FILENAME = "tokenizer.json"
"""The tokenizer definition in the text encoder's cache entries."""
TOKEN_VECTORS_FILENAME = "token_vectors.npy"
"""The token embedding table in the text encoder's cache entries."""


@dataclass(frozen=True)
class GraphSpec:
    """One network to export and compile."""

    name: str
    kind: Literal["image", "text", "grounder"]
    key: str
    is_fine_tuned: bool = False
    """Whether the weights are fine-tuned. The shipped int8 calibration may then fit less well."""

    @property
    def grid(self) -> Grid:
        """The grid of an image encoder graph."""
        return GRIDS_BY_NAME[self.name]

    @property
    def label(self) -> str:
        """The graph's name in log and error messages."""
        labels = {"image": f"{self.name} image encoder", "text": "text encoder"}
        return labels.get(self.kind, self.name)

    def get_directory(self, cache_directory: Path) -> Path:
        """Return the cache entry of the exported graph."""
        return cache_directory / "graphs" / f"{self.name}-{self.key}"


def list_graphs(weights: Path | None, encoder: Path | None) -> list[GraphSpec]:
    """List the graphs of the checkpoint `weights`, or only the pretrained encoders' if None."""
    encoder_hash = (
        WEIGHTS_SHA256
        if encoder is None
        else compute_sha256(find_encoder(encoder) / WEIGHTS_FILENAME)
    )
    image_hashes, text_hashes = [encoder_hash], [encoder_hash]
    head_graphs = []
    if weights is not None:
        read_checkpoint(weights)
        checkpoint_hash = compute_sha256(weights)
        with safe_open(weights, "numpy") as file:
            tensor_names = file.keys()
        for name in (name for name in tensor_names if name.startswith(ENCODER_PREFIX)):
            (text_hashes if ".text_" in name else image_hashes).append(checkpoint_hash)
        head_graphs.append(
            GraphSpec(
                GROUNDER_GRAPH,
                "grounder",
                compute_cache_key(GRAPH_FORMAT_VERSION, checkpoint_hash, hash_head_source()),
            )
        )
    image_graphs = [
        GraphSpec(
            grid.name,
            "image",
            compute_cache_key(GRAPH_FORMAT_VERSION, grid, image_hashes),
            len(image_hashes) > 1,
        )
        for grid in GRIDS_BY_NAME.values()
    ]
    return [
        *image_graphs,
        GraphSpec(TEXT_GRAPH, "text", compute_cache_key(GRAPH_FORMAT_VERSION, text_hashes)),
        *head_graphs,
    ]


def hash_head_source() -> str:
    """Hash the source and constants of the head, so that an edit invalidates its cached graph."""
    package_directory = Path(__file__).parents[2]
    parts = ("features", "interactors", "layers", "model", "text_encoders")
    modules = [*(f"nets/grounder/{part}" for part in parts), "core/spatial/differences"]
    constants = MAX_WORDS, PAD_ID, [slot.name for slot in Slot], len(Role), len(COLORS)
    return compute_cache_key(
        [compute_sha256(package_directory / f"{module}.py") for module in modules], constants
    )
