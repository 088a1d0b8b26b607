"""Read JSON Lines, with errors that name the file and the line number."""

import gzip
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import convert_to_corners
from ros_refexp.core.common.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class JsonlRow:
    """One line and its location. Parsing is lazy, so an invalid row need not abort the run."""

    text: str
    path: Path
    line_number: int

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The line's JSON object."""
        try:
            fields = json.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise self.build_error(f"not one JSON object: {error}") from error
        if not isinstance(fields, dict):
            raise self.build_error("each line must be one JSON object")
        return fields

    def build_error(self, cause: object) -> InputError:
        """Return an `InputError` for `cause`, prefixed with the path and the line number."""
        return InputError(f"{self.path}:{self.line_number}: {cause}")

    def get_field(self, name: str, expected_type: type[T], default: T | None = None) -> T:
        """Return the field `name`, of `expected_type`. It is required unless it has a `default`."""
        value = self.fields.get(name)
        value = default if value is None else value
        if not isinstance(value, expected_type):
            actual = "missing" if value is None else f"{value!r:.60}"
            raise self.build_error(
                f'"{name}" must be of type {expected_type.__name__}, but is {actual}'
            )
        return value

    def parse_boxes(self, boxes: list[Any]) -> Floats:
        """Validate a list of `[x, y, width, height]`, and return the `[N, 4]` corners."""
        try:
            xywh = np.array(boxes, np.float32).reshape(len(boxes), 4)
        except (TypeError, ValueError) as error:
            raise self.build_error(f"a box is [x, y, width, height], not {boxes!r:.80}") from error
        if not np.isfinite(xywh).all() or (xywh[:, 2:] < 0).any():
            raise self.build_error(
                f"a box needs finite numbers and no negative size: {boxes!r:.80}"
            )
        return convert_to_corners(xywh)


def read_rows(path: Path) -> Iterator[JsonlRow]:
    """Yield the rows of a JSON Lines file, gzipped or not. Blank lines are skipped."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):
                if line.strip():
                    yield JsonlRow(line, path, line_number)
    except (OSError, EOFError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 JSON Lines: {error}") from error
