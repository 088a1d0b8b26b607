"""The dialogue state machine: report each answer, ask about an AMBIGUOUS one, apply the reply."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Description, Status
from ros_refexp.core.dialogue.candidate_set import CandidateSet, GroundCallback
from ros_refexp.core.dialogue.echo_filter import ECHO_WINDOW_S, EchoFilter
from ros_refexp.core.dialogue.prompts import disambiguate_offers, format_offers, format_request
from ros_refexp.core.dialogue.reply_parser import ParsedReply, ReplyType, parse_reply, repeats_reply
from ros_refexp.core.dialogue.reply_resolver import Question, ReplyMatch, extract_nouns, match_reply
from ros_refexp.core.language.composition import tag_subject

_MAX_OFFERS = 3
"""The maximum number of candidates that one question describes."""
_REMAINDER_OFFER = "another one"
"""The last offer of a question that has more than `_MAX_OFFERS` candidates."""
_ALL_REJECTED_MESSAGE = "none of the candidates was the one meant"
"""The NOT_FOUND message after the user has rejected every candidate."""


class DialogueCallbacks(NamedTuple):
    """The pipeline's operations, bound to one frame."""

    ground: GroundCallback
    describe: Callable[[Box], Description]


class Turn(NamedTuple):
    """An answer and the text to speak. Nothing is spoken if `reply` is empty."""

    answer: Answer
    reply: str


