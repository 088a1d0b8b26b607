"""Locate the pretrained OWL-ViT: in the `encoder` directory, or on the Hugging Face hub."""

import logging
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ros_refexp.core.common.errors import ModelError

MODEL_ID = "google/owlvit-base-patch32"
"""The hub repository of the pretrained encoder."""
MODEL_REVISION = "cbc355fb364588351c5d51c7f74465e8e7ec6f72"
"""The pinned commit of `MODEL_ID`."""
WEIGHTS_FILENAME = "model.safetensors"
"""The weights file in an encoder directory."""
WEIGHTS_SHA256 = "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b"
"""The digest of the weights file at `MODEL_REVISION`."""
MODEL_FILENAMES = (
    "config.json",
    "merges.txt",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "vocab.json",
    WEIGHTS_FILENAME,
)
"""The files that an encoder directory must contain."""
DOWNLOAD_COMMAND = f"hf download {MODEL_ID} --revision {MODEL_REVISION} --local-dir DIRECTORY"
"""The shell command for a manual download, for error messages."""
LOG_INTERVAL_S = 5.0
"""The minimum time between two lines of download progress."""

log = logging.getLogger("ros_refexp")


class _LoggedProgress(tqdm):  # type: ignore[misc]
    """Logs a download's progress every few seconds: the build process has no terminal."""

    def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
        super().__init__(
            total=total, initial=initial, mininterval=LOG_INTERVAL_S, delay=LOG_INTERVAL_S
        )

    def display(self, *_: Any, **__: Any) -> None:
        log.info("Downloaded %.0f of %.0f MB", self.n / 1e6, (self.total or 0) / 1e6)


def find_encoder(directory: Path | None) -> Path:
    """Validate and return `directory`. If it is None, download the pinned revision once."""
    if directory is None:
        return _download_encoder()
    directory = directory.expanduser()
    if not directory.is_dir():
        raise ModelError(
            f"The encoder directory {directory} does not exist. Leave `encoder` unset to "
            f"download the model, or download it with `{DOWNLOAD_COMMAND}`."
        )
    if missing := [name for name in MODEL_FILENAMES if not (directory / name).is_file()]:
        raise ModelError(
            f"The encoder directory {directory} lacks {', '.join(missing)}. "
            f"Download the model again with `{DOWNLOAD_COMMAND}`."
        )
    return directory


def _download_encoder() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def download_file(name: str) -> str:
        cached_path = try_to_load_from_cache(MODEL_ID, name, revision=MODEL_REVISION)
        if isinstance(cached_path, str):
            return cached_path
        if name == WEIGHTS_FILENAME:
            log.info("Downloading %s (613 MB, once)", MODEL_ID)
        return str(
            hf_hub_download(MODEL_ID, name, revision=MODEL_REVISION, tqdm_class=_LoggedProgress)
        )

    try:
        paths = [download_file(name) for name in MODEL_FILENAMES]
    except Exception as error:  # The hub's errors and those of its HTTP client share no base class.
        raise ModelError(
            f"Could not download {MODEL_ID}: {error}\nCheck the network and the free disk space, "
            f"or run `{DOWNLOAD_COMMAND}` on another machine and set `encoder` to a copy of "
            "that directory."
        ) from error
    return Path(paths[0]).parent
