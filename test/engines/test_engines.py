"""The exported encoders and the CPU engines, compared with OWL-ViT in `transformers`."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController
from transformers import CLIPTokenizer

from ros_refexp.core.common.boxes import compute_iou
from ros_refexp.core.common.errors import InputError, ModelError
from ros_refexp.core.common.images import resize_image
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.grounding.checkpoint import DEFAULT_GROUNDER_PATH
from ros_refexp.core.perception.encoder_priors import PIXEL_MEAN, PIXEL_STD
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, Grid
from ros_refexp.core.perception.scene import compute_class_logits
from ros_refexp.engines.common.cache import get_default_cache_directory
from ros_refexp.engines.common.graphs import list_graphs
from ros_refexp.engines.common.interfaces import build_image_inputs
from ros_refexp.engines.common.pretrained import find_encoder
from ros_refexp.engines.common.token_packing import pack_phrases
from ros_refexp.engines.common.tokenizer import load_tokenizer, write_tokenizer
from ros_refexp.engines.compilation.builder import EngineBuilder
from ros_refexp.engines.compilation.owlvit_graphs import (
    build_image_graph,
    interpolate_positions,
    read_owlvit,
)
from ros_refexp.engines.compilation.reference import compute_reference
from ros_refexp.engines.compilation.verification import (
    SAMPLE_PHRASES,
    compute_relative_error,
    create_sample_image,
    load_sample,
)
from ros_refexp.engines.engine_set import EngineSet
from ros_refexp.nets.owlvit import ImageEncoder, TextEncoder, load_owlvit

OBJECT_NAMES = ["motorcycle", "bench", "cardboard box", "wheel", "shelf", "bicycle", "bottle"]


@pytest.fixture(scope="module")
def owlvit():
    return load_owlvit(find_encoder(None)).requires_grad_(False)


@pytest.fixture(scope="module")
def engines():
    with closing(EngineSet(DEFAULT_GROUNDER_PATH)) as engine_set:
        yield engine_set


def run_image_encoder(encoder, image):
    patches, layout = encoder.grid.extract_patches(image)
    with torch.no_grad():
        return [
            output[0].numpy()
            for output in encoder(torch.tensor(patches)[None], torch.tensor([layout]))
        ]


def tokenize_with_transformers(phrases):
    tokenizer = CLIPTokenizer.from_pretrained(find_encoder(None))
    return tokenizer(phrases, padding=True, truncation=True, return_tensors="pt")["input_ids"]


def test_image_graph_on_native_grid_matches_transformers(owlvit, garage_image):
    image, tokens = resize_image(garage_image, 768, 768), tokenize_with_transformers(OBJECT_NAMES)
    pixels = ((image / 255 - PIXEL_MEAN) / PIXEL_STD).astype(np.float32).transpose(2, 0, 1)
    expected = owlvit(input_ids=tokens, pixel_values=torch.tensor(pixels)[None])
    grid = Grid("native", ((24, 24),))
    model = build_image_graph(read_owlvit(find_encoder(None)), grid)
    outputs = compute_reference(model, build_image_inputs(image, grid))
    *cells, boxes = (output[0] for output in outputs.values())
    logits = compute_class_logits(*cells, TextEncoder(owlvit)(tokens).numpy())
    np.testing.assert_allclose(logits, expected.logits[0], atol=0.02)
    center, size = np.split(expected.pred_boxes[0].numpy(), 2, axis=1)
    corners = np.hstack([center - size / 2, center + size / 2]).clip(0, 1)
    np.testing.assert_allclose(boxes, corners, atol=2e-3)


def test_cached_image_reference_matches_the_torch_encoder(owlvit):
    graph = list_graphs(None, None)[0]
    _, reference = load_sample(
        EngineBuilder(None, None, get_default_cache_directory()).export_graph(graph)
    )
    outputs = run_image_encoder(ImageEncoder(owlvit, graph.grid), create_sample_image())
    expected = {name: output[None] for name, output in zip(reference, outputs, strict=True)}
    assert compute_relative_error(reference, expected) < 1e-3


def test_cached_text_reference_matches_transformers(owlvit):
    graph = list_graphs(None, None)[2]
    _, reference = load_sample(
        EngineBuilder(None, None, get_default_cache_directory()).export_graph(graph)
    )
    token_ids = tokenize_with_transformers(list(SAMPLE_PHRASES))
    end_indices = pack_phrases([tuple(row[: row.argmax() + 1].tolist()) for row in token_ids])[
        0
    ].end_indices
    expected = TextEncoder(owlvit)(token_ids)[: len(end_indices)]
    np.testing.assert_allclose(reference["embeddings"][0, end_indices], expected, atol=1e-3)


@pytest.mark.parametrize("grid", [COARSE_GRID, FINE_GRID], ids=lambda grid: grid.name)
def test_interpolate_positions_in_every_layout_matches_torch(owlvit, grid):
    table = owlvit.owlvit.vision_model.embeddings.position_embedding.weight.numpy()
    actual = [interpolate_positions(table[1:], *layout) for layout in grid.layouts]
    np.testing.assert_allclose(
        actual, ImageEncoder(owlvit, grid).interpolate_positions()[:, 1:], atol=1e-5
    )


def test_tokenizer_matches_transformers(tmp_path):
    phrases = [*Vocabulary.load().names, "", " The\tMAN'S  2nd t-shirt\n", "a very " * 12 + "cup"]
    phrases += ["jalape\u00f1o", "jalapen\u0303o", "\u676f\u5b50 \U0001f375", "1,234.5 m (#7?)"]
    write_tokenizer(find_encoder(None), tmp_path / "tokenizer.json")
    tokenize = load_tokenizer(tmp_path / "tokenizer.json")
    expected = CLIPTokenizer.from_pretrained(find_encoder(None))(phrases, truncation=True)
    assert [list(tokenize(phrase)) for phrase in phrases] == expected["input_ids"]


def test_encode_image_on_default_backend_approximates_fp32(engines, owlvit, garage_image):
    name_embeddings = engines.embed_phrases(OBJECT_NAMES)
    *expected_cells, expected_boxes = run_image_encoder(
        ImageEncoder(owlvit, COARSE_GRID), garage_image
    )
    *cells, boxes = engines.encode_image(garage_image, COARSE_GRID)
    expected_logits, logits = (
        compute_class_logits(*expected_cells, name_embeddings).max(1),
        compute_class_logits(*cells, name_embeddings).max(1),
    )
    top_indices = np.argsort(-expected_logits)[:12]
    assert np.median(np.abs(logits - expected_logits)[top_indices]) < 0.5
    assert np.median(np.diag(compute_iou(boxes[top_indices], expected_boxes[top_indices]))) > 0.85


def test_embed_phrases_with_shared_prefixes_matches_unpacked_embeddings(engines, owlvit):
    phrases = [
        "red cup",
        "red cup",
        "red",
        "red bowl",
        "cup",
        "a very " * 12 + "long thing",
        *OBJECT_NAMES,
    ]
    cosines = (
        engines.embed_phrases(phrases)
        @ TextEncoder(owlvit)(tokenize_with_transformers(phrases)).numpy().T
    )
    assert np.diag(cosines).min() > 0.99
    assert [phrases[column] for column in cosines.argmax(axis=1)] == phrases


def test_embed_phrases_with_special_token_treats_it_as_text(engines):
    first, second = engines.embed_phrases(["<|endoftext|> cup", "<|endoftext|> zebra"])
    assert first @ second < 0.99
    assert engines.embed_phrases([]).shape == (0, 512)


def test_encode_image_from_several_threads_returns_each_callers_result(engines, garage_image):
    images = [garage_image, garage_image[::-1], garage_image[:, ::-1]]
    sequential_boxes = [engines.encode_image(image, COARSE_GRID)[3] for image in images]
    with ThreadPoolExecutor(3) as pool:
        concurrent_boxes = list(
            pool.map(lambda image: engines.encode_image(image, COARSE_GRID)[3], images)
        )
    np.testing.assert_allclose(concurrent_boxes, sequential_boxes, atol=1e-4)
    assert not np.allclose(sequential_boxes[0], sequential_boxes[1], atol=0.1)


def test_engine_set_fingerprint_ignores_head_and_threads_and_use_after_close_raises(
    engines, garage_image
):
    with closing(EngineSet(None, threads=1)) as encoders:
        assert encoders.encoder_fingerprint == engines.encoder_fingerprint
        assert encoders.encoder_fingerprint.isalnum()
    with pytest.raises(ModelError, match="closed"):
        encoders.encode_image(garage_image, COARSE_GRID)


@pytest.mark.usefixtures("engines")
def test_engine_set_limits_numpy_blas_to_one_thread():
    pools = ThreadpoolController().select(threading_layer="pthreads").info()
    assert {pool["num_threads"] for pool in pools if "numpy" in pool["filepath"]} == {1}


@pytest.mark.parametrize("invalid_option", [{"backend": "gpu"}, {"threads": -1}])
def test_engine_set_with_invalid_option_raises_input_error(invalid_option):
    with pytest.raises(InputError, match=next(iter(invalid_option))):
        EngineSet(None, **invalid_option)


@pytest.mark.usefixtures("engines")
def test_pipeline_with_cached_engines_imports_no_torch_or_telemetry():
    script = (
        "import sys; from ros_refexp.pipeline import Pipeline; Pipeline();"
        "print({'torch', 'transformers', 'onnx', 'openvino_telemetry'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


_AVX2_SCRIPT = """
import sys
from pathlib import Path
from ros_refexp.engines.backends.openvino_backend import OpenVinoBackend
from ros_refexp.engines.common.cache import get_default_cache_directory
from ros_refexp.engines.common.graphs import list_graphs
from ros_refexp.engines.compilation.verification import verify_engine
coarse, _, text = list_graphs(None, None)
backend, engine_directory = OpenVinoBackend(0), Path(sys.argv[1])
for graph in (coarse, text):
    graph_directory = graph.get_directory(get_default_cache_directory())
    backend.compile_engine(graph, graph_directory, "int8", engine_directory)
    runner = backend.load_engine(graph, "int8", engine_directory)
    print(verify_engine("int8", runner, graph_directory))
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="needs an x86-64 CPU")
@pytest.mark.usefixtures("engines")
def test_int8_engine_without_vnni_passes_verification(tmp_path):
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    output = subprocess.check_output(
        [sys.executable, "-c", _AVX2_SCRIPT, tmp_path], env=environment, text=True
    )
    assert output.split() == ["None", "None"]