class Dialogue:
    """One conversation. It reads no clock: each `now` is in seconds on one monotonic clock.

    Pass each utterance to `is_echo`, then to `resolve_reply`. If neither accepts it, ground it as
    a new request and pass the answer to `respond_to_request`.
    """

    def __init__(
        self, parse: Callable[[str], Command], timeout: float = 30.0, facing: bool = False
    ) -> None:
        self._parse, self._timeout_s, self._facing = parse, timeout, facing
        self._echo_filter = EchoFilter()
        self._question: Question | None = None
        self._last_report = ("", -np.inf)
        """The phrase and the time of the last `_report_result` call."""

    def is_echo(self, text: str, now: float) -> bool:
        """Return whether `text` is a transcript of one of the robot's recent replies."""
        return self._echo_filter.is_echo(text, now)

    def record_reply(self, text: str, now: float, quoted_phrases: Sequence[str] = ()) -> str:
        """Register `text`, which is about to be spoken, with the echo filter, and return it."""
        self._echo_filter.record_reply(text, quoted_phrases, now)
        return text

    def cancel_question(self) -> None:
        """Close the open question, if there is one."""
        self._question = None

    def get_open_answer(self, now: float) -> Answer | None:
        """Return the ambiguous answer that the open question is about, if there is one at `now`."""
        question = self._get_open_question(now)
        return question.answer if question else None

    def is_refusal(self, text: str, now: float) -> bool:
        """Return whether `text` only declines what a question offers, as "not that one" does."""
        question = self._question
        if question is None or now - question.time_s > self._timeout_s:
            return False
        reply = parse_reply(text, question.nouns)
        return reply.reply_type is not ReplyType.PLAIN and not reply.words

    def respond_to_request(
        self, command: Command, answer: Answer, callbacks: DialogueCallbacks, now: float
    ) -> Turn:
        """Return the turn for a new request. An AMBIGUOUS `answer` opens a question."""
        self.cancel_question()
        if answer.status is Status.AMBIGUOUS:
            noun = command.phrase(Role.NOUN) or "one"
            subject = tag_subject(command.phrase(Role.MODIFIER), noun)
            boxes = tuple(candidate.box for candidate in answer.candidates)
            candidate_set = CandidateSet(
                callbacks.ground, subject, boxes, answer.match_probabilities, self._facing
            )
            question = Question(callbacks.describe, noun, candidate_set, answer, (), now)
            return self._ask_question(question, answer.candidates, now)
        if answer.status not in (Status.FOUND, Status.NOT_FOUND):
            return Turn(answer, "")
        prefix = "I found" if answer.status is Status.FOUND else "I don't see"
        return Turn(answer, self._report_result(prefix, format_request(command), now))

    def resolve_reply(self, text: str, now: float) -> Turn | None:
        """Apply `text` as the reply to the open question. Return None if it is not a reply."""
        if (question := self._get_open_question(now)) is None:
            return None
        reply = parse_reply(text, question.nouns)
        if question.is_resolved and reply.reply_type not in (ReplyType.NO, ReplyType.OTHER):
            return None
        if not reply.words:
            return self._handle_yes_no_reply(question, reply.reply_type, now)
        match = match_reply(question, reply, self._parse)
        return None if match is None else self._handle_match(match, reply, now)

    def _get_open_question(self, now: float) -> Question | None:
        """Return the open question, or cancel it and return None if it has timed out."""
        if (question := self._question) and now - question.time_s > self._timeout_s:
            self.cancel_question()
        return self._question

    def _handle_match(self, match: ReplyMatch, reply: ParsedReply, now: float) -> Turn:
        """Select the single candidate that `match` leaves, or ask again."""
        question, remaining, is_confident = match
        candidates = question.answer.candidates
        if not is_confident:
            return self._request_confirmation(question, remaining[0], reply, now)
        if reply.reply_type is ReplyType.NOT and remaining:
            if len(candidates) == 1:
                return self._abandon_question(_ALL_REJECTED_MESSAGE, now)
            remaining = [candidate for candidate in candidates if candidate not in remaining]
            if question.is_confirmation:
                return self._ask_question(question, remaining or candidates, now)
        # A candidate that the question did not offer must be confirmed before it becomes FOUND.
        if len(remaining) == 1 and remaining[0] in candidates[:_MAX_OFFERS]:
            return self._select_candidate(question, remaining[0], now)
        if len(remaining) > 1:
            candidate_set = question.candidate_set.exclude_candidates(
                [candidate.box for candidate in candidates if candidate not in remaining]
            )
            question = replace(question, candidate_set=candidate_set)
        return self._ask_question(question, remaining or candidates, now)

    def _request_confirmation(
        self, question: Question, best: Candidate, reply: ParsedReply, now: float
    ) -> Turn:
        """Offer `best` in words that `reply` did not use, or ask for a different description."""
        offer = question.describe(best.box)
        is_informative = offer.unambiguous and not repeats_reply(
            offer.expression, reply.words, question.nouns
        )
        if is_informative and reply.reply_type is not ReplyType.NOT:
            others = [candidate for candidate in question.answer.candidates if candidate != best]
            return self._ask_question(question, [best, *others], now, max_offers=1)
        if question.awaits_rephrasing:
            return self._abandon_question("the replies did not single out a candidate", now)
        prompt = self.record_reply(
            "I am not sure which you mean. Can you describe it differently?", now
        )
        answer = replace(question.answer, message=prompt)
        self._question = replace(question, answer=answer, time_s=now, awaits_rephrasing=True)
        return Turn(answer, prompt)

    def _abandon_question(self, message: str, now: float) -> Turn:
        """Close the question with a NOT_FOUND answer."""
        self.cancel_question()
        spoken_text = self.record_reply("Then I don't know which you mean.", now)
        return Turn(Answer(Status.NOT_FOUND, message), spoken_text)

    def _handle_yes_no_reply(
        self, question: Question, reply_type: ReplyType, now: float
    ) -> Turn | None:
        """Apply a reply without a description, such as "yes" or "no", to the first offer."""
        first, *others = candidates = question.answer.candidates
        if reply_type is ReplyType.PLAIN:
            return None
        if question.awaits_rephrasing and reply_type not in (ReplyType.EITHER, ReplyType.NEITHER):
            return self._ask_question(question, candidates, now)
        if reply_type is ReplyType.EITHER or (
            reply_type is ReplyType.YES and len(question.offers) <= 2
        ):
            return self._select_candidate(question, first, now)
        if reply_type is ReplyType.YES:
            return self._ask_question(question, candidates, now, max_offers=1)
        if len(question.offers) == _MAX_OFFERS and not question.is_resolved:
            others = list(candidates[_MAX_OFFERS:] or others * (reply_type is ReplyType.OTHER))
        if reply_type is ReplyType.NEITHER or not others:
            return self._abandon_question(_ALL_REJECTED_MESSAGE, now)
        if reply_type is ReplyType.OTHER and len(others) == 1 and not question.is_confirmation:
            return self._select_candidate(question, others[0], now)
        return self._ask_question(question, others, now)

    def _ask_question(
        self,
        question: Question,
        candidates: Sequence[Candidate],
        now: float,
        max_offers: int = _MAX_OFFERS,
    ) -> Turn:
        """Open a question about `candidates` that describes the first `max_offers` of them."""
        descriptions = [
            replace(question.describe(candidate.box), box=candidate.box)
            for candidate in candidates[:max_offers]
        ]
        offers = disambiguate_offers(descriptions, question.noun, question.candidate_set)
        phrases = format_offers(offers)
        phrases += [_REMAINDER_OFFER] * (len(candidates) > max_offers > 1)
        alternatives = " or ".join(filter(None, (", ".join(phrases[:-1]), phrases[-1])))
        prompt = self.record_reply(f"Do you mean {alternatives}?", now, phrases)
        answer = replace(question.answer, message=prompt, candidates=tuple(candidates))
        self._question = Question(
            question.describe, question.noun, question.candidate_set, answer, tuple(offers), now
        )
        return Turn(answer, prompt)

    def _select_candidate(self, question: Question, selected: Candidate, now: float) -> Turn:
        """Resolve the question with `selected` as the FOUND target."""
        candidates = question.answer.candidates
        offers = [offer for offer in question.offers if offer.box == selected.box]
        phrase = (offers[0] if offers else question.describe(selected.box)).expression
        reordered = (selected, *(candidate for candidate in candidates if candidate != selected))
        answer = replace(question.answer, candidates=reordered)
        self._question = replace(
            question, answer=answer, time_s=now, is_resolved=True, awaits_rephrasing=False
        )
        answer = replace(
            answer,
            status=Status.FOUND,
            message=f"settled on {phrase}",
            confidence=min(sum(candidate.score for candidate in candidates), 1.0),
        )
        return Turn(answer, self._report_result("I found", phrase, now))

    def _report_result(self, prefix: str, phrase: str, now: float) -> str:
        """Record and return the spoken result, with "it" for a `phrase` that was just reported.

        An echo of `phrase` alone is indistinguishable from a request, so repeating it would loop.
        """
        last_phrase, last_time_s = self._last_report
        self._last_report = phrase, now
        if phrase == last_phrase and now - last_time_s < ECHO_WINDOW_S:
            phrase = "it"
        return self.record_reply(f"{prefix} {phrase}.", now, [phrase])


def has_noun(command: Command) -> bool:
    """Return whether `command` requests an object by a noun, and so needs no earlier question."""
    return command.intent is Intent.FIND and bool(extract_nouns(command))
