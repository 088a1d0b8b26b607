"""Parse an utterance into a `Command`: its intent, target description and goal."""

import re
from pathlib import Path

import numpy as np

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.paths import MODELS_DIRECTORY
from ros_refexp.core.common.text import compose_accents
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.language.tagger import SpanTag, Tagger, get_unknown_token
from ros_refexp.core.language.tokenization import (
    TOKEN_PATTERN,
    is_word,
    normalize_token,
    split_spoken_words,
    tokenize,
)
from ros_refexp.core.language.truncation import is_truncated

MAX_TEXT_LENGTH = 1000
"""Maximum length of a request, in characters after NFC normalization."""

_MAX_DECOMPOSED_LENGTH = 4 * MAX_TEXT_LENGTH
"""A character decomposes into at most four code points."""
_JSON_KEY_PATTERN = re.compile(r"""\{\s*["']\w+["']\s*:""")
"""Matches the opening brace and first key of a JSON object or a Python dict."""
_TRAILING_ANNOTATIONS_PATTERN = re.compile(r"(?:\s*(?:\[[^][]*\]|\([^()]*\))){1,4}\W*$")
"""Matches a speech recognizer's trailing noise labels: "[BLANK_AUDIO]", "(coughs)"."""
_INTENT_MARGINS = np.array([1.0 if intent is Intent.FIND else 0.0 for intent in Intent])
"""Logit margin that each intent must win by. A false target costs more than a missed request."""
_DEFINITE_DETERMINERS = frozenset(("the", "that", "this"))
"""Determiners that mark a following part name as a noun."""
_STATE_TAGS = np.array(
    [
        SpanTag.OUTSIDE,
        SpanTag.BEGIN_TARGET,
        SpanTag.TARGET,
        SpanTag.OUTSIDE,
        SpanTag.BEGIN_GOAL,
        SpanTag.GOAL,
        SpanTag.OUTSIDE,
    ]
)
"""Tag of each Viterbi state, in utterance order. A target may be interrupted: "the, um, cup"."""
_NEVER = -np.inf
"""Score of a forbidden transition."""
_RESUME = -1.0
"""Score of resuming an interrupted target span."""
_TRANSITION_SCORES = np.array(
    [
        [0, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER],
        [0, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER],
        [_NEVER, 0, 0, _RESUME, _NEVER, _NEVER, _NEVER],
        [_NEVER, 0, 0, 0, _NEVER, _NEVER, _NEVER],
        [_NEVER, 0, 0, 0, _NEVER, _NEVER, _NEVER],
        [_NEVER, _NEVER, _NEVER, _NEVER, 0, 0, _NEVER],
        [_NEVER, _NEVER, _NEVER, _NEVER, 0, 0, 0],
    ]
)
"""Log score of the transition to each state (row) from each state (column)."""


