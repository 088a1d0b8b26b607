"""The result types of grounding and description, and their JSON form."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import Box

JsonRecord = dict[str, Any]


class Status(IntEnum):
    """The outcome of a request. The values are those of the `Target` message."""

    NOT_FOUND = 0
    FOUND = 1
    AMBIGUOUS = 2
    LOST = 3
    NO_IMAGE = 4
    BAD_REQUEST = 5


@dataclass(frozen=True)
class Candidate:
    """An object that the expression may refer to."""

    box: Box
    label: str
    score: float
    """The probability that it is the target."""
    is_person: bool = False
    """True for a person or a body part, which is never a grasp target."""
    object_id: int = field(default=0, compare=False)
    """The tracker's id for the object; 0 without a tracker, or if the object is not listed."""


@dataclass(frozen=True)
class Answer:
    """The result of grounding one text."""

    status: Status
    message: str
    confidence: float = 0.0
    """The probability that the top candidate is the expression's unique target."""
    candidates: tuple[Candidate, ...] = ()
    """Top candidate first, for any status. When AMBIGUOUS, the objects to choose between."""
    goal_text: str = ""
    used_fine_grid: bool = False
    attention: Floats | None = field(default=None, repr=False, compare=False)
    """`[N, 5]`: the corners and the attention weight of each merged candidate."""
    match_probabilities: Floats = field(
        default_factory=lambda: np.zeros((0, 5)), repr=False, compare=False
    )
    """`[M, 5]`: the corners of each distinct object, and its probability of matching the text."""

    @property
    def box(self) -> Box | None:
        """The target's box, or None unless it was FOUND."""
        return self.candidates[0].box if self.status is Status.FOUND else None


@dataclass(frozen=True)
class Description:
    """A referring expression for one object."""

    box: Box
    label: str
    expression: str
    unambiguous: bool
    """True only if grounding `expression` returns this object as FOUND."""
    confidence: float


def serialize_answer(answer: Answer) -> JsonRecord:
    """Convert `answer` to a JSON-serializable record."""
    return {
        "status": answer.status.name.lower(),
        "box": answer.box,
        "confidence": round(answer.confidence, 4),
        "message": answer.message,
        "candidates": [candidate.box for candidate in answer.candidates],
        "goal_text": answer.goal_text,
    }


def serialize_description(description: Description) -> JsonRecord:
    """Convert `description` to a JSON-serializable record."""
    return {
        "expression": description.expression,
        "unambiguous": description.unambiguous,
        "confidence": round(description.confidence, 4),
        "box": description.box,
        "label": description.label,
    }
