"""Match a reply to a question's candidates: as an offered phrase, a position or a description."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.common.boxes import Box, match_boxes, stack_corners
from ros_refexp.core.common.colors import COLOR_WORDS
from ros_refexp.core.common.results import Answer, Candidate, Description, Status
from ros_refexp.core.dialogue.candidate_set import CandidateSet
from ros_refexp.core.dialogue.reply_parser import (
    ParsedReply,
    ReplyType,
    match_offered_phrase,
    parse_position,
)
from ros_refexp.core.language.composition import TaggedWords, build_command, tag_subject
from ros_refexp.core.language.tokenization import split_spoken_words

_MIN_POSITION_SCORE = 0.75
"""The minimum `CandidateSet.score_position` of a confident match."""
_MIN_DESCRIPTION_SCORE = 0.5
"""The minimum `CandidateSet.score_description` of a confident match."""
_COMPARISON_WORDS = frozenset(
    stem + suffix
    for stem in split_spoken_words("bigg larg small tall short near clos farth furth")
    for suffix in ("er", "est")
) | {"big", "large", "small", "little", "tall", "short", "near", "far", "front", "back"}
"""Words that are a complete reply on their own: "bigger" means "the bigger one"."""
_PRONOUNS = frozenset(("one", "ones", "thing", "object", "it"))
"""Words that replace the request's noun in a reply."""
_PREPOSITIONS = frozenset(
    split_spoken_words(
        "next near nearest closest beside by behind in on at under above with between to"
    )
)
"""A reply that starts with one of these omits "the one"."""


@dataclass(frozen=True)
class Question:
    """The state of one clarification question."""

    describe: Callable[[Box], Description]
    """Describes a box in the frame that the question is about."""
    noun: str
    """The request's noun, or "one" if it has none."""
    candidate_set: CandidateSet
    answer: Answer
    offers: tuple[Description, ...]
    """The offered descriptions of the first few of `answer.candidates`."""
    time_s: float
    """The time of the last turn."""
    is_resolved: bool = False
    """Once it is resolved, only a correction is accepted: "no, the other one"."""
    awaits_rephrasing: bool = False
    """The last reply had low confidence, and the robot asked for a different description."""

    @property
    def boxes(self) -> list[Box]:
        """The box of each candidate."""
        return [candidate.box for candidate in self.answer.candidates]

    @property
    def is_confirmation(self) -> bool:
        """True while a single candidate is offered. Rejecting it does not select another."""
        return len(self.offers) == 1 and not self.is_resolved

    @property
    def nouns(self) -> set[str]:
        """The words that name the candidates: the request's noun and the labels."""
        labels = [offer.label for offer in self.offers]
        labels += [candidate.label for candidate in self.answer.candidates]
        return set(split_spoken_words(" ".join((self.noun, *labels))))


class ReplyMatch(NamedTuple):
    """The candidates that a reply matches. Unless `is_confident`, only the most probable one."""

    question: Question
    """The question, with the reply's `goal_text` if it has one."""
    candidates: list[Candidate]
    is_confident: bool = True


def match_reply(
    question: Question, reply: ParsedReply, parse: Callable[[str], Command]
) -> ReplyMatch | None:
    """Match the non-empty `reply.words`. Return None if they do not answer `question`."""
    candidates = question.answer.candidates
    offered_phrases = [offer.expression for offer in question.offers]
    offer_index = match_offered_phrase(reply.words, offered_phrases, question.nouns)
    position = parse_position(reply.words, question.nouns)
    # A position that was offered as a fallback is unverified, so its repetition is still scored.
    if offer_index is not None and (position is None or question.offers[offer_index].unambiguous):
        return ReplyMatch(question, [candidates[offer_index]])
    if position is None:
        return _match_description(question, parse(_complete_fragment(reply.words)), reply)
    scores = question.candidate_set.score_position(position, question.boxes)
    best_index = int(scores.argmax())
    is_confident = scores[best_index] >= _MIN_POSITION_SCORE and offer_index in (None, best_index)
    return ReplyMatch(question, [candidates[best_index]], bool(is_confident))


def extract_nouns(command: Command) -> set[str]:
    """Return the NOUN words of `command` that are not pronouns."""
    return set(command.phrase(Role.NOUN).split()) - _PRONOUNS


def _complete_fragment(words: Sequence[str]) -> str:
    """Expand "red" to "the red one", and "by the laptop" to "the one by the laptop"."""
    text = " ".join(words)
    if words[0] in _PREPOSITIONS:
        return f"the one {text}"
    word = text.removeprefix("the ")
    return f"the {word} one" if word in COLOR_WORDS or word in _COMPARISON_WORDS else text


def _match_description(
    question: Question, command: Command, reply: ParsedReply
) -> ReplyMatch | None:
    """Ground `command` among the candidates, then score the match against the whole frame."""
    nouns, boxes, candidate_set = extract_nouns(command), question.boxes, question.candidate_set
    if command.intent is not Intent.FIND or not nouns <= question.nouns:
        return None
    goal_text = command.goal_text or question.answer.goal_text
    question = replace(question, answer=replace(question.answer, goal_text=goal_text))
    if nouns and reply.reply_type is ReplyType.PLAIN:
        unrestricted = candidate_set.ground(command, None)
        if unrestricted.box and not _match_candidates(unrestricted.candidates[:1], question):
            return None
    query = command if nouns else _insert_subject(command, tag_subject("", question.noun))
    # A single candidate is not passed as `among`: it would match any position, such as "left".
    answer = candidate_set.ground(query, boxes if boxes[1:] else None)
    if answer.status is Status.AMBIGUOUS:
        matches = _match_candidates(answer.candidates, question)
        return ReplyMatch(question, matches if len(matches) > 1 else [])
    if answer.status is not Status.FOUND:
        return None if nouns else ReplyMatch(question, [])
    if not (matches := _match_candidates(answer.candidates[:1], question)):
        return ReplyMatch(question, [])
    query = command if nouns else _insert_subject(command, candidate_set.subject)
    (score,) = candidate_set.score_description(query, [matches[0].box])
    return ReplyMatch(question, matches, bool(score >= _MIN_DESCRIPTION_SCORE))


def _insert_subject(command: Command, subject: TaggedWords) -> Command:
    """Replace the first pronoun, or append: "the red one" and "the red" give "the red mug"."""
    words = tuple(zip(command.words, command.roles, strict=True))
    index = next((i for i, word in enumerate(command.words) if word in _PRONOUNS), len(words))
    return build_command(words[:index] + subject + words[index + 1 :])


def _match_candidates(grounded: Sequence[Candidate], question: Question) -> list[Candidate]:
    """Return the question's candidates that are the same objects as `grounded`, once each."""
    grounded_boxes = stack_corners([candidate.box for candidate in grounded])
    indices = match_boxes(grounded_boxes, stack_corners(question.boxes)).tolist()
    return [question.answer.candidates[index] for index in dict.fromkeys(indices) if index >= 0]
