"""Run a JSON Lines file of cases, and format result records as text."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.jsonl import JsonlRow, read_rows
from ros_refexp.core.common.results import (
    Answer,
    JsonRecord,
    Status,
    serialize_answer,
    serialize_description,
)
from ros_refexp.core.perception.scene import Scene
from ros_refexp.pipeline import Pipeline, read_image


def format_record(record: JsonRecord) -> str:
    """Format `record` as one human-readable line."""
    box = f"  {list(record['box'])}" if record.get("box") else ""
    if "error" in record:
        return f"error  {record['error']}"
    if "status" in record:
        return f"{record['status']}{box}  {record['confidence']:.2f}  {record['message']}"
    warning = "" if record["unambiguous"] else "  (could be mistaken for another)"
    return f"{record['expression']}{box}  {record['confidence']:.2f}{warning}"


def ground_cases(pipeline: Pipeline, cases_path: Path) -> Iterator[JsonRecord]:
    """Ground each row's `text` in its `image`."""

    def ground_row(scene: Scene, row: JsonlRow) -> JsonRecord:
        return serialize_answer(pipeline.ground(scene, pipeline.parse(row.get_field("text", str))))

    def build_failure_record(cause: str) -> JsonRecord:
        return serialize_answer(Answer(Status.BAD_REQUEST, cause))

    return _process_rows(pipeline, cases_path, ground_row, build_failure_record)


def describe_cases(pipeline: Pipeline, cases_path: Path) -> Iterator[JsonRecord]:
    """Describe the object in each row's `bbox`."""

    def describe_row(scene: Scene, row: JsonlRow) -> JsonRecord:
        (corners,) = row.parse_boxes([row.get_field("bbox", list)])
        left, top, right, bottom = map(round, corners.tolist())
        box = Box(left, top, right - left, bottom - top)
        return serialize_description(pipeline.describe(scene, box)[0])

    def build_failure_record(_: str) -> JsonRecord:
        return {"expression": "", "unambiguous": False, "confidence": 0.0}

    return _process_rows(pipeline, cases_path, describe_row, build_failure_record)


def _process_rows(
    pipeline: Pipeline,
    cases_path: Path,
    process_row: Callable[[Scene, JsonlRow], JsonRecord],
    build_failure_record: Callable[[str], JsonRecord],
) -> Iterator[JsonRecord]:
    """Yield one record per row. An invalid row's record has an `error`, and the run continues."""

    @lru_cache(maxsize=1)
    def load_scene(image_path: str) -> Scene:
        relative_path = cases_path.parent / image_path
        return pipeline.see(
            read_image(relative_path if relative_path.exists() else Path(image_path).expanduser())
        )

    for row in read_rows(cases_path):
        try:
            yield process_row(load_scene(row.get_field("image", str)), row)
        except (InputError, OSError) as error:
            cause = str(
                error if str(error).startswith(f"{cases_path}:") else row.build_error(error)
            )
            yield build_failure_record(cause) | {"error": cause}
