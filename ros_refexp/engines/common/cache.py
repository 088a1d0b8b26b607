"""Cache entries: directories that are created once, atomically, and verified by checksum."""

import hashlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from ros_refexp.core.common.errors import ModelError

MANIFEST_FILENAME = "checksums.json"
"""The file that maps each other file of an entry to its CRC-32."""

log = logging.getLogger("ros_refexp")


def get_default_cache_directory() -> Path:
    """Return this package's directory under `XDG_CACHE_HOME` or `~/.cache`."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ros_refexp"


def compute_cache_key(*parts: object) -> str:
    """Hash the `repr` of an entry's dependencies into 16 hexadecimal digits."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def compute_sha256(path: Path) -> str:
    """Return a file's SHA-256 digest, reading it in blocks."""
    digest = hashlib.sha256()
    for block in _read_blocks(path):
        digest.update(block)
    return digest.hexdigest()


def is_entry_valid(directory: Path) -> bool:
    """Return whether the entry exists and all its files match their checksums."""
    try:
        checksums = json.loads((directory / MANIFEST_FILENAME).read_bytes())
        return all(_compute_crc32(directory / name) == crc for name, crc in checksums.items())
    except (OSError, ValueError, AttributeError):
        return False


def get_or_create_entry(directory: Path, populate: Callable[[Path], None]) -> Path:
    """Return `directory`, after creating the entry if it is missing or corrupt.

    `populate` writes the files into an empty staging directory. Under concurrent calls, one process
    creates the entry and the others wait on a file lock.
    """
    if is_entry_valid(directory):
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory.with_suffix(".lock"))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another process that is building %s", directory.name)
            lock.acquire()
        try:
            if not is_entry_valid(directory):
                _rebuild_entry(directory, populate)
        finally:
            lock.release()
    except OSError as error:
        raise ModelError(
            f"Could not write to the cache {directory.parent}: {error}. "
            "Free 2 GB of disk, or set `cache` to a writable directory."
        ) from error
    return directory


def _rebuild_entry(directory: Path, populate: Callable[[Path], None]) -> None:
    if directory.exists():
        log.warning("%s is corrupt and will be built again", directory)
    staging_directory = directory.with_suffix(".draft")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        populate(staging_directory)
        checksums = {
            path.name: _compute_crc32(path) for path in sorted(staging_directory.iterdir())
        }
        (staging_directory / MANIFEST_FILENAME).write_text(json.dumps(checksums))
        shutil.rmtree(directory, ignore_errors=True)
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _compute_crc32(path: Path) -> int:
    crc = 0
    for block in _read_blocks(path):
        crc = zlib.crc32(block, crc)
    return crc


def _read_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(1 << 20), b"")
