"""Writing and reading the grounder's checkpoint."""

import numpy as np
import pytest
from safetensors.numpy import save_file

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import (
    DEFAULT_GROUNDER_PATH,
    FORMAT_VERSION,
    HEAD_CONFIGS,
    GrounderMetadata,
    read_checkpoint,
    write_checkpoint,
)


def test_read_checkpoint_after_write_returns_metadata_and_prefixed_tensors(tmp_path):
    metadata = GrounderMetadata(
        HEAD_CONFIGS["paper"], ("left",), ("red",), "encoder@revision", "refexp train cases.jsonl"
    )
    write_checkpoint(tmp_path / "weights", metadata, {"head.a": np.eye(2), "other": np.ones(1)})
    loaded_metadata, tensors = read_checkpoint(tmp_path / "weights", "head.")
    assert loaded_metadata == metadata
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "head.a": [[1, 0], [0, 1]]
    }


@pytest.mark.parametrize(
    ("write_file", "cause"),
    [
        (lambda path: None, "cannot read"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(DEFAULT_GROUNDER_PATH.read_bytes()[:-9]), "damaged"),
        (lambda path: save_file({"a": np.ones(1)}, path), "no grounder checkpoint"),
        (lambda path: save_file({}, path, {"format": str(FORMAT_VERSION + 1)}), "newer release"),
    ],
)
def test_read_checkpoint_with_invalid_file_names_path_and_cause(tmp_path, write_file, cause):
    write_file(tmp_path / "weights")
    with pytest.raises(ModelError, match=cause) as error:
        read_checkpoint(tmp_path / "weights")
    assert str(tmp_path / "weights") in str(error.value)
