"""The labeled utterance type that all sources of training sentences produce."""

from enum import Enum, auto
from typing import NamedTuple

from ros_refexp.core.command import Intent, Role


class Part(Enum):
    """The span of an utterance that a token belongs to. Member names are grammar labels."""

    REST = auto()
    TARGET = auto()
    GOAL = auto()


class Token(NamedTuple):
    """A labeled word or punctuation token. `role` applies only where `part` is TARGET."""

    text: str
    role: Role = Role.OTHER
    part: Part = Part.REST


class Example(NamedTuple):
    """An utterance with its intent and token labels."""

    intent: Intent
    tokens: list[Token]


def assign_part(tokens: list[Token], part: Part) -> list[Token]:
    """Return copies of `tokens` that belong to `part`."""
    return [Token(token.text, token.role, part) for token in tokens]
