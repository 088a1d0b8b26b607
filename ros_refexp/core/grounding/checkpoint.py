"""The grounder's checkpoint: one safetensors file with its configuration in the metadata."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.common.model_files import read_tensors, write_tensors
from ros_refexp.core.common.paths import MODELS_DIRECTORY

FORMAT_VERSION = 1
"""The format that this release writes, and the newest that it reads."""
DEFAULT_GROUNDER_PATH = MODELS_DIRECTORY / "grounder.safetensors"
"""The shipped checkpoint."""
HEAD_PREFIX = "head."
"""The key prefix of the head's tensors."""
ENCODER_PREFIX = "encoder."
"""The key prefix of the encoder's tensors, which are stored only if it was fine-tuned."""
COLOR_CLASSIFIER_KEY = "colour_namer"
"""The key of `ColorClassifier.weights`."""
CALIBRATION_KEY = "calibration"
"""The key of the `[GRID_COUNT, features, outcomes]` calibration weights."""


@dataclass(frozen=True)
class HeadConfig:
    """The architecture of the SSG head. The field names are checkpoint keys."""

    reader: Literal["transformer", "bilstm"] = "transformer"
    interactor: Literal["relational", "additive"] = "relational"
    localiser: Literal["refine", "regress"] = "refine"
    width: int = 128
    layers: int = 3
    candidates: int = 32


HEAD_CONFIGS = {
    "relational": HeadConfig(),
    "paper": HeadConfig(reader="bilstm", interactor="additive", localiser="regress", width=512),
}
"""The architectures that `refexp train --head` selects."""


@dataclass(frozen=True)
class GrounderMetadata:
    """The contents of a checkpoint other than tensors. The field names are checkpoint keys."""

    head: HeadConfig
    words: tuple[str, ...]
    attributes: tuple[str, ...]
    encoder: str
    """The name and revision of the pretrained encoder."""
    command: str
    """The command line that trained it."""


def write_checkpoint(
    path: Path, metadata: GrounderMetadata, tensors: dict[str, NDArray[Any]]
) -> None:
    """Write `tensors` with `metadata` and `FORMAT_VERSION`."""
    header = {"format": str(FORMAT_VERSION), "card": json.dumps(asdict(metadata))}
    write_tensors(path, tensors, header)


def read_checkpoint(path: Path, *prefixes: str) -> tuple[GrounderMetadata, dict[str, NDArray[Any]]]:
    """Return the metadata, and the tensors whose names start with any of `prefixes`."""
    remedy = "use a file that `refexp train` wrote, or reinstall to restore the shipped one"
    with read_tensors(path, "grounder", remedy, prefixes) as (header, tensors):
        if int(header["format"]) > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer release: upgrade ros_refexp")
        fields = json.loads(header["card"])
        fields |= {"head": HeadConfig(**fields["head"])}
        fields |= {name: tuple(fields[name]) for name in ("words", "attributes")}
        return GrounderMetadata(**fields), tensors
