"""Convert a command and a scene's cells to the head's inputs, in training and in inference."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros_refexp.core.command import Command, Role
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import apply_nms, normalize_boxes
from ros_refexp.core.common.colors import COLOR_WORDS
from ros_refexp.core.language.tokenization import ARTICLES
from ros_refexp.core.perception.scene import Cells

MAX_WORDS = 48
"""The maximum number of words in an expression, excluding articles."""
PAD_ID = 0
"""The word id of padding."""
UNKNOWN_ID = 1
"""The word id of a word that the head was not trained with."""
_DUPLICATE_IOU = 0.65
"""The IoU at which non-maximum suppression drops a candidate cell."""


class Slot(IntEnum):
    """The phrases that the text encoder embeds. It is accurate on phrases, not on sentences."""

    SUBJECT = 0
    NOUN = 1
    DEFINITE_SUBJECT = 2
    """The subject with an article, which detects presence better but ranks cells worse."""
    LANDMARK = 3
    SECOND_LANDMARK = 4
    EXCLUDED = 5


SLOT_ROLES = (
    (Role.MODIFIER, Role.NOUN),
    (Role.NOUN,),
    (Role.MODIFIER, Role.NOUN),
    (Role.LANDMARK,),
    (Role.SECOND_LANDMARK,),
    (Role.EXCLUDED,),
)
"""The roles whose words fill each `Slot`."""


def build_slot_phrases(command: Command) -> list[str]:
    """Return the text of each slot, empty where the command does not fill it."""
    phrases = [command.phrase(*roles) for roles in SLOT_ROLES]
    if phrases[Slot.DEFINITE_SUBJECT]:
        phrases[Slot.DEFINITE_SUBJECT] = f"the {phrases[Slot.DEFINITE_SUBJECT]}"
    for slot in (Slot.LANDMARK, Slot.SECOND_LANDMARK, Slot.EXCLUDED):
        if phrases[slot] in COLOR_WORDS:  # "The box behind the red one" means a red box.
            phrases[slot] = f"{phrases[slot]} {phrases[Slot.NOUN]}".strip()
    return phrases


def get_content_words(command: Command) -> list[tuple[str, Role]]:
    """Return the words other than articles, with their roles."""
    tagged_words = zip(command.words, command.roles, strict=True)
    return [(word, role) for word, role in tagged_words if word not in ARTICLES]


class WordIndex:
    """Maps the head's training words to ids. Other words act only through phrase embeddings."""

    def __init__(self, words: Sequence[str]) -> None:
        self._ids = {word: word_id for word_id, word in enumerate(words, UNKNOWN_ID + 1)}

    def encode_command(self, command: Command) -> tuple[Ints, Ints]:
        """Return word ids and roles, padded to `MAX_WORDS`."""
        words, roles = np.zeros((2, MAX_WORDS), np.int32)
        words[0] = UNKNOWN_ID
        for index, (word, role) in enumerate(get_content_words(command)[:MAX_WORDS]):
            words[index], roles[index] = self._ids.get(word, UNKNOWN_ID), role
        return words, roles


class Query(NamedTuple):
    """A command as head inputs. The field names are ONNX input names."""

    words: Ints
    roles: Ints
    phrases: Floats
    """`[len(Slot), 512]` text embeddings; zero for an empty slot."""


def select_candidate_cells(cells: Cells, query: Query, max_count: int) -> Ints:
    """Return up to `max_count` distinct cells that may be a target, distractor or landmark."""
    logits = cells.match_phrases(query.phrases)
    is_filled = query.phrases.any(axis=1)
    relative_logits = np.where(is_filled, logits - logits.max(axis=0), -np.inf)
    subject_scores = relative_logits[:, : Slot.LANDMARK].max(axis=1)
    landmark_scores = relative_logits[:, Slot.LANDMARK :].max(axis=1)
    # "Blue shirt" and "the left one" refer to an object whose category is not named.
    saliency = cells.objectness - cells.objectness.max()
    priority = np.logaddexp(
        np.logaddexp(subject_scores, 1.3 * landmark_scores - 1), 1.3 * saliency - 2
    )
    indices = np.argsort(-priority, kind="stable")[: 2 * max_count]
    return indices[apply_nms(cells.boxes[indices], priority[indices], _DUPLICATE_IOU)[:max_count]]


def build_head_inputs(
    cells: Cells, query: Query, size: tuple[int, int], distances: Floats, row_count: int
) -> dict[str, NDArray[Any]]:
    """Return the head's inputs, padded to `row_count`. `distances` are meters, or 0 if unknown."""

    def pad_rows(column: Floats) -> Floats:
        padded = np.zeros((row_count, *column.shape[1:]), np.float32)
        padded[: len(column)] = column
        return padded

    return query._asdict() | {
        "embeddings": pad_rows(cells.embeddings),
        "shift": pad_rows(cells.shift),
        "scale": pad_rows(cells.scale),
        "boxes": pad_rows(normalize_boxes(cells.boxes, size)),
        "objectness": pad_rows(cells.objectness),
        "colours": pad_rows(cells.colors),
        "distances": pad_rows(distances),
        "valid": pad_rows(np.ones(len(cells))),
        "aspect": np.array([size[0] / size[1]], np.float32),
    }
