"""Yu's speaker: the paper's equations, each variant, and the NumPy implementation."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from ros_refexp.core.common.errors import InputError, ModelError
from ros_refexp.core.description.speaker.config import SPEAKER_VARIANTS, SpeakerConfig
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.description.speaker.inference import (
    DEFAULT_SPEAKER_PATH,
    Speaker,
    SpeakerMetadata,
)
from ros_refexp.core.spatial.differences import (
    compute_location_difference,
    compute_visual_difference,
)
from ros_refexp.nets.speaker import ExpressionBatch, SpeakerNet, compute_mmi_loss
from ros_refexp.training.speaker.dataset import DescribedImage, ExpressionGroup, collate_utterances

WORDS = ("left", "right", "cup")
PEER_MASK = 1 - np.eye(2, dtype=np.float32)


def create_two_cup_image(rng):
    """Return two similar cups at random positions, and an object of another category."""
    x = np.array([*np.sort(rng.uniform(0, 0.6, 2)) + np.array([0, 0.2]), 0.4])
    boxes = np.stack([x, x * 0 + 0.4, x + 0.2, x * 0 + 0.6], axis=1).astype(np.float32)
    features = ObjectFeatures(
        rng.normal(0, 0.1, (3, 8)).astype(np.float32), boxes, np.array([0, 0, 1])
    )
    return DescribedImage(
        features, [ExpressionGroup("terse", [0, 1], [["the left cup"], ["right cup"]])]
    )


def create_net(config):
    torch.manual_seed(0)
    metadata = SpeakerMetadata(replace(config, width=32), ("terse",), WORDS)
    return SpeakerNet(
        metadata,
        create_two_cup_image(np.random.default_rng(0))
        .features.build_representation(config)
        .shape[1],
    )


def create_batch(images, net, rng):
    return ExpressionBatch(*map(torch.from_numpy, collate_utterances(images, net.metadata, rng)))


def test_compute_visual_difference_returns_mean_unit_vector_from_peers():
    features = np.array([[3.0, 4], [0, 0], [3, 0]])
    peers = np.array([[0.0, 1, 1], [1, 0, 0], [0, 0, 0]])
    expected = [[0.3, 0.9], [-0.6, -0.8], [0, 0]]
    assert compute_visual_difference(features, peers) == pytest.approx(np.array(expected))


def test_compute_location_difference_normalizes_by_target_size():
    offsets, ratios = compute_location_difference(np.array([[0.0, 0, 2, 4], [4, 4, 8, 8]]))
    assert offsets[0, 1].tolist() == [2, 1, 3, 1]
    assert ratios[0, 1, 0] == 2


@pytest.mark.parametrize(
    ("comparison", "expected_row"),
    [("same", [0, 1, 0]), ("different", [0, 0, 1]), ("all", [0, 1, 1])],
)
def test_compute_comparison_mask_for_each_mode_selects_expected_objects(comparison, expected_row):
    assert (
        create_two_cup_image(np.random.default_rng(0))
        .features.compute_comparison_mask(comparison)[0]
        .tolist()
        == expected_row
    )


def test_compute_mmi_loss_beyond_margin_is_zero():
    assert compute_mmi_loss(torch.tensor([-2.0, -2]), torch.tensor([-2.5, -4])).tolist() == [0.5, 0]


@pytest.mark.parametrize("variant", SPEAKER_VARIANTS)
def test_speaker_net_in_each_variant_has_gradients_for_all_parameters(variant):
    net, rng = create_net(SPEAKER_VARIANTS[variant]), np.random.default_rng(0)
    net(create_batch([create_two_cup_image(rng)], net, rng)).backward()
    assert all(weight.grad.abs().sum() > 0 for weight in net.parameters())


def test_numpy_speaker_log_likelihood_matches_torch():
    net, rng = create_net(SPEAKER_VARIANTS["visdif"]).eval(), np.random.default_rng(0)
    image, speaker = create_two_cup_image(rng), net.to_inference_model()
    scores = speaker.compute_log_likelihoods(
        ["left cup", "right cup"], speaker.encode_objects(image.features)
    )
    loss = net(create_batch([image], net, rng)).item()
    assert -scores.diagonal().mean() == pytest.approx(loss, abs=1e-4)


def test_full_speaker_after_training_generates_and_scores_expressions(tmp_path):
    net, rng = create_net(SpeakerConfig()), np.random.default_rng(0)
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        net(create_batch([create_two_cup_image(rng) for _ in range(8)], net, rng)).backward()
        optimizer.step()
    net.to_inference_model().save(tmp_path / "speaker")
    speaker = Speaker.load(tmp_path / "speaker")
    objects = speaker.encode_objects(create_two_cup_image(rng).features)[:2]
    assert speaker.generate_expressions(objects, PEER_MASK, ["terse"] * 2) == [
        "left cup",
        "right cup",
    ]
    assert speaker.compute_log_likelihoods(["right cup", "left cup"], objects).argmax(
        axis=1
    ).tolist() == [1, 0]


def test_shipped_speaker_is_full_model_and_loads_without_torch():
    script = (
        "import sys; from ros_refexp.core.description.speaker.inference import Speaker;"
        "config = Speaker.load().metadata.config;"
        "print(config.mmi, config.tie, config.comparison, 'torch' in sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == ["True", "True", "same", "False"]


def test_speaker_load_with_missing_corrupt_or_wrong_file_names_it(tmp_path):
    (tmp_path / "truncated").write_bytes(DEFAULT_SPEAKER_PATH.read_bytes()[:1000])
    for path in (
        tmp_path / "missing",
        tmp_path / "truncated",
        DEFAULT_SPEAKER_PATH.with_name("namer.safetensors"),
    ):
        with pytest.raises(ModelError, match=path.name):
            Speaker.load(path)


def test_speaker_config_with_unknown_context_raises_input_error():
    with pytest.raises(InputError, match=r"context must be one of .*'wide'"):
        SpeakerConfig(context="wide")
