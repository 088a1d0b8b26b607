"""Verify an engine's output against the FP32 reference before the engine is used."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.command import Role
from ros_refexp.core.common.arrays import Floats, Image, Ints, Tensors, apply_softmax
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.grounding.checkpoint import GrounderMetadata
from ros_refexp.core.grounding.query import MAX_WORDS, UNKNOWN_ID, Slot
from ros_refexp.engines.common.graphs import SAMPLE_FILENAME
from ros_refexp.engines.common.interfaces import EngineRunner

SAMPLE_PHRASES = ("blue cup", "blue bottle", "laptop", "the small wooden box")
"""The text encoder's verification input."""
MAX_RELATIVE_ERROR = {"int8": 0.6, "bf16": 0.3, "fp16": 0.15, "fp32": 0.02}
"""The limit for each precision. On the sample, a correct int8 image encoder's error is 0.4."""


def create_sample_image() -> Image:
    """Draw a seeded 640x480 image of shaded circles and squares on a noisy background."""
    rng = np.random.RandomState(0)
    image = cv2.resize(rng.uniform(90, 200, (3, 4, 3)), (640, 480))
    rows, columns = np.mgrid[:480, :640]
    for index in range(12):
        y, x = np.array([80 + 160 * (index // 4), 80 + 160 * (index % 4)]) + rng.randint(-25, 25, 2)
        radius, color = rng.uniform(25, 60), rng.uniform(20, 255, 3)
        distance = np.linalg.norm([rows - y, columns - x], np.inf if index % 3 else 2, axis=0)
        shading = 1 - np.hypot(rows - y + radius / 2, columns - x + radius / 2) / (3 * radius)
        image = np.where((distance < radius)[..., None], shading[..., None] * color, image)
    return np.asarray((image + rng.normal(0, 4, image.shape)).clip(0, 255), np.uint8)


def create_head_sample(metadata: GrounderMetadata) -> Tensors:
    """Return seeded inputs for the grounder head: six words, and every candidate valid."""
    rng, candidate_count = np.random.RandomState(0), metadata.head.candidates

    def draw_uniform(*shape: int) -> Floats:
        return rng.rand(1, *shape).astype(np.float32)

    def draw_unit_vectors(row_count: int) -> Floats:
        vectors = draw_uniform(row_count, 512) - 0.45
        return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))

    def draw_word_indices(low: int, high: int) -> Ints:
        indices = rng.randint(low, high, (1, MAX_WORDS)) * (np.arange(MAX_WORDS) < 6)
        return np.asarray(indices, np.int32)

    corners = 0.7 * draw_uniform(candidate_count, 2)
    sizes = 0.05 + 0.25 * draw_uniform(candidate_count, 2)
    return {
        "words": draw_word_indices(UNKNOWN_ID, UNKNOWN_ID + 1 + len(metadata.words)),
        "roles": draw_word_indices(0, len(Role)),
        "phrases": draw_unit_vectors(len(Slot)),
        "embeddings": draw_unit_vectors(candidate_count),
        "shift": -0.3 * draw_uniform(candidate_count),
        "scale": 15 + 5 * draw_uniform(candidate_count),
        "boxes": np.concatenate([corners, corners + sizes], axis=-1),
        "objectness": -5 * draw_uniform(candidate_count),
        "colours": apply_softmax(4 * draw_uniform(candidate_count, len(COLORS))),
        "distances": 0.5 + draw_uniform(candidate_count),
        "valid": np.ones((1, candidate_count), np.float32),
        "aspect": 1 + draw_uniform(1),
    }


def save_sample(graph_directory: Path, inputs: Tensors, outputs: Tensors) -> None:
    """Save sample inputs and their reference outputs in `graph_directory`."""
    arrays: dict[str, Any] = {f"in/{name}": array for name, array in inputs.items()}
    arrays |= {f"out/{name}": array for name, array in outputs.items()}
    np.savez(graph_directory / SAMPLE_FILENAME, **arrays)


def load_sample(graph_directory: Path) -> tuple[Tensors, Tensors]:
    """Return the inputs and reference outputs that `save_sample` saved."""
    with np.load(graph_directory / SAMPLE_FILENAME) as arrays:
        inputs, outputs = (
            {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
            for prefix in ("in/", "out/")
        )
    return inputs, outputs


def compute_relative_error(outputs: Tensors, reference: Tensors) -> float:
    """Return the largest error of any output, relative to the spread of its reference values.

    A constant output, the usual failure of FP16 and int8, scores at least 1.
    """
    return max(
        _compute_output_error(outputs[name][0], expected[0]) for name, expected in reference.items()
    )


def verify_engine(precision: str, runner: EngineRunner, graph_directory: Path) -> str | None:
    """Return a description of the failure, or None if the error is within the limit."""
    inputs, reference = load_sample(graph_directory)
    runner.run({name: np.zeros_like(array) for name, array in inputs.items()})
    error, max_error = (
        compute_relative_error(runner.run(inputs), reference),
        MAX_RELATIVE_ERROR[precision],
    )
    if error <= max_error:
        return None
    return f"the relative error of its output is {error:.0%}, above the limit of {max_error:.0%}"


def _compute_output_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    if not np.isfinite(actual).all():
        return np.inf
    # The lower bound is for outputs that are constant by design, such as the paper's single box.
    spread = max(
        np.linalg.norm(expected - expected.mean(axis=0)), 0.1 * np.linalg.norm(expected), 1e-6
    )
    return float(np.linalg.norm(actual - expected) / spread)