class Parser:
    """Parses English commands and descriptions. Thread-safe."""

    def __init__(self, weights: Path | None = None) -> None:
        """Load the tagger checkpoint `weights`, or the default one. Raises ModelError."""
        self._tagger = Tagger(weights or MODELS_DIRECTORY / "tagger.safetensors")
        vocabulary = Vocabulary.load()
        part_names = np.array(vocabulary.names)[vocabulary.kinds == NameKind.PART].tolist()
        self._untagged_part_names = {
            name
            for name in part_names
            if not _has_target_noun(self._run_tagger(f"the {name}"), name)
        }
        """Part names never tagged as the target, from training on "take the mug by the handle"."""

    def parse(self, text: str) -> Command:
        """Parse an utterance. Raises InputError for invalid text or a truncated request."""
        command = self.tag_text(text)
        if command.intent is Intent.FIND and _is_truncated_request(text, command):
            raise InputError("the request ends in the middle of a phrase: say it again in full")
        return command

    def tag_text(self, text: str) -> Command:
        """Parse a text that is known to be complete, such as a labeled training case."""
        validate_text(text)
        text = compose_accents(text)
        command = self._run_tagger(text)
        has_noun = command.intent is Intent.FIND and command.phrase(Role.NOUN)
        if has_noun or command.intent is Intent.STOP:
            return command
        words = tokenize(text)
        for index, word in enumerate(words):
            if word in self._untagged_part_names and _DEFINITE_DETERMINERS.intersection(
                words[:index][-3:]
            ):
                retagged = self._run_tagger(text, masked_word=word)
                drops_prohibition = (
                    command.intent is Intent.FORBID and retagged.intent is Intent.FIND
                )
                return (
                    retagged
                    if _has_target_noun(retagged, word) and not drops_prohibition
                    else command
                )
        return command

    def _run_tagger(self, text: str, masked_word: str = "") -> Command:
        """Tag `text`, treating `masked_word` as out of vocabulary so that only context tags it."""
        tokens = list(TOKEN_PATTERN.finditer(text))
        word_indices = np.flatnonzero([is_word(token[0]) for token in tokens])
        if not len(word_indices):
            return Command(Intent.TALK)
        normalized_tokens = (normalize_token(token[0]) for token in tokens)
        logits = self._tagger(
            [
                get_unknown_token(token) if token == masked_word else token
                for token in normalized_tokens
            ]
        )
        words = [tokens[index] for index in word_indices]
        span_tags = _decode_span_tags(logits.span_tags[word_indices])
        roles = logits.roles[word_indices].argmax(axis=1)
        target_indices = np.flatnonzero(
            (span_tags == SpanTag.BEGIN_TARGET) | (span_tags == SpanTag.TARGET)
        )
        goal_indices = np.flatnonzero(span_tags >= SpanTag.BEGIN_GOAL)
        intent = list(Intent)[int((logits.intent - _INTENT_MARGINS).argmax())]
        if intent is Intent.FIND and not len(target_indices):
            intent = Intent.NO_OBJECT
        elif intent is Intent.TALK:
            target_indices = np.arange(len(words))
        return Command(
            intent,
            tuple(normalize_token(words[index][0]) for index in target_indices),
            tuple(Role(role) for role in roles[target_indices]),
            text[words[goal_indices[0]].start() : words[goal_indices[-1]].end()]
            if len(goal_indices)
            else "",
        )


def validate_text(text: str) -> None:
    """Raise InputError if a request is empty, too long, or a speech recognizer's raw JSON."""
    if _JSON_KEY_PATTERN.search(text, 0, MAX_TEXT_LENGTH):
        raise InputError('the request is JSON: send only the transcript, such as its "text" field')
    if len(text) > _MAX_DECOMPOSED_LENGTH or len(compose_accents(text)) > MAX_TEXT_LENGTH:
        raise InputError(
            f"the request has {len(text):,} characters and the limit is {MAX_TEXT_LENGTH:,}: "
            "say it in fewer words"
        )
    if not text.strip():
        raise InputError('the request is empty: say what to look for, such as "the red mug"')


def _is_truncated_request(text: str, command: Command) -> bool:
    words = split_spoken_words(_TRAILING_ANNOTATIONS_PATTERN.sub("", text))
    description = split_spoken_words(command.expression)
    start_indices = (
        index
        for length in (len(description), 1)  # A hesitation can interrupt the description.
        for index in range(len(words))
        if words[index : index + length] == description[:length]
    )
    start_index = next(start_indices, 0)
    return is_truncated(words[start_index:], words[:start_index])


def _has_target_noun(command: Command, noun: str) -> bool:
    """Return whether `command` is a FIND or FORBID whose target noun ends with `noun`."""
    has_target = command.intent in (Intent.FIND, Intent.FORBID)
    return has_target and command.phrase(Role.NOUN).endswith(noun)


def _decode_span_tags(logits: Floats) -> Ints:
    """Viterbi-decode `[words, span tags]` logits into at most one target and one goal span."""
    scores = [_TRANSITION_SCORES[0]]
    for emission_scores in logits[:, _STATE_TAGS]:
        scores.append(emission_scores + (scores[-1] + _TRANSITION_SCORES).max(axis=1))
    path = [scores[-1].argmax()]
    for score in scores[-2:0:-1]:
        path.append((score + _TRANSITION_SCORES[path[-1]]).argmax())
    return _STATE_TAGS[path[::-1]]
