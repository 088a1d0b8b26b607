"""Parse a reply to "Do you mean ...?" by its words alone, without the grounder."""

import re
from collections.abc import Iterable, Sequence, Set
from enum import Enum
from typing import NamedTuple

from ros_refexp.core.language.tokenization import split_spoken_words
from ros_refexp.core.language.truncation import is_truncated
from ros_refexp.core.spatial.ordinals import MIDDLE, ORDINALS, OrdinalPosition

_RANKS = {word: rank for rank, word in enumerate(ORDINALS)} | {
    "1st": 0,
    "2nd": 1,
    "3rd": 2,
    "4th": 3,
    "former": 0,
    "latter": -1,
    "last": -1,
}
"""The index that each ordinal word denotes."""
_SIDES = {
    **dict.fromkeys(("left", "leftmost"), "left"),
    **dict.fromkeys(("right", "rightmost"), "right"),
    **dict.fromkeys(("top", "topmost", "upper", "higher", "highest"), "top"),
    **dict.fromkeys(("bottom", "lower", "lowest"), "bottom"),
    **dict.fromkeys(("middle", "centre", "center"), MIDDLE),
}
"""The `OrdinalPosition.side` that each position word denotes."""
_STOP_WORDS = frozenset(
    split_spoken_words("the a one ones that thats is its on at in to from of side hand most")
)
"""Words that do not distinguish candidates."""
_FILLER_PATTERN = re.compile(
    r"\b(?:u+h+|u+m+|e+r+m?|oh|hm+|well|sorry|please|thanks|thank you|robot|actually"
    r"|i (?:meant?|said|want|need|think)|id like)\b"
)
"""Hesitations and polite phrases, which are removed before parsing."""
_YES_NO_PATTERN = re.compile(
    r"(?P<yes>(?:yes|yeah|yep|yup|sure|ok|okay|correct|exactly|thats (?:right|it|the one)"
    r"|(?:that|this) one$)\b ?)*"
    r"(?P<no>(?:no|nope|nah|wrong(?: one)?|not (?:that|this)(?: one|$))\b ?)*(?P<negated>not )?"
)
"""The affirmations, rejections and negation that start a reply. It matches any text."""


class ReplyType(Enum):
    """The class of a reply, by its first words. PLAIN has no yes, no or negation."""

    PLAIN = "plain"
    YES = "yes"
    NO = "no"
    NOT = "not"
    """The description that follows is excluded: "not the red one"."""
    OTHER = "other"
    NEITHER = "neither"
    EITHER = "either"


_FULL_REPLY_PATTERNS = {
    ReplyType.OTHER: re.compile(
        r"(?:\w+ ){0,3}?(?:the other|another|a different)(?: \w+)?|other one"
    ),
    ReplyType.NEITHER: re.compile(r"(?:neither|none)(?: one)?(?: of (?:them|those|these))?"),
    ReplyType.EITHER: re.compile(
        r"(?:either|any|anyone|whichever)(?: one)?(?: of (?:them|those|these))?"
        r"(?: is fine| will do)?|(?:it )?doesnt matter|(?:i )?dont (?:care|mind)"
    ),
}
"""The reply types that a pattern identifies if it matches all the text after the prefix."""


class ParsedReply(NamedTuple):
    """A reply without fillers: its type, and the words that describe an object."""

    reply_type: ReplyType
    words: list[str]


def parse_reply(text: str, nouns: Set[str]) -> ParsedReply:
    """Parse `text`. `nouns` are the words that name the candidates."""
    cleaned = " ".join(_FILLER_PATTERN.sub("", " ".join(split_spoken_words(text))).split())
    prefix = _YES_NO_PATTERN.match(cleaned)
    assert prefix is not None
    remainder = cleaned[prefix.end() :]
    words = remainder.split()
    if is_truncated(words):  # "The second from the" selects nothing.
        return ParsedReply(ReplyType.PLAIN, [])
    if prefix["negated"]:
        return ParsedReply(ReplyType.NOT, words)
    for reply_type, pattern in _FULL_REPLY_PATTERNS.items():
        head_words = {"one", "other", "another", *nouns}
        if pattern.fullmatch(remainder) and (
            reply_type is not ReplyType.OTHER or words[-1] in head_words
        ):
            return ParsedReply(reply_type, [])
    if words or not cleaned:
        return ParsedReply(ReplyType.PLAIN, words)
    return ParsedReply(ReplyType.NO if prefix["no"] else ReplyType.YES, [])


def match_offered_phrase(
    words: Sequence[str], offered_phrases: Sequence[str], nouns: Set[str]
) -> int | None:
    """Return the index of the offer that `words` quote or select by an ordinal, or None."""
    reply_words = set(words) - _STOP_WORDS
    offer_word_sets = [set(split_spoken_words(phrase)) - _STOP_WORDS for phrase in offered_phrases]
    content_words = reply_words - nouns
    if (
        exact_index := _find_unique_index(
            [content_words == phrase - nouns for phrase in offer_word_sets]
        )
    ) is not None and content_words:
        return exact_index
    if len(offered_phrases) < 2 or extract_sides(content_words):
        return None
    # "The laptop", after "the mug next to the laptop", is a new request for the laptop.
    is_landmark = words[0] == "the" and any(
        phrase.endswith(" ".join(("", *words))) for phrase in offered_phrases
    )
    if (
        subset_index := _find_unique_index([reply_words <= phrase for phrase in offer_word_sets])
    ) is not None and reply_words:
        return None if is_landmark else subset_index
    if (
        len(content_words) == 1
        and (rank := _RANKS.get(content_words.pop())) is not None
        and rank < len(offered_phrases)
    ):
        return rank % len(offered_phrases)
    return None


def parse_position(words: Sequence[str], nouns: Set[str]) -> OrdinalPosition | None:
    """Parse "left", "middle" or "second from the right". Return None for any other content."""
    content_words = set(words) - _STOP_WORDS - nouns - {"far", "my", "your"}
    sides = list(extract_sides(content_words))
    ranks = [_RANKS[word] for word in content_words if word in _RANKS] or [0]
    if len(sides) != 1 or len(ranks) != 1 or content_words - _SIDES.keys() - _RANKS.keys():
        return None
    return OrdinalPosition(sides[0], 0 if sides[0] == MIDDLE else max(ranks[0], 0))


def extract_sides(words: Iterable[str]) -> set[str]:
    """Return the canonical sides that `words` name: "upper" gives "top"."""
    return {_SIDES[word] for word in words if word in _SIDES}


def repeats_reply(phrase: str, words: Sequence[str], nouns: Set[str]) -> bool:
    """Return whether `phrase` uses the same cue as `words`, so confirming it adds no evidence."""
    reply_words, phrase_words = set(words) - _STOP_WORDS - nouns, set(split_spoken_words(phrase))
    return bool(
        reply_words & phrase_words or (extract_sides(reply_words) and extract_sides(phrase_words))
    )


def _find_unique_index(matches: Sequence[bool]) -> int | None:
    return matches.index(True) if sum(matches) == 1 else None
