"""`refexp train` and `refexp evaluate`, on a two-image custom dataset, with the real encoder."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from skimage.data import coffee

from ros_refexp.cli import main
from ros_refexp.core.command import Role
from ros_refexp.core.common.images import write_image
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.grounding.checkpoint import DEFAULT_GROUNDER_PATH, read_checkpoint
from ros_refexp.engines.common.pretrained import find_encoder
from ros_refexp.pipeline import Options, Pipeline, Status
from ros_refexp.training.datasets.jsonl_reader import read_corpus
from ros_refexp.training.grounder.trainer import _TrainingRun
from ros_refexp.training.training_data import prepare_training_data

MOTORCYCLE_BOX = [115, 75, 575, 375]
CASES = [
    {"image": "garage.png", "text": "the motorcycle", "bbox": MOTORCYCLE_BOX, "expect": "found"},
    {"image": "garage.png", "text": "the giraffe", "expect": "not_found"},
    {"image": "coffee.png", "text": "the cup", "bbox": [170, 18, 242, 290], "split": "dev"},
]


@pytest.fixture(scope="module")
def cases_path(tmp_path_factory, garage_image):
    directory = tmp_path_factory.mktemp("dataset")
    write_image(directory / "garage.png", garage_image)
    write_image(directory / "coffee.png", coffee())
    (directory / "cases.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    return directory / "cases.jsonl"


@pytest.fixture
def build_arguments(cases_path, cache):
    def build_arguments(output_directory, *extra_arguments):
        short_run_flags = ["--steps=4", "--check-every=2", "--batch-size=4"]
        return [
            "train",
            str(cases_path),
            f"--cache={cache}",
            f"--out={output_directory}",
            *short_run_flags,
            *extra_arguments,
        ]

    return build_arguments


def test_train_resumed_after_interrupt_matches_uninterrupted_run(
    build_arguments, tmp_path, monkeypatch
):
    validation_scores = iter([0.1, 0.2, 0.1, None, 0.2])

    def validate_with_scripted_score(run, validate_model=_TrainingRun.validate_model):
        validate_model(run)
        if (score := next(validation_scores)) is None:
            raise KeyboardInterrupt
        return score

    monkeypatch.setattr(_TrainingRun, "validate_model", validate_with_scripted_score)
    assert main(build_arguments(tmp_path / "uninterrupted")) == 0
    assert main(build_arguments(tmp_path / "resumed")) == 130
    assert main(build_arguments(tmp_path / "resumed", "--resume")) == 0
    uninterrupted, resumed = (
        load_file(tmp_path / name / "grounder.safetensors") for name in ("uninterrupted", "resumed")
    )
    np.testing.assert_equal(resumed, uninterrupted)
    assert not np.array_equal(
        uninterrupted["head.cell.0.weight"], load_file(DEFAULT_GROUNDER_PATH)["head.cell.0.weight"]
    )


def test_train_without_improvement_stops_early_and_rerun_does_not_overwrite(
    build_arguments, tmp_path, capsys
):
    assert (
        main(build_arguments(tmp_path, "--steps=500", "--patience=1", "--learning-rate=1e-9")) == 0
    )
    assert "Stopped early" in capsys.readouterr().err
    checkpoint_bytes = (tmp_path / "grounder.safetensors").read_bytes()
    assert main(build_arguments(tmp_path)) == 1
    assert "--resume" in capsys.readouterr().err
    assert (tmp_path / "grounder.safetensors").read_bytes() == checkpoint_bytes


def test_train_with_paper_head_writes_checkpoint_that_pipeline_runs(
    build_arguments, cache, tmp_path, garage_image
):
    loss_flags = ["--losses", "loc", "conf", "att", "attr"]
    assert main(build_arguments(tmp_path, "--head=paper", "--width=16", *loss_flags)) == 0
    weights_path = tmp_path / "grounder.safetensors"
    assert read_checkpoint(weights_path)[0].head.reader == "bilstm"
    with Pipeline(Options(weights=weights_path, cache=cache)) as pipeline:
        answer = pipeline.ground(pipeline.see(garage_image), "the red motorcycle")
    assert len(answer.candidates) == 1  # This head regresses a single box.
    assert answer.status is not Status.FOUND  # Four steps are too few for a confident answer.


def test_train_with_two_processes_and_tune_encoder_writes_usable_encoder(
    build_arguments, cache, tmp_path, garage_image
):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback_flags = [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
    ]
    train_arguments = build_arguments(tmp_path, "--tune-encoder", "--steps=1", "--batch-size=2")
    subprocess.run(
        [*torchrun, *loopback_flags, "-m", "ros_refexp", *train_arguments],
        check=True,
        timeout=600,
    )
    (tmp_path / "state.pt").unlink()

    weights_path = tmp_path / "grounder.safetensors"
    _, tuned_tensors = read_checkpoint(weights_path, "encoder.box_head.dense2.bias")
    pretrained = load_file(find_encoder(None) / "model.safetensors")["box_head.dense2.bias"]
    assert not np.array_equal(*tuned_tensors.values(), pretrained)
    with Pipeline(Options(weights=weights_path, cache=cache)) as pipeline:
        assert pipeline.ground(pipeline.see(garage_image), "the motorcycle").status is Status.FOUND


def test_evaluate_with_mislabeled_case_reports_metrics_and_draws_failures(
    cases_path, tmp_path, capsys
):
    mislabeled_case = CASES[0] | {"bbox": [0, 0, 50, 50]}
    (cases_path.parent / "held_out.jsonl").write_text(
        "\n".join(map(json.dumps, [*CASES[:2], mislabeled_case]))
    )
    evaluate_arguments = [
        "evaluate",
        str(cases_path.parent / "held_out.jsonl"),
        "--mirror",
        "--json",
    ]
    assert main([*evaluate_arguments, f"--report={tmp_path}"]) == 0
    metrics = {
        metric["measure"]: (metric["hits"], metric["cases"])
        for metric in json.loads(capsys.readouterr().out)
    }
    assert metrics["best guess right"] == (1, 2)
    assert metrics["FOUND answers that are right"] == (1, 2)
    assert metrics["not_found cases called NOT_FOUND"] == (1, 1)
    assert metrics["mirrored case gives the mirrored guess"] == (2, 2)
    assert (tmp_path / "failures.jpg").stat().st_size
    assert (
        "| held_out | best guess right | 50.0 | 9 to 91 | 2 |"
        in (tmp_path / "report.md").read_text()
    )


def test_prepare_training_data_with_options_applies_tagger_vocabulary_and_facing(
    cases_path, cache, tmp_path
):
    default_tagger_path = MODELS_DIRECTORY / "tagger.safetensors"
    tagger_path = tmp_path / "tagger.safetensors"
    tensors = load_file(default_tagger_path)
    tensors["roles.bias"][..., Role.MODIFIER] = 1000
    with safe_open(default_tagger_path, "numpy") as default_tagger:
        save_file(tensors, tagger_path, default_tagger.metadata())
    rows = [CASES[0] | {"text": "the left motorcycle"}, CASES[2]]
    cases_path.with_name("facing.jsonl").write_text("\n".join(map(json.dumps, rows)))

    options = Options(cache=cache, tagger=tagger_path, vocabulary=("zorblax",), facing=True)
    training_data = prepare_training_data(
        read_corpus([cases_path.with_name("facing.jsonl")], [], None), options
    )
    modifiers = {command.phrase(Role.MODIFIER) for command in training_data.commands.values()}
    assert modifiers == {"the right motorcycle", "the cup"}
    assert "zorblax" in training_data.nouns
