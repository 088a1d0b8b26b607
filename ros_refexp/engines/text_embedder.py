"""Embed phrases with the text engine, and cache the embeddings in memory and on disk."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from cachetools import LRUCache

from ros_refexp.core.common.arrays import Floats
from ros_refexp.engines.common.cache import compute_cache_key, get_or_create_entry
from ros_refexp.engines.common.graphs import TOKEN_VECTORS_FILENAME, TOKENIZER_FILENAME
from ros_refexp.engines.common.interfaces import EngineRunner
from ros_refexp.engines.common.token_packing import TokenPack, pack_phrases
from ros_refexp.engines.common.tokenizer import load_tokenizer

MAX_CACHED_PHRASES = 8192
"""The capacity of the in-memory LRU cache. An embedding takes 2 kB."""
MIN_DISK_CACHE_PHRASES = 200
"""A list of at least this many new phrases is a vocabulary, and is cached on disk."""


class TextEmbedder:
    """The tokenizer, token embedding table and text engine of `engine_directory`. Thread-safe."""

    def __init__(self, runner: EngineRunner, engine_directory: Path) -> None:
        self._runner, self._engine_directory = runner, engine_directory
        self._tokenize = load_tokenizer(engine_directory / TOKENIZER_FILENAME)
        self._token_vectors = np.load(engine_directory / TOKEN_VECTORS_FILENAME, mmap_mode="r")
        self._memory_cache: LRUCache[str, Floats] = LRUCache(MAX_CACHED_PHRASES)
        self._lock = threading.Lock()

    def embed_phrases(self, phrases: Sequence[str]) -> Floats:
        """Return a unit vector for each phrase. Tokens past the fourteenth are ignored."""
        with self._lock:
            # `phrases` may outnumber the cache's capacity, so the vectors are collected here.
            vectors = {
                phrase: self._memory_cache[phrase]
                for phrase in phrases
                if phrase in self._memory_cache
            }
            if missing := [phrase for phrase in dict.fromkeys(phrases) if phrase not in vectors]:
                is_vocabulary = len(missing) >= MIN_DISK_CACHE_PHRASES
                get_embeddings = (
                    self._load_or_compute_embeddings if is_vocabulary else self._compute_embeddings
                )
                vectors.update(zip(missing, map(np.copy, get_embeddings(missing)), strict=True))
            embeddings = np.empty((len(phrases), self._token_vectors.shape[1]), np.float32)
            for row, phrase in enumerate(phrases):
                embeddings[row] = self._memory_cache[phrase] = vectors[phrase]
            return embeddings

    def _load_or_compute_embeddings(self, phrases: list[str]) -> Floats:
        entry = (
            self._engine_directory.parents[1]
            / "phrases"
            / compute_cache_key(self._engine_directory.name, phrases)
        )
        get_or_create_entry(
            entry,
            lambda directory: np.save(directory / "vectors.npy", self._compute_embeddings(phrases)),
        )
        return np.asarray(np.load(entry / "vectors.npy"))

    def _compute_embeddings(self, phrases: list[str]) -> Floats:
        packs = pack_phrases(list(map(self._tokenize, phrases)))
        return np.concatenate([self._embed_pack(pack) for pack in packs])

    def _embed_pack(self, pack: TokenPack) -> Floats:
        outputs = self._runner.run(pack.build_inputs(self._token_vectors))
        return outputs["embeddings"][0, pack.end_indices]
