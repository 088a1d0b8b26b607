"""Write the evaluation report: a metric table, every answer and an image of the failures."""

import html
import json
import re
from collections.abc import Sequence
from pathlib import Path
from textwrap import wrap

import numpy as np

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.images import read_image, resize_image, write_image
from ros_refexp.core.common.results import serialize_answer
from ros_refexp.core.visualization import AMBER, GREEN, BoxAnnotation, draw_annotations
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.evaluation.metrics import Metric, compute_metrics
from ros_refexp.training.evaluation.runner import CaseResult

_MARKDOWN_SYNTAX_PATTERN = re.compile(r"[][\\`*|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
"""Inline markup, cell separators and autolinks. An underscore inside a word is literal."""
_TILE_WIDTH_PX = 640
"""Width of one 4:3 tile in `failures.jpg`."""
_COLUMN_COUNT = 4
"""Number of tiles per row in `failures.jpg`."""
_MAX_ROW_COUNT = 6
"""Maximum number of tile rows in `failures.jpg`."""


def escape_markdown(text: str) -> str:
    """Return one line of Markdown that renders as `text`, with control characters escaped."""
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", html.escape(printable, quote=False))


def format_markdown_table(metrics: Sequence[Metric]) -> str:
    """Return a Markdown table with one row per metric."""
    rows = (
        f"| {escape_markdown(metric.source)} | {escape_markdown(metric.measure)} "
        f"| {100 * metric.hits / metric.cases:.1f} "
        f"| {metric.interval[0]:.0f} to {metric.interval[1]:.0f} | {metric.cases} |"
        for metric in metrics
    )
    return "\n".join(["| Set | Measure | % | 95% interval | Cases |", "|---" * 5 + "|", *rows])


def write_report(
    output_directory: Path, backend: str, corpus: Corpus, results: Sequence[CaseResult]
) -> None:
    """Write `report.md`, `answers.jsonl`, and the most confident failures to `failures.jpg`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    records = (
        {"image": result.case.image, "text": result.case.text, "right": result.is_correct}
        | serialize_answer(result.answer)
        for result in results
    )
    (output_directory / "answers.jsonl").write_text(
        "".join(json.dumps(record) + "\n" for record in records)
    )
    table = format_markdown_table(compute_metrics(results))
    text = f"# Evaluation\n\nOn {escape_markdown(backend)}.\n\n{table}\n"
    failures = [
        result
        for result in results
        if not result.is_correct and not result.is_top_candidate_correct
    ]
    failures.sort(key=lambda result: -result.answer.confidence)
    (output_directory / "failures.jpg").unlink(missing_ok=True)
    if failures:
        write_image(
            output_directory / "failures.jpg",
            _draw_failure_grid(corpus, failures[: _COLUMN_COUNT * _MAX_ROW_COUNT]),
        )
        text += "\nThe most confident failures: the truth is green, and the guess amber.\n"
        text += "\n![Failures](failures.jpg)\n"
    (output_directory / "report.md").write_text(text, encoding="utf-8")


def _draw_failure_grid(corpus: Corpus, failures: Sequence[CaseResult]) -> Image:
    row_count = -(-len(failures) // _COLUMN_COUNT)
    tiles = np.zeros(
        (row_count * _COLUMN_COUNT, _TILE_WIDTH_PX * 3 // 4, _TILE_WIDTH_PX, 3), np.uint8
    )
    for index, result in enumerate(failures):
        tiles[index] = _draw_failure_tile(read_image(corpus.image_paths[result.case.image]), result)
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, row_count)])


def _draw_failure_tile(image: Image, result: CaseResult) -> Image:
    answer, (width, height) = result.answer, (_TILE_WIDTH_PX, _TILE_WIDTH_PX * 3 // 4)
    scale = np.tile([width / image.shape[1], height / image.shape[0]], 2)

    def scale_box(corners: Floats) -> Box:
        return Box.from_corners(corners * scale)

    status_label = f"{answer.status.name} {answer.confidence:.2f}"
    annotations = [
        BoxAnnotation(scale_box(corners), "true", GREEN) for corners in result.case.boxes
    ]
    annotations += [
        BoxAnnotation(scale_box(candidate.box.corners), status_label, AMBER)
        for candidate in answer.candidates[:1]
    ]
    for line_index, line in enumerate(wrap(result.case.text, 58)[:3]):
        annotations.append(
            BoxAnnotation(Box(0, 17 * (line_index + 1), 1, 1), line, (255, 255, 255))
        )
    return draw_annotations(resize_image(image, width, height), annotations)
