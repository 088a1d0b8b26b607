"""Detect an utterance that the speech recognizer ended in the middle of a phrase.

"Pick up the can on" lacks the words that identify the can. Only function words are examined: an
utterance is truncated if its last word requires a complement.
"""

import re
from collections.abc import Sequence

from ros_refexp.core.language.tokenization import split_spoken_words


def _make_word_set(text: str) -> frozenset[str]:
    return frozenset(split_spoken_words(text))


_HESITATIONS = _make_word_set("um umm uh uhh er erm ah hmm unk")
"""Fillers, which are ignored."""
_NON_FINAL_WORDS = _make_word_set(
    "the an my your our their and or but because than very not which whose that's who's"
)
"""Words that cannot end a complete utterance."""
_PREPOSITIONS = _make_word_set(
    "of on in at to from by for into onto with without beside between under toward towards "
    "against atop among near"
)
"""Prepositions that require an object. Excludes those that are also adverbs, such as "behind"."""
_NOUN_PHRASE_INTRODUCERS = _PREPOSITIONS | _make_word_set(
    "behind above below beneath underneath inside like and or not is"
)
"""Words after which a noun phrase is a complement, not the subject of a new clause."""
_DETERMINERS = _make_word_set("the a an my your his her our their that this")
"""Words that start a noun phrase."""
_COPULAS = _make_word_set("is are was were")
"""Finite forms of "to be"."""
_RELATIVE_PRONOUNS = _make_word_set("that which who")
"""Words that start a relative clause."""
_SUBJECTS = _make_word_set("i you he she we they i'm you're he's she's they're")
"""Subject pronouns and their contractions."""
_POSSESSION_WORDS = _make_word_set("with without no has have having wearing")
"""Words that introduce a part, content or garment of an object."""
_COMPLETE_ENDING_PATTERN = re.compile(
    r"\b(?:in between|(?:near|close) by|(?:head|straight|switched|turned) on|plugged in"
    r"|(?:turn|switch) (?:it|them) on|plug (?:it|them) in|where .*(?:get|got|go|gone) to)$"
)
"""Matches idioms that end in a preposition and are complete."""
_PARTICLE_VERBS = {
    "on": _make_word_set("turn switch power try screw"),
    "in": _make_word_set("plug screw"),
}
"""The phrasal verbs that take each particle."""


def is_truncated(description: Sequence[str], prefix: Sequence[str] = ()) -> bool:
    """Return whether an utterance ends in the middle of a phrase.

    `description` holds the words from the start of the target's description to the end of the
    utterance, and `prefix` the words before those, both as returned by `split_spoken_words`.
    """
    words = [word for word in description if word not in _HESITATIONS]
    if not words:
        return False
    if words[-1] not in _PREPOSITIONS:
        return words[-1] in _NON_FINAL_WORDS or _requires_complement(words, prefix)
    return not (
        _COMPLETE_ENDING_PATTERN.search(" ".join((*prefix, *words)))
        # "Turn the lamp on" is complete, and "turn on the lamp on" is not.
        or _PARTICLE_VERBS.get(words[-1], frozenset()).intersection(prefix[-1:])
        or _ends_possession_phrase(words)
        or _has_stranded_preposition(words)
    )


def _requires_complement(words: Sequence[str], prefix: Sequence[str]) -> bool:
    """Examine a last word that can end a complete phrase: "bin A", "where the cup is"."""
    previous_word, last_word = ["", *words][-2:]
    if last_word in _COPULAS:
        return not {"where", "whatever"}.intersection((*prefix, *words))
    return {
        "a": previous_word in _NOUN_PHRASE_INTRODUCERS | _POSSESSION_WORDS
        or previous_word.endswith("ing"),
        "has": previous_word in _RELATIVE_PRONOUNS,
        "then": previous_word == "and",
        "next": not prefix and previous_word not in ("", "the"),  # "Take the cup next" is complete.
        "that": words[0] in _DETERMINERS
        and len(words) > 2
        and previous_word not in _NOUN_PHRASE_INTRODUCERS
        and _SUBJECTS.isdisjoint(words),
    }.get(last_word, False)


def _ends_possession_phrase(words: Sequence[str]) -> bool:
    """Match "the one with the lid on", but not "the one with the lid next to the cup on"."""
    connectives = [
        word for word in words[:-2] if word in _PREPOSITIONS or word in _POSSESSION_WORDS
    ]
    is_possession = bool(connectives) and connectives[-1] in _POSSESSION_WORDS
    return is_possession and words[-1] in ("on", "in", "under") and words[-2] not in _COPULAS


def _has_stranded_preposition(words: Sequence[str]) -> bool:
    """Match a clause with its own subject: "the tray the cup is on", not "the cup that is on"."""
    ends_in_verb = len(words) > 2 and words[-2].endswith(("ing", "ed", "s"))
    is_stranded = False
    for previous_word, word, next_word in zip(words, words[1:], words[2:], strict=False):
        starts_subject = word in _DETERMINERS and previous_word not in _NOUN_PHRASE_INTRODUCERS
        if word in ("and", "then", "mean", "meant"):  # A new clause starts.
            is_stranded = False
        elif word in _COPULAS:
            is_stranded |= previous_word not in _RELATIVE_PRONOUNS and previous_word != "it"
        elif starts_subject:
            is_stranded |= ends_in_verb and next_word not in _COPULAS
        else:
            is_stranded |= word in _SUBJECTS or word == "being"
    return is_stranded
