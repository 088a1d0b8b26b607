"""Disk caches of the frozen encoder's image features and text embeddings."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.images import read_image
from ros_refexp.core.common.paths import write_atomically
from ros_refexp.core.perception.cell_decoder import CellDecoder, ImageEncoderOutput
from ros_refexp.core.perception.color_classifier import compute_color_histograms
from ros_refexp.core.perception.grid import Grid
from ros_refexp.core.perception.scene import Cells, compute_class_logits
from ros_refexp.engines.engine_set import EngineSet
from ros_refexp.training.progress import track_progress

_CACHED_CELL_FRACTION = 0.5
"""The fraction of a grid's cells that is cached. The rest match no vocabulary name."""
_PHRASE_BATCH_SIZE = 40
"""Phrases for each call of the text encoder."""


class EncodedImage(NamedTuple):
    """An image's encoder output, per-cell color histograms, and (width, height) in pixels."""

    encoder_output: ImageEncoderOutput
    histograms: Floats
    size: tuple[int, int]

    @classmethod
    def from_encoder_output(
        cls, image: Image, encoder_output: ImageEncoderOutput
    ) -> "EncodedImage":
        """Combine `encoder_output` with the color histograms and size of `image`."""
        return cls(
            encoder_output,
            compute_color_histograms(image, encoder_output.boxes),
            (image.shape[1], image.shape[0]),
        )

    def decode_cells(self, decoder: CellDecoder) -> Cells:
        """Return the cells with their class labels and color probabilities."""
        return decoder(*self)


def _save_arrays(path: Path, **arrays: NDArray[Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)  # type: ignore[arg-type]


class TextEmbeddingCache:
    """A disk-backed cache of text embeddings. The empty phrase maps to the zero vector."""

    def __init__(self, engines: EngineSet, directory: Path) -> None:
        self._engines, self._path = engines, directory / "phrases.npz"
        self._embeddings: dict[str, Floats] = {}
        if self._path.exists():
            with np.load(self._path) as archive:
                phrases = json.loads(archive["phrases"].tobytes())
                self._embeddings = dict(
                    zip(phrases, archive["vectors"].astype(np.float32), strict=True)
                )
        self._saved_count = len(self._embeddings)
        self._embeddings[""] = np.zeros_like(engines.embed_phrases(["thing"])[0])

    def __call__(self, phrases: Sequence[str]) -> Floats:
        """Return the `[len(phrases), 512]` embeddings of `phrases`."""
        self.embed_missing(phrases)
        return np.array([self._embeddings[phrase] for phrase in phrases])

    def embed_missing(self, phrases: Iterable[str]) -> None:
        """Embed the `phrases` that are not yet cached."""
        missing_phrases = sorted({phrase for phrase in phrases if phrase not in self._embeddings})
        if not missing_phrases:
            return
        batch_starts = range(0, len(missing_phrases), _PHRASE_BATCH_SIZE)
        for start in track_progress(batch_starts, "Embedding phrases"):
            batch = missing_phrases[start : start + _PHRASE_BATCH_SIZE]
            # Round to float16 as on disk, so that cached and uncached runs give the same weights.
            embeddings = self._engines.embed_phrases(batch).astype(np.float16).astype(np.float32)
            self._embeddings.update(zip(batch, embeddings, strict=True))

    def save(self) -> None:
        """Write the cache file if embeddings were added since it was last read or written."""
        if len(self._embeddings) > self._saved_count:
            phrases = np.frombuffer(json.dumps(list(self._embeddings)).encode(), np.uint8)
            embeddings = np.array(list(self._embeddings.values()), np.float16)
            _save_arrays(self._path, phrases=phrases, vectors=embeddings)
            self._saved_count = len(self._embeddings)


class ImageFeatureCache:
    """A disk cache of encoded images, keyed by grid and by the SHA-256 of the image file."""

    def __init__(self, engines: EngineSet, directory: Path, name_embeddings: Floats) -> None:
        self._engines, self._directory, self._name_embeddings = engines, directory, name_embeddings

    def get_or_encode(self, image_path: Path, grid: Grid) -> EncodedImage:
        """Return the image's top cells on `grid`, by descending objectness."""
        try:
            digest = hashlib.sha256(image_path.read_bytes()).hexdigest()[:24]
        except OSError as error:
            raise InputError(f"cannot read the image {image_path}: {error}") from error
        path = self._directory / f"{grid.name}-{len(grid)}" / f"{digest}.npz"
        if not path.exists():
            self._encode_and_save(read_image(image_path), grid, path)
        with np.load(path) as archive:
            encoder_output = ImageEncoderOutput(
                *(archive[name].astype(np.float32) for name in ImageEncoderOutput._fields)
            )
            width, height = archive["size"].tolist()
            return EncodedImage(
                encoder_output, archive["histograms"].astype(np.float32), (width, height)
            )

    def _encode_and_save(self, image: Image, grid: Grid, path: Path) -> None:
        encoder_output = ImageEncoderOutput(*self._engines.encode_image(image, grid))
        objectness = compute_class_logits(
            encoder_output.embeddings,
            encoder_output.shift,
            encoder_output.scale,
            self._name_embeddings,
        ).max(axis=1)
        top_indices = np.argsort(-objectness)[: int(_CACHED_CELL_FRACTION * len(grid))]
        encoded_image = EncodedImage.from_encoder_output(
            image, ImageEncoderOutput(*(array[top_indices] for array in encoder_output))
        )
        arrays = encoded_image.encoder_output._replace(
            embeddings=encoded_image.encoder_output.embeddings.astype(np.float16)
        )._asdict()
        _save_arrays(
            path,
            **arrays,
            histograms=encoded_image.histograms.astype(np.float16),
            size=np.array(encoded_image.size),
        )
