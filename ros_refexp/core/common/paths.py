"""The directory of the shipped weights, and atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
"""The `ros_refexp` package."""
MODELS_DIRECTORY = (
    _PACKAGE_DIRECTORY / "models"
    if (_PACKAGE_DIRECTORY / "models").is_dir()
    else _PACKAGE_DIRECTORY.parent / "models"
)
"""The shipped weights: inside the package when installed, and next to it in a checkout."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, with the same suffix, that replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
