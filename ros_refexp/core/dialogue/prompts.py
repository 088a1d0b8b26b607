"""Format the phrases that the robot speaks: a question's offers, and the user's request."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ros_refexp.core.command import Command
from ros_refexp.core.common.results import Description
from ros_refexp.core.dialogue.candidate_set import CandidateSet
from ros_refexp.core.dialogue.reply_parser import extract_sides


def disambiguate_offers(
    descriptions: Sequence[Description], noun: str, candidate_set: CandidateSet
) -> list[Description]:
    """Replace each ambiguous description by the candidate's position; all, if two conflict."""
    if len(candidate_set.candidate_boxes) == 1:
        return list(descriptions)
    pairs = [(offer, candidate_set.get_position(offer.box)) for offer in descriptions]
    phrases = [offer.expression for offer in descriptions if offer.unambiguous]
    fallback_sides = {position.side for offer, position in pairs if not offer.unambiguous}
    # "The leftmost mug" conflicts with the fallback "the mug on the left".
    conflicting_sides = fallback_sides & extract_sides(" ".join(phrases).split())
    has_conflict = len(set(phrases)) < len(phrases) or conflicting_sides
    return [
        offer
        if offer.unambiguous and not has_conflict
        else replace(offer, label=noun, expression=position.format_phrase(noun), unambiguous=False)
        for offer, position in pairs
    ]


def format_offers(offers: Sequence[Description]) -> list[str]:
    """Return each offer's phrase, with "one" for a repeated noun: "the red mug", "the blue one"."""
    first, *others = offers
    return [first.expression, *(_replace_repeated_noun(offer, first) for offer in others)]


def format_request(command: Command) -> str:
    """Return the description in `command` as a definite phrase from the robot's perspective."""
    words = [{"my": "your", "your": "my", "me": "you"}.get(word, word) for word in command.words]
    if words[:1] in (["a"], ["an"], ["the"], ["some"], ["any"]):
        words = words[1:]
    has_determiner = words[:1] in (["my"], ["your"], ["that"], ["this"], ["those"], ["these"])
    return " ".join(words if has_determiner else ["the", *words])


def _replace_repeated_noun(offer: Description, first: Description) -> str:
    is_repeated = offer.label == first.label and offer.expression != f"the {offer.label}"
    pattern = rf"\b{re.escape(offer.label)}\b"
    return re.sub(pattern, "one", offer.expression, count=1) if is_repeated else offer.expression
