"""Atomic cache entries, cache keys, and the verification of engines before use."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import (
    DEFAULT_GROUNDER_PATH,
    ENCODER_PREFIX,
    read_checkpoint,
    write_checkpoint,
)
from ros_refexp.engines.common.cache import MANIFEST_FILENAME, get_or_create_entry, is_entry_valid
from ros_refexp.engines.common.graphs import GraphSpec, list_graphs
from ros_refexp.engines.compilation.builder import (
    PRECISION_FILENAME,
    EngineBuilder,
    get_engine_directory,
)
from ros_refexp.engines.compilation.verification import compute_relative_error, save_sample

GRAPH = GraphSpec("coarse", "image", "key")
SAMPLE_INPUT = np.arange(1, 41, dtype=np.float32).reshape(1, 10, 4)


def write_engine(directory):
    (directory / "engine").write_bytes(b"0123456789")


def fail_on_rebuild(_):
    raise AssertionError("a valid entry was rebuilt")


def test_get_or_create_entry_with_valid_entry_does_not_rebuild(tmp_path):
    entry = get_or_create_entry(tmp_path / "entry", write_engine)
    assert (get_or_create_entry(entry, fail_on_rebuild) / "engine").read_bytes() == b"0123456789"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("engine", b"01234"),
        ("engine", b"0123456788"),
        ("engine", None),
        (MANIFEST_FILENAME, b'{"engine'),
        (MANIFEST_FILENAME, b"[]"),
        (MANIFEST_FILENAME, None),
    ],
)
def test_get_or_create_entry_with_corrupt_entry_rebuilds(tmp_path, caplog, name, content):
    entry = get_or_create_entry(tmp_path / "entry", write_engine)
    (entry / name).unlink() if content is None else (entry / name).write_bytes(content)
    assert not is_entry_valid(entry)
    assert (get_or_create_entry(entry, write_engine) / "engine").read_bytes() == b"0123456789"
    assert "corrupt" in caplog.text


def test_get_or_create_entry_on_full_disk_raises_and_leaves_no_entry(tmp_path):
    def raise_disk_full(directory):
        write_engine(directory)
        raise OSError(28, "No space left on device")

    with pytest.raises(ModelError, match="No space left"):
        get_or_create_entry(tmp_path / "entry", raise_disk_full)
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_get_or_create_entry_after_killed_build_discards_staging_directory(tmp_path):
    (tmp_path / "entry.draft").mkdir()
    (tmp_path / "entry.draft" / "partial").write_bytes(b"0")
    assert {
        path.name for path in get_or_create_entry(tmp_path / "entry", write_engine).iterdir()
    } == {"engine", MANIFEST_FILENAME}


def test_get_or_create_entry_with_concurrent_callers_builds_once_atomically(tmp_path):
    entry, staging_directories, barrier = tmp_path / "entry", [], threading.Barrier(4)

    def write_engine_slowly(directory):
        staging_directories.append(directory)
        (directory / "engine").write_bytes(b"01234")
        threading.Event().wait(0.2)
        write_engine(directory)

    def read_engine(_):
        barrier.wait()
        return (get_or_create_entry(entry, write_engine_slowly) / "engine").read_bytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_engine, range(4))) == {b"0123456789"}
    assert len(staging_directories) == 1


@dataclass
class FakeBackend:
    """A backend whose reference doubles its input, and whose engines compute `kernels`."""

    kernels: dict
    fingerprint: str = "backend 1 on device A"
    name: str = "FakeBackend"
    compiled_precisions: list = field(default_factory=list)

    def get_precisions(self, graph):
        return tuple(self.kernels)

    def compile_engine(self, graph, graph_directory, precision, directory):
        self.compiled_precisions.append(precision)
        write_engine(directory)

    def load_engine(self, graph, precision, directory):
        self.run = lambda inputs: {"y": self.kernels[precision](inputs["x"])}
        return self

    def close(self):
        del self.run


def double_input(x):
    return 2 * x


@pytest.fixture
def builder(tmp_path):
    get_or_create_entry(
        GRAPH.get_directory(tmp_path),
        lambda directory: save_sample(directory, {"x": SAMPLE_INPUT}, {"y": 2 * SAMPLE_INPUT}),
    )
    return EngineBuilder(None, None, tmp_path)


def test_compile_graph_with_different_fingerprint_recompiles(builder):
    backend = FakeBackend({"fp32": double_input})
    first_directory = builder.compile_graph(GRAPH, backend)
    assert builder.compile_graph(GRAPH, backend) == first_directory
    assert backend.compiled_precisions == ["fp32"]
    assert (
        builder.compile_graph(GRAPH, replace(backend, fingerprint="backend 2 on device A"))
        != first_directory
    )
    assert backend.compiled_precisions == ["fp32", "fp32"]


FAULTY_KERNELS = {
    "constant": lambda x: np.broadcast_to(2 * SAMPLE_INPUT.mean(1), x.shape),
    "nan": lambda x: np.where(x == 7, np.nan, 2 * x),
    "saturated": lambda x: (2 * x).clip(max=50),
    "scaled": lambda x: 2.2 * x,
}


@pytest.mark.parametrize("fault", FAULTY_KERNELS)
def test_compile_graph_with_inaccurate_precision_warns_and_uses_the_next(builder, caplog, fault):
    directory = builder.compile_graph(
        GRAPH, FakeBackend({"fp16": FAULTY_KERNELS[fault], "fp32": double_input})
    )
    assert (directory / PRECISION_FILENAME).read_text() == "fp32"
    assert "fp16 coarse image encoder failed verification" in caplog.text


def test_compile_graph_with_no_accurate_precision_raises_model_error(builder):
    backend = FakeBackend({"int8": FAULTY_KERNELS["constant"], "fp32": FAULTY_KERNELS["scaled"]})
    with pytest.raises(ModelError, match="FakeBackend gives wrong results"):
        builder.compile_graph(GRAPH, backend)
    assert not get_engine_directory(builder.cache, GRAPH, backend).exists()


def test_compute_relative_error_with_several_outputs_returns_the_maximum():
    reference = {"a": SAMPLE_INPUT, "b": SAMPLE_INPUT}
    assert compute_relative_error(reference, reference) == 0
    assert compute_relative_error(
        {"a": SAMPLE_INPUT, "b": FAULTY_KERNELS["constant"](SAMPLE_INPUT) / 2}, reference
    ) == pytest.approx(1)


@pytest.mark.parametrize(
    ("tensor_name", "expected_stale"),
    [
        ("calibration", {"grounder"}),
        (ENCODER_PREFIX + "box_head.dense2.bias", {"grounder", "coarse", "fine"}),
        (ENCODER_PREFIX + "owlvit.text_projection.weight", {"grounder", "text"}),
    ],
)
def test_list_graphs_with_changed_tensor_invalidates_only_dependent_graphs(
    tmp_path, tensor_name, expected_stale
):
    metadata, tensors = read_checkpoint(DEFAULT_GROUNDER_PATH, "")
    write_checkpoint(tmp_path / "new", metadata, tensors | {tensor_name: np.ones(4, np.float32)})
    graphs = set(list_graphs(tmp_path / "new", None)) - set(
        list_graphs(DEFAULT_GROUNDER_PATH, None)
    )
    assert {graph.name for graph in graphs} == expected_stale
