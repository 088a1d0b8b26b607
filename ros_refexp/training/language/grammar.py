"""Generate random labeled sentences from the grammar in `rules`."""

import random
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import NamedTuple

from ros_refexp.core.command import Role
from ros_refexp.core.language.tokenization import tokenize
from ros_refexp.training.language import rules
from ros_refexp.training.language.examples import Part, Token, assign_part

_SYMBOL_PATTERN = re.compile(r"\{[A-Z_]+|[<>|}]|\(|\)\??|[^\s<>|(){}]+")
"""Matches one symbol of a rule body: a label, a bracket, an operator or a word."""
_BRACKET_ESCAPES = {"LPAREN": "(", "RPAREN": ")", "LANGLE": "<", "RANGLE": ">"}
"""Names for the literal brackets that are also grammar syntax."""


class Choice(NamedTuple):
    """Equally probable symbol sequences. A string symbol is a token or a rule's `$name`."""

    alternatives: list[list["Choice | str"]]
    label: str = ""


class Grammar:
    """A weighted context-free grammar whose phrases carry parts and roles."""

    def __init__(self) -> None:
        """Read the packaged rules."""
        paths = (path for path in files(rules).iterdir() if path.name.endswith(".txt"))
        text = "".join(path.read_text(encoding="utf-8") for path in paths)
        text = re.sub(r"(?m)^#.*\n", "", text)
        self._rules: dict[str, Choice] = {}
        for name, separator, body in re.findall(r"(?m)^(\w+) ([=:])(.*(?:\n .*)*)", text):
            if separator == ":":
                self._rules[name] = Choice([list(item.split("_")) for item in body.split()])
            else:
                self._rules[name] = _parse_choice(iter(_SYMBOL_PATTERN.findall(body)))
        self._external_rules: dict[str, Sequence[list[Token]]] = {}

    def define_rule(self, name: str, phrases: Sequence[list[Token]]) -> None:
        """Define rule `name`, which the rule files reference but do not define."""
        self._external_rules[name] = phrases

    def get_entries(self, *rule_names: str) -> list[str]:
        """Return the unique entries of the word lists `rule_names`, in order."""
        entries = (item for name in rule_names for item in self._rules[name].alternatives)
        return list(dict.fromkeys(" ".join(map(str, item)) for item in entries))

    def sample_phrase(self, name: str, rng: random.Random) -> list[Token]:
        """Sample one phrase from rule `name`."""
        if name in self._external_rules:
            return rng.choice(self._external_rules[name])
        return self._expand_choice(self._rules[name], rng)

    def _expand_choice(self, choice: Choice, rng: random.Random) -> list[Token]:
        tokens: list[Token] = []
        for item in rng.choice(choice.alternatives):
            if isinstance(item, Choice):
                tokens += self._expand_choice(item, rng)
            elif item.startswith("$"):
                tokens += self.sample_phrase(item[1:], rng)
            else:
                tokens.append(Token(_BRACKET_ESCAPES.get(item, item)))
        return _apply_label(tokens, choice.label) if choice.label else tokens


def make_unlabeled_tokens(text: str) -> list[Token]:
    """Tokenize `text` into tokens with the default role and part."""
    return [Token(token) for token in tokenize(text)]


def _parse_choice(symbols: Iterator[str], label: str = "") -> Choice:
    """Consume `symbols` up to the bracket that closes this group, or to the end of the rule."""
    alternatives: list[list[Choice | str]] = [[]]
    for symbol in symbols:
        if symbol in {")", ")?", ">", "}"}:
            empty_count = {")?": 1, ">": 5}.get(symbol, 0) * len(alternatives)
            return Choice(alternatives + [[]] * empty_count, label)
        if symbol == "|":
            alternatives.append([])
        elif symbol[0] in "(<{":
            alternatives[-1].append(_parse_choice(symbols, symbol[1:]))
        elif re.fullmatch(r"\d+\*", symbol):
            alternatives += [alternatives[-1]] * (int(symbol[:-1]) - 1)
        else:
            alternatives[-1].append(symbol)
    return Choice(alternatives, label)


def _apply_label(tokens: list[Token], label: str) -> list[Token]:
    if label in Part.__members__:
        return assign_part(tokens, Part[label])
    role = Role[label]
    if role <= Role.NOUN:
        return [Token(token.text, role, token.part) for token in tokens]
    role_mapping = {Role.MODIFIER: role, Role.NOUN: role}
    if role is Role.LANDMARK:
        role_mapping[Role.LANDMARK] = Role.SECOND_LANDMARK
    return [
        Token(token.text, role_mapping.get(token.role, token.role), token.part) for token in tokens
    ]
