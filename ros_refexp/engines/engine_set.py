"""Load all the engines of one model, building those that are not cached."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ros_refexp.core.common.arrays import Floats, Image, Tensors
from ros_refexp.core.perception.grid import Grid
from ros_refexp.engines.backends.selection import select_backend
from ros_refexp.engines.common.cache import (
    compute_cache_key,
    get_default_cache_directory,
    is_entry_valid,
)
from ros_refexp.engines.common.graphs import GROUNDER_GRAPH, TEXT_GRAPH, list_graphs
from ros_refexp.engines.common.interfaces import build_image_inputs
from ros_refexp.engines.compilation.build_process import build_in_subprocess
from ros_refexp.engines.compilation.builder import (
    PRECISION_FILENAME,
    EngineBuilder,
    get_engine_directory,
)
from ros_refexp.engines.text_embedder import TextEmbedder

log = logging.getLogger("ros_refexp")


class EngineSet:
    """The image encoders, the text encoder and the grounder head. Thread-safe.

    If `weights` is None, only the pretrained encoders are loaded.
    """

    def __init__(
        self,
        weights: Path | None,
        encoder: Path | None = None,
        cache: Path | None = None,
        backend: str = "auto",
        threads: int = 0,
    ) -> None:
        cache = (cache or get_default_cache_directory()).expanduser()
        # NumPy's BLAS threads busy-wait after each small matrix product, on the encoder's cores.
        ThreadpoolController().select(threading_layer="pthreads").limit(limits=1)
        inference_backend, reason = select_backend(backend, threads)
        graphs = list_graphs(weights, encoder)
        directories = {
            graph.name: get_engine_directory(cache, graph, inference_backend) for graph in graphs
        }
        if missing_graphs := [
            graph for graph in graphs if not is_entry_valid(directories[graph.name])
        ]:
            log.info("Building engines, once for this model and machine")
            build_in_subprocess(
                EngineBuilder(weights, encoder, cache), missing_graphs, inference_backend.backend
            )

        precisions = {
            name: (directory / PRECISION_FILENAME).read_text()
            for name, directory in directories.items()
        }
        with ExitStack() as resources:
            self._runners = {
                graph.name: resources.enter_context(
                    closing(
                        inference_backend.load_engine(
                            graph, precisions[graph.name], directories[graph.name]
                        )
                    )
                )
                for graph in graphs
            }
            self._text_embedder = TextEmbedder(self._runners[TEXT_GRAPH], directories[TEXT_GRAPH])
            self._resources = resources.pop_all()
        encoder_engines = [
            (directories[graph.name].name, precisions[graph.name])
            for graph in graphs
            if graph.name != GROUNDER_GRAPH
        ]
        self.encoder_fingerprint = compute_cache_key(encoder_engines)
        """A hash that changes whenever the encoders' outputs would."""
        precision_summary = ", ".join(
            f"{name} {precision}" for name, precision in precisions.items()
        )
        self.summary = f"{inference_backend.name} ({precision_summary}), because {reason}"
        """One line with the backend, the precisions and the reason for the selection."""
        log.info("Running on %s", self.summary)

    def encode_image(self, image: Image, grid: Grid) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the embedding, logit shift, logit scale and box of each cell of `grid`.

        Boxes are corners in normalized coordinates.
        """
        outputs = self._runners[grid.name].run(build_image_inputs(image, grid))
        return (
            outputs["embeddings"][0],
            outputs["shift"][0],
            outputs["scale"][0],
            outputs["boxes"][0],
        )

    def embed_phrases(self, phrases: Sequence[str]) -> Floats:
        """Return `[P, 512]` unit vectors, one for each phrase."""
        return self._text_embedder.embed_phrases(phrases)

    def run_grounder(self, inputs: Tensors) -> dict[str, NDArray[Any]]:
        """Run the grounder's head on a batch of one."""
        return self._runners[GROUNDER_GRAPH].run(inputs)

    def close(self) -> None:
        """Release the engines' memory."""
        self._resources.close()


def export_graphs(weights: Path, encoder: Path | None = None, cache: Path | None = None) -> Path:
    """Export without compiling, and return the cache directory to copy to an offline robot."""
    cache = (cache or get_default_cache_directory()).expanduser()
    if missing_graphs := [
        graph
        for graph in list_graphs(weights, encoder)
        if not is_entry_valid(graph.get_directory(cache))
    ]:
        build_in_subprocess(EngineBuilder(weights, encoder, cache), missing_graphs, None)
    return cache
