"""Split an utterance into tokens."""

import re

from ros_refexp.core.common.text import compose_accents

ARTICLES = frozenset(("the", "a", "an"))
"""Dropped from model input: they identify the data set of a phrase, not its target."""
PUNCTUATION = ".,;:!?()[]<>*\u266a"
"""Characters kept as tokens, because they mark clauses or noise. Others only separate words."""
_WORD_REGEX = r"[^\W_](?:[^\W_]|[\u0300-\u036f])*"
"""Letters and digits, with the combining accents that have no composed form."""
TOKEN_PATTERN = re.compile(rf"{_WORD_REGEX}(?:['\u2019]{_WORD_REGEX})*|[{re.escape(PUNCTUATION)}]")
"""Matches one word, with any internal apostrophes, or one punctuation character."""


def normalize_token(token: str) -> str:
    """Return `token` in the vocabulary's form: lower case, with ASCII apostrophes."""
    return token.lower().replace("\u2019", "'")


def is_word(token: str) -> bool:
    """Return whether `token` is a word rather than punctuation."""
    return token[0] not in PUNCTUATION


def tokenize(text: str) -> list[str]:
    """Split `text` into lower-case word and punctuation tokens."""
    return [normalize_token(match[0]) for match in TOKEN_PATTERN.finditer(compose_accents(text))]


def split_spoken_words(text: str) -> list[str]:
    """Split `text` into lower-case words, without punctuation or apostrophes."""
    return re.findall(_WORD_REGEX, re.sub("['\u2019]", "", compose_accents(text).lower()))
