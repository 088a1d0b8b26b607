"""The four checkpoints of the first release open, and give that release's outputs.

The files in `models/` are those checkpoints. Keep a copy for these tests before replacing one.
"""

from hashlib import sha256

import numpy as np
import pytest
from safetensors import safe_open

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.description.speaker.inference import Speaker
from ros_refexp.core.grounding.checkpoint import HeadConfig, read_checkpoint
from ros_refexp.core.language import Parser
from ros_refexp.core.perception.color_classifier import ColorClassifier
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells
from ros_refexp.pipeline import Status

NORMALIZED_BOXES = np.array([[0.1, 0.4, 0.3, 0.6], [0.7, 0.4, 0.9, 0.6]], np.float32)


def get_checkpoint_path(model_name):
    return MODELS_DIRECTORY / f"{model_name}.safetensors"


def read_header(model_name):
    """Return the metadata and the set of tensor keys."""
    with safe_open(get_checkpoint_path(model_name), "numpy") as file:
        return file.metadata(), set(file.keys())


def make_features(width):
    """Return `[2, width]` pseudo-random values that do not depend on NumPy's generators."""
    return np.sin(np.arange(2.0 * width) ** 2).reshape(2, width).astype(np.float32) / 16


def test_grounder_format_1_opens_with_released_keys_and_color_output():
    header, keys = read_header("grounder")
    assert (header["format"], header.keys()) == ("1", {"format", "card"})
    assert {key for key in keys if not key.startswith("head.")} == {"calibration", "colour_namer"}
    assert len(keys) == 105
    assert sha256(" ".join(sorted(keys)).encode()).hexdigest().startswith("c68f0c85e4ee914f")
    metadata, tensors = read_checkpoint(get_checkpoint_path("grounder"), "")
    assert metadata.head == HeadConfig("transformer", "relational", "refine", 128, 3, 32)
    assert tensors.keys() == keys
    assert tensors["calibration"].shape == (2, 11, 4)
    classifier = ColorClassifier(tensors["colour_namer"])
    probabilities = classifier(make_features(512), np.full((2, 64), 1 / 32, np.float32))
    assert probabilities.argmax(axis=1).tolist() == [10, 12]
    assert probabilities.max(axis=1) == pytest.approx([0.2693, 0.6936], abs=1e-3)


def test_grounder_format_1_head_gives_released_answer(pipeline, garage_image):
    """The tolerances allow for the backend's quantization."""
    answer = pipeline.ground(pipeline.see(garage_image), "the motorcycle")
    assert answer.status is Status.FOUND
    assert answer.box == pytest.approx((99, 85, 557, 357), abs=25)
    assert answer.confidence == pytest.approx(0.88, abs=0.08)


def test_speaker_format_1_opens_with_released_keys_and_likelihoods():
    header, keys = read_header("speaker")
    assert header.keys() == {"speaker 1"}
    assert keys == {
        *("lstm.bias_hh_l0", "lstm.bias_ih_l0", "lstm.weight_hh_l0", "lstm.weight_ih_l0"),
        *("merge.bias", "merge.weight", "out.bias", "out.weight", "tied.weight", "words.weight"),
    }
    speaker = Speaker.load(get_checkpoint_path("speaker"))
    features = ObjectFeatures(make_features(525), NORMALIZED_BOXES, np.zeros(2, int))
    encoded_objects = speaker.encode_objects(features)
    log_likelihoods = speaker.compute_log_likelihoods(["left cup", "right cup"], encoded_objects)
    expected = [[-10.416, -14.479], [-14.950, -10.990]]
    np.testing.assert_allclose(log_likelihoods, expected, atol=0.01)


def test_namer_format_1_opens_with_released_keys_and_probabilities():
    header, keys = read_header("namer")
    assert (header.keys(), keys) == ({"namer 1"}, {"corrections", "hidden", "out"})
    vocabulary = Vocabulary.load()
    name_embeddings = np.zeros((len(vocabulary.names), 512), np.float32)
    classifier = ObjectClassifier(vocabulary, name_embeddings, get_checkpoint_path("namer"))
    cells = Cells(
        embeddings=make_features(512),
        shift=np.zeros(2),
        scale=np.ones(2),
        boxes=100 * NORMALIZED_BOXES,
        objectness=np.array([-1.0, -2.0]),
        labels=np.zeros(2, int),
        colors=np.zeros((2, 13)),
    )
    probabilities = classifier(cells)
    assert [vocabulary.names[index] for index in probabilities.argmax(axis=1)] == ["glass", "plate"]
    assert probabilities.max(axis=1) == pytest.approx([0.03666, 0.04562], abs=1e-4)
    proposal_scores = classifier.proposal_scorer(cells, (100, 100))
    assert proposal_scores == pytest.approx([0.4292, 0.1553], abs=1e-3)


def test_tagger_format_2_opens_with_released_keys_and_parse():
    header, keys = read_header("tagger")
    assert header["format"] == "ros_refexp tagger 2"
    assert keys == {
        *("words", "vectors", "vector_scale"),
        *(f"lstm{layer}.{name}" for layer in (0, 1) for name in ("weight", "recurrent", "bias")),
        *(f"{head}.{name}" for head in ("intent", "steps", "roles") for name in ("weight", "bias")),
    }
    parser = Parser(get_checkpoint_path("tagger"))
    command = parser.parse("put the red mug next to the laptop into the sink")
    assert (command.intent, command.goal_text) == (Intent.FIND, "into the sink")
    roles = Role.MODIFIER, Role.NOUN, Role.LANDMARK
    assert [command.phrase(role) for role in roles] == ["red", "mug", "laptop"]
