"""The grounder head: its losses against known values, its invariances and its ONNX graph."""

from dataclasses import replace
from math import log

import pytest
import torch

from ros_refexp.core.common.errors import ModelError
from ros_refexp.core.grounding.checkpoint import (
    DEFAULT_GROUNDER_PATH,
    HEAD_CONFIGS,
    HEAD_PREFIX,
    GrounderMetadata,
    HeadConfig,
    write_checkpoint,
)
from ros_refexp.engines.backends.openvino_backend import OpenVinoBackend
from ros_refexp.engines.common.graphs import list_graphs
from ros_refexp.engines.compilation import head_template
from ros_refexp.engines.compilation.builder import EngineBuilder
from ros_refexp.engines.compilation.verification import (
    compute_relative_error,
    create_head_sample,
    load_sample,
)
from ros_refexp.nets.grounder.losses import (
    GroundTruth,
    compute_attribute_loss,
    compute_guided_attention_loss,
    compute_localization_loss,
)
from ros_refexp.nets.grounder.model import Grounder, load_grounder

METADATA = GrounderMetadata(HeadConfig(), ("left", "red", "cup"), ("red",), "", "")


@pytest.fixture(params=HEAD_CONFIGS)
def head(request):
    torch.manual_seed(0)
    head = Grounder(replace(METADATA, head=replace(HEAD_CONFIGS[request.param], width=32)))
    return head.requires_grad_(False).eval()


def create_inputs(head):
    sample = create_head_sample(replace(METADATA, head=head.config))
    return {name: torch.from_numpy(array) for name, array in sample.items()}


def write_random_checkpoint(path, config, tensor_overrides=()):
    torch.manual_seed(0)
    metadata = replace(METADATA, head=config)
    head = Grounder(metadata).requires_grad_(False)
    for tensor in (*head.parameters(), head.word_vectors):
        tensor.add_(0.05 * torch.randn_like(tensor))
    tensors = {HEAD_PREFIX + name: tensor.numpy() for name, tensor in head.state_dict().items()}
    write_checkpoint(path, metadata, tensors | dict(tensor_overrides))
    return path


def assert_graph_matches_torch(weights, cache):
    graph, builder = list_graphs(weights, None)[-1], EngineBuilder(weights, None, cache)
    inputs, reference = load_sample(builder.export_graph(graph))
    with torch.no_grad():
        expected = load_grounder(weights)(**{k: torch.from_numpy(v) for k, v in inputs.items()})
    assert (
        compute_relative_error(reference, {k: v.numpy() for k, v in expected._asdict().items()})
        < 1e-3
    )
    # Raises unless the engine matches the reference.
    builder.compile_graph(graph, OpenVinoBackend(1))


def test_load_shipped_template_with_current_source_returns_template():
    assert head_template.load_shipped_template(HeadConfig()), (
        "The head's source changed: run `python -m ros_refexp.engines.compilation.head_export`."
    )


def test_load_shipped_template_after_source_edit_returns_none(monkeypatch):
    monkeypatch.setattr(head_template, "hash_head_source", lambda: "edited")
    assert head_template.load_shipped_template(HeadConfig()) is None


def test_shipped_checkpoint_graph_matches_torch(tmp_path):
    assert_graph_matches_torch(DEFAULT_GROUNDER_PATH, tmp_path)


@pytest.mark.parametrize(
    "config",
    [HeadConfig(), HeadConfig(width=32), replace(HEAD_CONFIGS["paper"], width=32)],
    ids=["default", "narrow", "paper"],
)
def test_graph_with_other_vocabulary_or_config_matches_torch(tmp_path, config):
    assert_graph_matches_torch(write_random_checkpoint(tmp_path / "weights", config), tmp_path)


@pytest.mark.parametrize("name", ["word_table.weight", "unknown.weight"])
def test_export_graph_with_mismatched_tensor_names_it(tmp_path, name):
    overrides = {HEAD_PREFIX + name: torch.ones(2, 128).numpy()}
    weights = write_random_checkpoint(tmp_path / "weights", HeadConfig(), overrides)
    with pytest.raises(ModelError, match=rf"{name} has shape \(2, 128\)"):
        EngineBuilder(weights, None, tmp_path).export_graph(list_graphs(weights, None)[-1])


def test_grounder_with_padding_returns_same_outputs(head):
    inputs = create_inputs(head)
    inputs["valid"][:, 20:] = 0
    truncated_inputs = {
        name: tensor[:, :20] if tensor.shape[1] == head.config.candidates else tensor
        for name, tensor in inputs.items()
    }
    truncated_inputs |= {name: inputs[name][:, :6] for name in ("words", "roles")}
    for name in ("boxes", "distances", "embeddings", "objectness"):
        inputs[name][:, 20:] = 0
    padded, unpadded = head(**inputs), head(**truncated_inputs)
    torch.testing.assert_close(padded.attention[:, :20], unpadded.attention, atol=1e-2, rtol=0)
    torch.testing.assert_close(padded.outcome, unpadded.outcome, atol=1e-2, rtol=0)


def test_grounder_with_reversed_candidates_returns_reversed_attention(head):
    inputs = create_inputs(head)
    candidate_count = head.config.candidates
    reversed_inputs = {
        name: tensor.flip(1) if tensor.shape[1] == candidate_count else tensor
        for name, tensor in inputs.items()
    }
    torch.testing.assert_close(
        head(**reversed_inputs).attention.flip(1), head(**inputs).attention, atol=1e-3, rtol=0
    )


def test_localization_loss_compares_square_roots_of_width_and_height():
    nearest = torch.tensor([[[0.1, 0.0, 0.35, 0.25]]])
    truth = GroundTruth(torch.ones(1, 1), nearest, *[torch.empty(0)] * 4)
    loss = compute_localization_loss(torch.tensor([[[0.0, 0.0, 1.0, 0.25]]]), truth)
    assert loss.item() == pytest.approx(0.1**2 + 0.5**2)


def test_guided_attention_loss_with_several_overlapping_cells_credits_all():
    overlap = torch.tensor([[0.9, 0.8, 0.1, 0.0], [0.0, 0.0, 0.0, 0.0]])
    assert compute_guided_attention_loss(torch.zeros(2, 4), overlap).item() == pytest.approx(log(2))


def test_attribute_loss_weights_by_frequency_and_skips_expressions_without_attributes():
    attributes, frequencies = torch.tensor([[1.0, 0.0], [0.0, 0.0]]), torch.tensor([4.0, 100.0])
    loss = compute_attribute_loss(torch.zeros(2, 2), attributes, frequencies)
    assert loss.item() == pytest.approx(log(2) * (1 / 2 + 1 / 10) / 2)
