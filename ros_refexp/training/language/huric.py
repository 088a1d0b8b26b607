"""Read HuRIC's spoken commands, split into a training half and a held-out half."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.jsonl import JsonlRow, read_rows
from ros_refexp.core.language.parser import Parser
from ros_refexp.core.language.tokenization import tokenize
from ros_refexp.training.language.examples import Example, Part, Token, assign_part

_FETCH_FRAMES = ("Taking", "Bringing")
"""The semantic frames that the parser is evaluated on."""
_TARGET_ELEMENT_TYPES = {
    **dict.fromkeys((*_FETCH_FRAMES, "Placing", "Giving", "Releasing"), ("Theme",)),
    "Manipulation": ("Entity",),
    "Locating": ("Sought_entity",),
    "Change_operational_state": ("Device",),
    "Closure": ("Containing_object", "Container_portal"),
    "Cotheme": ("Cotheme",),
}
"""For each frame, the element types that denote the target object."""
_LOCATION_ELEMENT_TYPES = {**dict.fromkeys(_FETCH_FRAMES, ("Source",)), "Locating": ("Ground",)}
"""For each frame, the element types that denote the target's current location."""
_MOTION_FRAMES = {"Motion", "Arriving", "Change_direction", "Cotheme"}
"""Frames labeled NO_OBJECT when they have no target element."""
_STATEMENT_FRAMES = {"Being_located", "Being_in_category"}
"""Frames labeled TALK."""
_PRONOUNS = {"it", "them", "one", "me", "us", "this", "that", "him", "her", "some"}
"""Element texts that describe no object."""


class FrameElement(NamedTuple):
    """A phrase with a semantic role in a frame, such as the Theme of Bringing."""

    frame: str
    type: str
    text: str
    head: str


class HuricCommand(NamedTuple):
    """A command with the names of its frames, and their elements."""

    sentence: str
    frames: set[str]
    elements: list[FrameElement]

    def select_elements(self, types_by_frame: Mapping[str, tuple[str, ...]]) -> list[FrameElement]:
        """Return the elements whose type is listed for their frame, excluding pronouns."""
        elements = (
            element
            for element in self.elements
            if element.type in types_by_frame.get(element.frame, ())
        )
        return [element for element in elements if element.text not in _PRONOUNS]


def is_huric_file(path: Path) -> bool:
    """Return whether the first row of a JSON Lines file has a "frames" field."""
    return any("frames" in row.fields for row in islice(read_rows(path), 1))


def read_split(path: Path, *, is_held_out: bool) -> list[HuricCommand]:
    """Read the training or the held-out half, assigned by the parity of each sentence's CRC-32."""
    commands = map(_parse_row, read_rows(path))
    return [
        command for command in commands if zlib.crc32(command.sentence.encode()) % 2 == is_held_out
    ]


def generate_examples(
    commands: list[HuricCommand], label_roles: Callable[[list[str]], list[Token]]
) -> Iterator[Example]:
    """Yield an example for each command whose frames identify one target, or imply none."""
    for command in commands:
        if any(
            not goal.text.startswith("to ")
            for goal in command.select_elements({"Bringing": ("Goal",)})
        ):
            continue  # "Bring the book on the table" usually gives a location, not a goal.
        words = _tokenize_sentence(command.sentence)
        tokens = [Token(word) for word in words]
        target_elements = command.select_elements(_TARGET_ELEMENT_TYPES)
        if len(target_elements) == 1:
            target_span = _find_span(words, target_elements[0].text.removeprefix("for "))
            for location in command.select_elements(_LOCATION_ELEMENT_TYPES):
                if (span := _find_span(words, location.text)).start == target_span.stop:
                    target_span = slice(target_span.start, span.stop)
            for goal in command.select_elements(dict.fromkeys(_TARGET_ELEMENT_TYPES, ("Goal",)))[
                :1
            ]:
                span = _find_span(words, goal.text)
                tokens[span] = assign_part(tokens[span], Part.GOAL)
            tokens[target_span] = label_roles(words[target_span])
            yield Example(Intent.FIND, tokens)
        elif not target_elements and command.frames <= _MOTION_FRAMES:
            yield Example(Intent.NO_OBJECT, tokens)
        elif command.frames <= _STATEMENT_FRAMES:
            yield Example(Intent.TALK, tokens)


def evaluate_parser(path: Path, parser: Parser) -> tuple[list[str], int]:
    """Return the misparsed held-out Taking and Bringing sentences, and the number evaluated.

    A parse is correct if its intent is FIND and the head of the first non-pronoun Theme is a head
    of the target noun phrase: its last word, or the last one before "of".
    """
    failed_sentences, command_count = [], 0
    for huric_command in read_split(path, is_held_out=True):
        for theme in huric_command.select_elements(dict.fromkeys(_FETCH_FRAMES, ("Theme",)))[:1]:
            try:
                command = parser.parse(huric_command.sentence)
            except InputError:
                command = Command(Intent.TALK)
            head_nouns = [tokenize(name)[-1:] for name in command.phrase(Role.NOUN).split(" of ")]
            command_count += 1
            if (
                command.intent is not Intent.FIND
                or _tokenize_sentence(theme.head)[-1:] not in head_nouns
            ):
                failed_sentences.append(huric_command.sentence)
    if not command_count:
        raise InputError(f"the held-out half of {path} has no Taking or Bringing command")
    return failed_sentences, command_count


def _parse_row(row: JsonlRow) -> HuricCommand:
    frames = row.get_field("frames", list)
    try:
        elements = [
            FrameElement(
                str(frame["name"]),
                str(element["type"]),
                str(element["text"]),
                str(element["head"] or element["text"]),
            )
            for frame in frames
            for element in frame["elements"]
        ]
        return HuricCommand(
            row.get_field("sentence", str), {frame["name"] for frame in frames}, elements
        )
    except (KeyError, TypeError) as error:
        message = 'a frame needs "name" and "elements", each with "type", "text" and "head"'
        raise row.build_error(message) from error


def _tokenize_sentence(text: str) -> list[str]:
    """Tokenize `text`, joining the contractions that HuRIC splits."""
    return tokenize(text.replace(" n't", "n't").replace(" '", "'"))


def _find_span(words: list[str], text: str) -> slice:
    """Return the first slice of `words` that equals `text`, or an empty slice if there is none."""
    phrase = _tokenize_sentence(text)
    spans = (slice(start, start + len(phrase)) for start in range(len(words)))
    return next((span for span in spans if words[span] == phrase), slice(0, 0))
