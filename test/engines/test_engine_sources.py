"""Encoder sources: a download, a local directory, or graphs exported on another machine."""

import os
import shutil
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
from safetensors import safe_open

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import (
    DEFAULT_GROUNDER_PATH,
    ENCODER_PREFIX,
    HeadConfig,
    read_checkpoint,
    write_checkpoint,
)
from ros_refexp.core.perception.grid import COARSE_GRID
from ros_refexp.engines.common import pretrained
from ros_refexp.engines.common.cache import get_default_cache_directory
from ros_refexp.engines.common.graphs import list_graphs
from ros_refexp.engines.compilation import exporter
from ros_refexp.engines.compilation.build_process import build_in_subprocess
from ros_refexp.engines.compilation.builder import EngineBuilder
from ros_refexp.engines.compilation.verification import load_sample
from ros_refexp.engines.engine_set import EngineSet, export_graphs


@pytest.fixture
def invalid_encoder(tmp_path):
    """An encoder directory with all the required files, each containing only `{}`."""
    (directory := tmp_path / "encoder").mkdir()
    for name in pretrained.MODEL_FILENAMES:
        (directory / name).write_text("{}")
    return directory


@pytest.fixture
def block_imports(tmp_path, monkeypatch):
    """A function that makes packages unimportable in the build process."""
    (directory := tmp_path / "blocked").mkdir()

    def block_packages(*names):
        for name in names:
            (directory / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
        monkeypatch.syspath_prepend(directory)

    return block_packages


@pytest.fixture
def offline_cache(tmp_path, block_imports):
    """An empty cache directory. The build process can import neither torch nor the hub client."""
    assert export_graphs(DEFAULT_GROUNDER_PATH) == get_default_cache_directory()
    block_imports("torch", "transformers", "huggingface_hub")
    return tmp_path / "cache"


def test_engine_set_with_missing_encoder_directory_or_file_names_it(invalid_encoder):
    with pytest.raises(ModelError, match="missing does not exist"):
        EngineSet(None, invalid_encoder / "missing")
    (invalid_encoder / "vocab.json").unlink()
    with pytest.raises(ModelError, match=r"lacks vocab\.json.*hf download"):
        EngineSet(None, invalid_encoder)


def test_export_graph_with_corrupt_encoder_names_the_directory(invalid_encoder, tmp_path):
    with pytest.raises(ModelError, match=r"(?s)encoder is corrupt.*hf download"):
        EngineBuilder(None, invalid_encoder, tmp_path).export_graph(
            list_graphs(None, invalid_encoder)[0]
        )


def test_find_encoder_with_failed_download_reports_cause_and_remedy(monkeypatch):
    def fail_download(*_, **__):
        raise OSError("Name or service not known")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    with pytest.raises(ModelError, match=r"(?s)service not known.*on another machine"):
        pretrained.find_encoder(None)


def test_logged_progress_on_update_logs_downloaded_size(monkeypatch, caplog):
    monkeypatch.setattr(pretrained, "LOG_INTERVAL_S", 0.0)
    with caplog.at_level("INFO", "ros_refexp"):
        progress = pretrained._LoggedProgress(total=600_000_000, unit="B", name="huggingface_hub")
        progress.update(200_000_000)
    assert "Downloaded 200 of 600 MB" in caplog.text


def test_export_graph_with_corrupt_download_raises_model_error(
    invalid_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(exporter, "find_encoder", lambda _: invalid_encoder)
    with pytest.raises(ModelError, match=r"model\.safetensors is corrupt"):
        EngineBuilder(None, None, tmp_path).export_graph(list_graphs(None, None)[0])


def test_export_graph_with_mismatched_fine_tuned_tensor_raises_model_error(tmp_path):
    metadata, _ = read_checkpoint(DEFAULT_GROUNDER_PATH)
    weights = tmp_path / "tuned.safetensors"
    write_checkpoint(
        weights, metadata, {ENCODER_PREFIX + "box_head.dense2.bias": np.ones(9, np.float32)}
    )
    with pytest.raises(ModelError, match="does not match"):
        EngineBuilder(weights, None, tmp_path).export_graph(list_graphs(weights, None)[0])


def test_engine_set_without_torch_or_network_runs_exported_graphs(offline_cache, garage_image):
    for graph in list_graphs(DEFAULT_GROUNDER_PATH, None):
        shutil.copytree(
            graph.get_directory(get_default_cache_directory()),
            graph.get_directory(offline_cache),
            copy_function=os.symlink,
        )
    offline_engines, default_engines = (
        EngineSet(DEFAULT_GROUNDER_PATH, cache=offline_cache, backend="cpu"),
        EngineSet(DEFAULT_GROUNDER_PATH, backend="cpu"),
    )
    assert offline_engines.encoder_fingerprint == default_engines.encoder_fingerprint
    assert (
        np.median(
            np.abs(
                offline_engines.encode_image(garage_image, COARSE_GRID)[3]
                - default_engines.encode_image(garage_image, COARSE_GRID)[3]
            )
        )
        < 0.01
    )
    assert (
        offline_engines.embed_phrases(["a red mug"])[0]
        @ default_engines.embed_phrases(["a red mug"])[0]
        > 0.99
    )


def test_export_without_torch_applies_fine_tuned_tensors(tmp_path, block_imports):
    block_imports("torch", "transformers", "onnxscript")
    metadata, tensors = read_checkpoint(DEFAULT_GROUNDER_PATH, "")
    name, weights = "class_head.logit_shift.bias", tmp_path / "tuned.safetensors"
    with safe_open(pretrained.find_encoder(None) / pretrained.WEIGHTS_FILENAME, "numpy") as file:
        write_checkpoint(
            weights, metadata, tensors | {ENCODER_PREFIX + name: file.get_tensor(name) + 1}
        )
    coarse, _, _, head = list_graphs(weights, None)
    build_in_subprocess(EngineBuilder(weights, None, tmp_path), [coarse, head], None)

    def load_reference(graph, cache):
        return load_sample(EngineBuilder(DEFAULT_GROUNDER_PATH, None, cache).export_graph(graph))[1]

    pretrained_outputs = load_reference(
        list_graphs(DEFAULT_GROUNDER_PATH, None)[0], get_default_cache_directory()
    )
    tuned_outputs = load_reference(coarse, tmp_path)
    np.testing.assert_allclose(tuned_outputs["shift"], pretrained_outputs["shift"] + 1, atol=1e-3)


def test_export_of_custom_head_without_torch_names_the_train_extra(tmp_path, offline_cache):
    metadata, tensors = read_checkpoint(DEFAULT_GROUNDER_PATH, "")
    weights = tmp_path / "wide.safetensors"
    write_checkpoint(weights, replace(metadata, head=HeadConfig(candidates=64)), tensors)
    with pytest.raises(ModelError, match=r"needs torch.*`train` extra.*--export-only"):
        build_in_subprocess(
            EngineBuilder(weights, None, offline_cache), list_graphs(weights, None)[-1:], None
        )
