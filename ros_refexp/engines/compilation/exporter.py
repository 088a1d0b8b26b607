"""Write a graph's cache entry: the ONNX file, and an FP32 sample for engine verification."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto

from ros_refexp.core.common.arrays import Tensors
from ros_refexp.core.common.errors import ModelError, RefexpError
from ros_refexp.core.grounding.checkpoint import (
    ENCODER_PREFIX,
    HEAD_PREFIX,
    HeadConfig,
    read_checkpoint,
)
from ros_refexp.engines.common.cache import compute_sha256
from ros_refexp.engines.common.graphs import (
    ONNX_FILENAME,
    TOKEN_VECTORS_FILENAME,
    TOKENIZER_FILENAME,
    GraphSpec,
)
from ros_refexp.engines.common.interfaces import build_image_inputs
from ros_refexp.engines.common.pretrained import (
    DOWNLOAD_COMMAND,
    WEIGHTS_FILENAME,
    WEIGHTS_SHA256,
    find_encoder,
)
from ros_refexp.engines.common.token_packing import pack_phrases
from ros_refexp.engines.common.tokenizer import load_tokenizer, write_tokenizer
from ros_refexp.engines.compilation.head_template import fill_template, load_shipped_template
from ros_refexp.engines.compilation.owlvit_graphs import (
    OwlVit,
    build_image_graph,
    build_text_graph,
    read_owlvit,
)
from ros_refexp.engines.compilation.reference import compute_reference
from ros_refexp.engines.compilation.verification import (
    SAMPLE_PHRASES,
    create_head_sample,
    create_sample_image,
    save_sample,
)


class GraphExporter:
    """Exports the graphs of one checkpoint."""

    def __init__(self, weights: Path | None, encoder: Path | None) -> None:
        self._weights, self._encoder = weights, encoder

    def write_graph(self, graph: GraphSpec, output_directory: Path) -> None:
        """Export `graph` to `output_directory`."""
        if graph.kind == "grounder":
            self._write_head(output_directory)
            return
        with _report_invalid_encoder(self._encoder_directory):
            if graph.kind == "text":
                self._write_text_encoder(output_directory)
            else:
                model = build_image_graph(self._read_encoder(), graph.grid)
                _write_graph(
                    model, build_image_inputs(create_sample_image(), graph.grid), output_directory
                )

    def _write_text_encoder(self, output_directory: Path) -> None:
        owlvit = self._read_encoder()
        token_vectors = owlvit.token_vectors.astype(np.float16)
        np.save(output_directory / TOKEN_VECTORS_FILENAME, token_vectors)
        write_tokenizer(self._encoder_directory, output_directory / TOKENIZER_FILENAME)
        tokenize = load_tokenizer(output_directory / TOKENIZER_FILENAME)
        inputs = pack_phrases(list(map(tokenize, SAMPLE_PHRASES)))[0].build_inputs(token_vectors)
        _write_graph(build_text_graph(owlvit), inputs, output_directory)

    def _write_head(self, output_directory: Path) -> None:
        assert self._weights is not None
        metadata, tensors = read_checkpoint(self._weights, HEAD_PREFIX)
        model = load_shipped_template(metadata.head) or self._export_template(metadata.head)
        try:
            fill_template(
                model, metadata, {k.removeprefix(HEAD_PREFIX): v for k, v in tensors.items()}
            )
        except ValueError as error:
            raise ModelError(
                f"The tensors in {self._weights} do not match its head: {error}. Retrain it."
            ) from error
        _write_graph(model, create_head_sample(metadata), output_directory)

    def _export_template(self, config: HeadConfig) -> ModelProto:
        try:
            from ros_refexp.engines.compilation.head_export import export_template
        except ModuleNotFoundError as error:
            raise ModelError(
                f"The head in {self._weights} differs from the shipped graph in shape or source "
                f"code, so its export needs {error.name}. Install the `train` extra (`pip install "
                '".[train]"` in the checkout), or run `refexp build --export-only --cache '
                "DIRECTORY` on a machine that has it and set `cache` to a copy of that directory."
            ) from error
        return export_template(config)

    @cached_property
    def _encoder_directory(self) -> Path:
        directory = find_encoder(self._encoder)
        if self._encoder is None and compute_sha256(directory / WEIGHTS_FILENAME) != WEIGHTS_SHA256:
            raise ModelError(
                f"The download {(directory / WEIGHTS_FILENAME).resolve()} is corrupt. "
                "Delete that file, and it will be downloaded again."
            )
        return directory

    def _read_encoder(self) -> OwlVit:
        """Return the pretrained encoder, overridden by the checkpoint's fine-tuned tensors."""
        owlvit = read_owlvit(self._encoder_directory)
        if self._weights is None:
            return owlvit
        weights = dict(owlvit.weights)
        for key, tensor in read_checkpoint(self._weights, ENCODER_PREFIX)[1].items():
            name = key.removeprefix(ENCODER_PREFIX)
            expected_shape = weights[name].shape if name in weights else None
            if tensor.shape != expected_shape:
                raise ModelError(
                    f"The encoder in {self._weights} does not match the one in "
                    f"{self._encoder_directory}: {name} has shape {tensor.shape}, expected "
                    f"{expected_shape}. Use the encoder that the checkpoint was trained from."
                )
            weights[name] = tensor.astype(np.float32)
        return replace(owlvit, weights=weights)


def _write_graph(model: ModelProto, inputs: Tensors, output_directory: Path) -> None:
    onnx.save(model, output_directory / ONNX_FILENAME)
    save_sample(output_directory, inputs, compute_reference(model, inputs))


@contextmanager
def _report_invalid_encoder(directory: Path) -> Iterator[None]:
    try:
        yield
    except (RefexpError, OSError, MemoryError):
        raise
    except Exception as error:  # safetensors and tokenizers raise plain Exception.
        raise ModelError(
            f"The encoder in {directory} is corrupt or is not an OWL-ViT: {error!r}\n"
            f"Download it again with `{DOWNLOAD_COMMAND}`."
        ) from error
