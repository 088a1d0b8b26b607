"""Detect transcripts of the robot's own speech.

A reply is a template ("Do you mean ... or ...?") around quoted phrases. A user may repeat a quoted
phrase but has no reason to repeat the template, so the template's words identify an echo.
"""

import re
from collections import deque
from collections.abc import Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import NamedTuple

from ros_refexp.core.language.tokenization import split_spoken_words

ECHO_WINDOW_S = 20.0
"""The maximum delay of an echo: the time to speak a reply, plus the time to transcribe it."""
_MIN_WORD_SIMILARITY = 0.75
"""The `difflib` ratio from which a transcribed word counts as a word of the reply."""
_MIN_MATCHED_FRACTION = 0.6
"""The minimum fraction of an echo's words that align with the reply."""


class _SpokenReply(NamedTuple):
    words: list[str]
    quoted_mask: list[bool]
    time_s: float


class EchoFilter:
    """Compares transcripts with the robot's replies of the last `ECHO_WINDOW_S` seconds."""

    def __init__(self) -> None:
        self._replies: deque[_SpokenReply] = deque(maxlen=8)

    def record_reply(self, text: str, quoted_phrases: Sequence[str], now: float) -> None:
        """Store the reply `text`. `quoted_phrases` are the parts that a user may also say."""
        words = split_spoken_words(text)
        quoted_mask = [False] * len(words)
        for phrase in map(split_spoken_words, quoted_phrases):
            for start in range(len(words)):
                if words[start : start + len(phrase)] == phrase:
                    quoted_mask[start : start + len(phrase)] = [True] * len(phrase)
        self._replies.append(_SpokenReply(words, quoted_mask, now))

    def is_echo(self, text: str, now: float) -> bool:
        """Return whether `text` is a recent reply, even a partial or misrecognized one."""
        words = split_spoken_words(re.sub(r"(?i)\bi meant?\b", "", text))
        return any(
            now - reply.time_s < ECHO_WINDOW_S and _is_transcript_of(words, reply)
            for reply in self._replies.copy()
        )


def _is_transcript_of(words: list[str], reply: _SpokenReply) -> bool:
    """Require more template characters than unmatched ones before the first quoted word."""
    if not 0 < len(words) <= 2 * len(reply.words):
        return False
    corrected = [
        next(iter(get_close_matches(word, reply.words, 1, _MIN_WORD_SIMILARITY)), word)
        for word in words
    ]
    blocks = SequenceMatcher(None, corrected, reply.words, autojunk=False).get_matching_blocks()
    is_quoted = {  # Keyed by the index in `words` of each aligned word.
        block.a + offset: reply.quoted_mask[block.b + offset]
        for block in blocks
        for offset in range(block.size)
    }
    quote_start = min((index for index in is_quoted if is_quoted[index]), default=len(words))
    template_length = sum(len(words[index]) for index in is_quoted if not is_quoted[index])
    unmatched_length = sum(
        len(words[index]) for index in range(quote_start) if index not in is_quoted
    )
    return template_length > unmatched_length and (
        len(is_quoted) >= _MIN_MATCHED_FRACTION * len(words)
    )
