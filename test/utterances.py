"""Score the parser on labeled utterances. Run this file to print the metrics."""

import re
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ros_refexp.core.command import Command, Intent, Role
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.language.parser import Parser
from ros_refexp.core.language.tokenization import is_word, tokenize

DEVELOPMENT_PATH = Path(__file__).with_name("utterances.txt")
"""Utterances used while developing the grammar."""
UNSEEN_PATH = Path(__file__).with_name("utterances_unseen.txt")
"""Held-out utterances."""


class UtteranceCase(NamedTuple):
    text: str
    intent: Intent
    expression: str
    noun: str
    landmark: str
    goal_text: str


def _extract_words(pattern, line):
    return " ".join(filter(is_word, tokenize(" ".join(re.findall(pattern, line)))))


def read_cases(path):
    cases = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("="):
            intent = Intent(line[2:])
        elif not line.startswith("#"):
            phrases = (
                _extract_words(pattern, line) for pattern in ("{(.*)}", "<(.*)>", r"\^(.*)\^")
            )
            goal_text = "".join(re.findall("~(.*)~", line))
            cases.append(UtteranceCase(re.sub(r"[{}<>~^]", "", line), intent, *phrases, goal_text))
    return cases


def _parse_with_fallback(parser, text):
    try:
        return parser.parse(text)
    except InputError:
        return Command(Intent.TALK)


def score_parser(parser, cases):
    """Return, for each measure, whether each case that it applies to is parsed correctly."""
    pairs = [(case, _parse_with_fallback(parser, case.text)) for case in cases]
    requests = [(case, command) for case, command in pairs if case.intent is Intent.FIND]
    non_request_commands = [command for case, command in pairs if case.intent is not Intent.FIND]
    return {
        "intent": [command.intent is case.intent for case, command in pairs],
        "request is FIND": [command.intent is Intent.FIND for _, command in requests],
        "no false target": [command.intent is not Intent.FIND for command in non_request_commands],
        "name": [command.phrase(Role.NOUN) == case.noun for case, command in requests],
        "landmark": [
            command.phrase(Role.LANDMARK) == case.landmark
            for case, command in requests
            if case.landmark
        ],
        "description": [command.expression == case.expression for case, command in requests],
        "goal": [command.goal_text == case.goal_text for case, command in requests],
    }


def main():
    parser, cases = Parser(), read_cases(UNSEEN_PATH)
    for measure, outcomes in score_parser(parser, cases).items():
        print(f"{measure}: {sum(outcomes)} of {len(outcomes)}")
    durations_s = []
    for case in cases * 5:
        start_time = time.perf_counter()
        parser.parse(case.text)
        durations_s.append(time.perf_counter() - start_time)
    print(f"median time: {1000 * median(durations_s):.2f} ms")


if __name__ == "__main__":
    main()
