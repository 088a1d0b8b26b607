"""Export graphs, and compile and verify their engines, into the cache."""

import logging
import shutil
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ros_refexp.core.common.errors import ModelError
from ros_refexp.engines.common.cache import compute_cache_key, get_or_create_entry
from ros_refexp.engines.common.graphs import TOKEN_VECTORS_FILENAME, TOKENIZER_FILENAME, GraphSpec
from ros_refexp.engines.common.interfaces import InferenceBackend
from ros_refexp.engines.compilation.verification import verify_engine

if TYPE_CHECKING:
    from ros_refexp.engines.compilation.exporter import GraphExporter

PRECISION_FILENAME = "precision.txt"
"""The file in an engine's cache entry that records the precision that passed verification."""

log = logging.getLogger("ros_refexp")


def get_engine_directory(
    cache_directory: Path, graph: GraphSpec, backend: InferenceBackend
) -> Path:
    """Return the cache entry of the engine of `graph` for this backend and device."""
    return (
        cache_directory
        / "engines"
        / f"{graph.name}-{compute_cache_key(graph.key, backend.fingerprint)}"
    )


@dataclass
class EngineBuilder:
    """Creates the graphs and engines that are missing from `cache`."""

    weights: Path | None
    encoder: Path | None
    cache: Path

    def export_graph(self, graph: GraphSpec) -> Path:
        """Return the cache entry of `graph`, exporting it if necessary."""

        def write_graph(graph_directory: Path) -> None:
            log.info("Exporting the %s to ONNX", graph.label)
            self._exporter.write_graph(graph, graph_directory)

        return get_or_create_entry(graph.get_directory(self.cache), write_graph)

    def compile_graph(self, graph: GraphSpec, backend: InferenceBackend) -> Path:
        """Return the cache entry of a verified engine, compiling it if necessary."""
        return get_or_create_entry(
            get_engine_directory(self.cache, graph, backend),
            partial(self._write_engine, graph, backend),
        )

    def _write_engine(
        self, graph: GraphSpec, backend: InferenceBackend, engine_directory: Path
    ) -> None:
        graph_directory = self.export_graph(graph)
        for precision in backend.get_precisions(graph):
            log.info("Compiling the %s in %s for %s", graph.label, precision, backend.name)
            backend.compile_engine(graph, graph_directory, precision, engine_directory)
            with closing(backend.load_engine(graph, precision, engine_directory)) as runner:
                failure = verify_engine(precision, runner, graph_directory)
            if failure is None:
                break
            log.warning("The %s %s failed verification: %s", precision, graph.label, failure)
        else:
            raise ModelError(
                f"{backend.name} gives wrong results for the {graph.label}: {failure}. "
                "Try another version of it or another `backend`, and please report this."
            )
        (engine_directory / PRECISION_FILENAME).write_text(precision)
        if graph.kind == "text":
            for name in (TOKENIZER_FILENAME, TOKEN_VECTORS_FILENAME):
                shutil.copyfile(graph_directory / name, engine_directory / name)

    @cached_property
    def _exporter(self) -> "GraphExporter":
        from ros_refexp.engines.compilation.exporter import GraphExporter

        return GraphExporter(self.weights, self.encoder)
