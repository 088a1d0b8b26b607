"""Swap left and right, for a user who faces the camera or for a mirrored image."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ros_refexp.core.command import Command

_SIDE_PATTERN = re.compile(
    r"\b(left|right)(?=(?:most|hand|side)?\b)"
    # "Right behind the mug" names no side, though "on the right behind the mug" does.
    r"(?:(?<=left)|(?<=the right)|(?<=my right)|(?<=your right)|(?<=on right)|(?<=far right)"
    r"|(?! (?:next|behind|beside|by|in front|above|below|under|underneath|on top|there|here)\b))",
    re.IGNORECASE,
)
"""Matches "left" or "right" where it denotes a side."""


def swap_left_right(text: str) -> str:
    """Replace each "left" that denotes a side with "right", and vice versa."""
    return _SIDE_PATTERN.sub(lambda match: "right" if match[1].lower() == "left" else "left", text)


def mirror_command(command: Command) -> Command:
    """Return `command` with left and right swapped in its `words`."""
    words: Sequence[str] = swap_left_right(command.expression).split(" ") if command.words else ()
    return replace(command, words=tuple(words))
