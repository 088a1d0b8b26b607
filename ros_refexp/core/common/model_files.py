"""Read and write the safetensors files that hold the trained models."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.common.paths import write_atomically


def write_tensors(path: Path, tensors: dict[str, NDArray[Any]], metadata: dict[str, str]) -> None:
    """Write a safetensors file atomically, so that an interrupt leaves the previous file."""
    contiguous_tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(contiguous_tensors, metadata))


@contextmanager
def read_tensors(
    path: Path, kind: str, remedy: str, prefixes: tuple[str, ...] = ("",)
) -> Iterator[tuple[dict[str, str], dict[str, NDArray[Any]]]]:
    """Yield the metadata of a `kind` checkpoint, and its tensors that start with `prefixes`.

    A read error, or a missing or malformed entry in the block, raises `ModelError` with `remedy`.
    """
    try:
        with safe_open(path, "numpy") as file:
            names = file.keys()
            tensors = {name: file.get_tensor(name) for name in names if name.startswith(prefixes)}
            yield file.metadata() or {}, tensors
    except OSError as error:
        raise ModelError(f"cannot read the {kind} checkpoint {path} ({error}): {remedy}") from error
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{path} is damaged or no {kind} checkpoint ({error}): {remedy}"
        ) from error


def write_model_file(
    path: Path, kind: str, metadata: dict[str, Any], tensors: dict[str, Floats]
) -> None:
    """Write a "speaker" or "namer" checkpoint in float16, atomically."""
    float16_tensors = {name: np.asarray(tensor, np.float16) for name, tensor in tensors.items()}
    write_tensors(path, float16_tensors, {f"{kind} 1": json.dumps(metadata)})


def read_model_file(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the metadata and the float32 tensors of a "speaker" or "namer" checkpoint."""
    remedy = f"reinstall to restore the shipped one, or run `refexp train --model {kind}`"
    with read_tensors(path, kind, remedy) as (header, tensors):
        metadata = json.loads(header[f"{kind} 1"])
        return metadata, {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
