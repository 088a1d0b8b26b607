"""The `refexp` command, with the shipped weights."""

import json
import subprocess
import sys

import numpy as np
import pytest

from ros_refexp import cli
from ros_refexp.core.common.boxes import Box, compute_iou
from ros_refexp.core.common.images import read_image, write_image

MOTORCYCLE_BOX = Box(115, 75, 575, 375)


@pytest.fixture(scope="module")
def image_path(tmp_path_factory, garage_image):
    path = tmp_path_factory.mktemp("café photos") / "garage.png"
    write_image(path, garage_image)
    return path


@pytest.fixture
def run_cli(capsys):
    def run_main(*arguments):
        return cli.main(list(map(str, arguments))), *capsys.readouterr()

    return run_main


def is_motorcycle(box):
    return compute_iou(Box(*box).corners[None], MOTORCYCLE_BOX.corners[None]).item() > 0.7


def test_ground_cases_with_invalid_rows_prints_one_line_per_row_in_order(image_path, pipeline):
    texts = ("pick up the motorcycle", "the giraffe", "", "don't touch the motorcycle")
    rows = [json.dumps({"image": image_path.name, "text": text}) for text in texts]
    rows += ["{oops", json.dumps({"image": "missing.png", "text": "cup"}), rows[0]]
    image_path.with_name("cases.jsonl").write_text("\n".join(rows))
    command = ["ground", "--cases", image_path.with_name("cases.jsonl"), "--json"]
    result = subprocess.run(
        [sys.executable, "-m", "ros_refexp", *command], capture_output=True, text=True, check=False
    )
    records = list(map(json.loads, result.stdout.splitlines()))
    expected_statuses = ["found", "not_found", *["bad_request"] * 4, "found"]
    assert [record["status"] for record in records] == expected_statuses
    assert [record["box"] is not None for record in records] == [
        status == "found" for status in expected_statuses
    ]
    assert is_motorcycle(records[0]["box"])
    assert records[0]["candidates"][0] == records[0]["box"]
    assert records[1]["candidates"]
    assert result.returncode == 1
    assert "cases.jsonl:6: cannot read the image missing.png" in result.stderr


def test_ground_with_save_prints_statuses_and_writes_figure(run_cli, image_path, tmp_path):
    figure_path = tmp_path / "answers.png"
    exit_status, stdout, _ = run_cli(
        "ground", image_path, "the motorcycle", "a zebra", "--save", figure_path, "--attention"
    )
    assert exit_status == 0
    assert [line.split()[0] for line in stdout.splitlines()] == ["found", "not_found"]
    assert np.ptp(read_image(figure_path)) > 200


def test_describe_cases_returns_expression_or_error_per_row(run_cli, image_path):
    boxes = (MOTORCYCLE_BOX, [5000, 5000, 10, 10])
    rows = (json.dumps({"image": str(image_path), "bbox": box}) for box in boxes)
    image_path.with_name("boxes.jsonl").write_text("\n".join(rows))
    exit_status, stdout, _ = run_cli(
        "describe", "--cases", image_path.with_name("boxes.jsonl"), "--json"
    )
    motorcycle, outside = map(json.loads, stdout.splitlines())
    assert "motorcycle" in motorcycle["expression"]
    assert motorcycle["unambiguous"]
    assert (exit_status, outside["unambiguous"]) == (1, False)
    assert "outside" in outside["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ground", "missing.png", "cup"], "cannot read the image missing.png"),
        (["ground", __file__, "cup"], "is not an image"),
        (["ground", "IMAGE_PATH"], "IMAGE TEXT"),
        (["ground", "IMAGE_PATH", " "], "the request is empty"),
        (["ground", "IMAGE_PATH", "cup " * 300], "the limit is 1,000"),
        (["ground", "IMAGE_PATH", "cup", "--weights", __file__], "no grounder checkpoint"),
        (["ground", "IMAGE_PATH", "cup", "--encoder", "missing"], "missing does not exist"),
        (["ground", "--cases", "missing.jsonl"], "cannot read missing.jsonl"),
        (["train", "missing.jsonl", "--out", "run", "--steps", "0"], "steps must be above zero"),
        (["train", "missing.jsonl", "--out", "run", "--namer", "x"], "--namer has no effect"),
        (["train", "missing.jsonl", "--out", "run", "--no-closer-look"], "--no-closer-look has no"),
        (["train", "missing.jsonl", "--out=run", "--model=tagger", "--facing"], "--facing has no"),
        (["ground", "IMAGE_PATH", "pick up the can on"], "middle of a phrase"),
    ],
)
def test_main_with_invalid_input_returns_1_and_logs_cause(run_cli, image_path, arguments, cause):
    exit_status, stdout, stderr = run_cli(
        *(image_path if argument == "IMAGE_PATH" else argument for argument in arguments)
    )
    assert (exit_status, stdout) == (1, "")
    assert cause in stderr


def run_without_torch(*arguments):
    program = (
        "import sys; sys.modules.update(torch=None, transformers=None); "
        "from ros_refexp.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_train_without_torch_names_train_extra(tmp_path):
    result = run_without_torch("train", "cases.jsonl", "--out", tmp_path)
    assert result.returncode == 1
    assert 'pip install ".[train]"' in result.stderr


@pytest.mark.usefixtures("pipeline")
def test_evaluate_without_torch_prints_metrics(image_path, tmp_path):
    case = {"image": str(image_path), "text": "the motorcycle", "bbox": MOTORCYCLE_BOX}
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    result = run_without_torch("evaluate", tmp_path / "cases.jsonl", "--report", tmp_path)
    assert result.returncode == 0, result.stderr
    assert "| cases | best guess right | 100.0 |" in result.stdout
