"""Tests of the parser with the default tagger checkpoint."""

import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file
from utterances import DEVELOPMENT_PATH, UNSEEN_PATH, read_cases, score_parser

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.common.errors import InputError, ModelError
from ros_refexp.core.common.text import compose_accents
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.dialogue.echo_filter import EchoFilter
from ros_refexp.core.dialogue.reply_parser import ParsedReply, ReplyType, parse_reply
from ros_refexp.core.language.parser import MAX_TEXT_LENGTH, Parser
from ros_refexp.core.language.tokenization import tokenize
from ros_refexp.training.language import huric

SAMPLE_TOKENS = "pick up put the red mug left of on not don't stop , . ? [ ] um I it and no".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def parser():
    return Parser()


@pytest.mark.parametrize(
    ("text", "expression", "goal"),
    [
        ("the red mug", "the red mug", ""),
        ("put the cup on the plate", "the cup", "on the plate"),
        ("pick up the cup on the plate", "the cup on the plate", ""),
        ("bring the cup next to the laptop", "the cup next to the laptop", ""),
        ("Put the cup on the left into Anna's bag.", "the cup on the left", "into Anna's bag"),
        (
            "take the fork from the tray and put it in the sink",
            "the fork from the tray",
            "in the sink",
        ),
        ("go to the kitchen and fetch the kettle", "the kettle", ""),
        ("Where is my mug?", "my mug", ""),
        ("can you find the remote", "the remote", ""),
        ("I need the scissors", "the scissors", ""),
        ("I'd like that mug", "that mug", ""),
        ("um, grab the, uh, blue bowl", "the blue bowl", ""),
        ("get the fork, no wait, the spoon", "the spoon", ""),
        ("don't take the knife, take the spoon", "the spoon", ""),
        ("Don't forget the keys.", "the keys", ""),
        ("after you put down the cup, grab the spoon", "the spoon", ""),
        ("cut the apple with the knife", "the apple", ""),
        ("press the stop button", "the stop button", ""),
        ("(coughs) hand me the pen", "the pen", ""),
    ],
)
def test_parse_request_returns_expression_and_goal(parser, text, expression, goal):
    command = parser.parse(text)
    assert (command.intent, command.expression, command.goal_text) == (
        Intent.FIND,
        expression,
        goal,
    )


@pytest.mark.parametrize(
    ("text", "expected_phrases"),
    [
        ("the red mug left of the laptop", ("red", "mug", "laptop", "", "")),
        ("left guy blue shirt", ("", "guy", "blue shirt", "", "")),
        ("second bottle from the right", ("", "bottle", "", "", "")),
        ("the big wooden cutting board", ("wooden", "cutting board", "", "", "")),
        ("the fork between the blue plate and the glass", ("", "fork", "blue plate", "glass", "")),
        ("the cup, not the red one", ("", "cup", "", "", "red")),
        ("the orange next to the orange cup", ("", "orange", "orange cup", "", "")),
        ("Next to the laptop there is a mug, grab it", ("", "mug", "laptop", "", "")),
        ("hand me the green zorblax behind the flumph", ("green", "zorblax", "flumph", "", "")),
    ],
)
def test_parse_description_assigns_word_roles(parser, text, expected_phrases):
    command = parser.parse(text)
    assert tuple(command.phrase(role) for role in list(Role)[1:]) == expected_phrases


@pytest.mark.parametrize("change_case", [str, str.lower, str.upper, str.title])
@pytest.mark.parametrize("punctuation", [",", "", ".", "..."])
def test_parse_with_varied_case_and_punctuation_returns_same_expression(
    parser, change_case, punctuation
):
    request = "could you bring me the mug next to the laptop"
    text = f"Robot{punctuation} {request}{punctuation} please{punctuation}"
    command = parser.parse(change_case(text))
    assert (command.intent, command.expression) == (Intent.FIND, "the mug next to the laptop")


@pytest.mark.parametrize(
    ("intent", "text"),
    [
        (intent, text)
        for intent, texts in {
            Intent.TALK: "[BLANK_AUDIO]|(music)|Thank you.|you|...|\U0001f600|<unk>|Спасибо|90210|"
            "I like that mug|She took the cup.|Did you pick up the cup?|I'll get the door.|"
            "I found the red mug.|I don't see a hammer.|Do you mean the left cup or the right cup?",
            Intent.FORBID: "Don't touch the knife|don\u2019t take the cup|dont move the vase|"
            "Leave the knife alone.|I don't want the banana|Do not, for any reason, lift the pan|"
            "I don't think you should take the cup|don't take the cup and put it on the plate",
            Intent.NO_OBJECT: "go to the kitchen|pick it up|turn left|open your gripper",
            Intent.STOP: "Stop|never mind|Cancel that!|Don't move!|pick up the cup, no, stop",
        }.items()
        for text in texts.split("|")
    ],
)
def test_parse_non_request_returns_its_intent(parser, intent, text):
    assert parser.parse(text).intent is intent


@pytest.mark.parametrize("text", ["the {}", "the left {}", "pick up the {}", "don't touch the {}"])
def test_parse_part_name_returns_it_as_target(parser, text):
    vocabulary = Vocabulary.load()
    for part in np.array(vocabulary.names)[vocabulary.kinds == NameKind.PART]:
        command = parser.parse(text.format(part))
        assert command.intent is (Intent.FORBID if "don't" in text else Intent.FIND), part
        assert command.expression.endswith(part)


@pytest.mark.parametrize(
    ("text", "expected_target"),
    [
        ("pick up the mug by the handle", "the mug"),
        ("grab the red one by the handle", "the red one"),
        *((text, None) for text in ("hold it by the handle", "the handle is broken")),
        *((text, None) for text in ("get a handle on it", "the robot can handle it")),
    ],
)
def test_parse_incidental_part_name_does_not_return_it_as_target(parser, text, expected_target):
    command = parser.parse(text)
    assert (command.expression if command.intent is Intent.FIND else None) == expected_target


def test_parse_prohibition_returns_its_expression(parser):
    assert parser.parse("Don't touch the red knife").expression == "the red knife"


def test_parse_max_length_text_finds_request_at_either_end(parser):
    request = "Please bring me the blue mug next to the laptop. "
    padding = "We had a long meeting this morning and everyone was tired. "
    padding *= (MAX_TEXT_LENGTH - len(request)) // len(padding)
    for text in (padding + request, request + padding):
        command = parser.parse(text)
        assert (command.intent, command.expression) == (
            Intent.FIND,
            "the blue mug next to the laptop",
        )


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("", "empty"), (" \n\t", "empty"), ("mug " * 10**6, "limit is 1,000")],
    ids=len,
)
def test_parse_empty_or_overlong_text_raises_input_error(parser, text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parser.parse(text)


@given(
    st.text(st.characters(), max_size=60) | st.lists(st.sampled_from(SAMPLE_TOKENS)).map(" ".join)
)
def test_parse_arbitrary_text_returns_token_subsequence_or_raises_input_error(parser, text):
    if not text.strip():
        with pytest.raises(InputError):
            parser.parse(text)
        return
    command = parser.tag_text(text)
    with suppress(InputError):
        assert parser.parse(text) == command
    tokens = iter(tokenize(text))
    assert all(word in tokens for word in command.words)
    assert len(command.words) == len(command.roles)
    assert command.words or command.intent is not Intent.FIND
    assert command.goal_text in compose_accents(text)


def test_parse_from_multiple_threads_matches_sequential_results(parser):
    texts = [case.text for case in read_cases(UNSEEN_PATH)]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(parser.parse, texts)) == list(map(parser.parse, texts))


def test_parse_unseen_utterances_meets_accuracy_thresholds(parser):
    for measure, outcomes in score_parser(parser, read_cases(UNSEEN_PATH)).items():
        assert np.mean(outcomes) >= (0.8 if measure == "landmark" else 0.88), measure


def test_parse_huric_command_returns_theme_as_target(parser, data_directory):
    failed_sentences, command_count = huric.evaluate_parser(
        data_directory / "commands" / "huric_en.jsonl", parser
    )
    assert command_count > 100
    assert len(failed_sentences) <= 0.05 * command_count, failed_sentences


def test_parser_with_invalid_checkpoint_raises_model_error_with_path(tmp_path):
    foreign_path, damaged_path, missing_path = (
        tmp_path / name for name in ("other", "damaged", "missing")
    )
    save_file({"words": np.zeros(1)}, foreign_path)
    damaged_path.write_bytes(foreign_path.read_bytes()[:20])
    for path in (foreign_path, damaged_path, missing_path):
        with pytest.raises(ModelError, match=re.escape(str(path))):
            Parser(path)


def decompose_accents(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize("name", ["jalapeño", "crème brûlée", "Äpfel", "phở"])
def test_text_input_with_decomposed_accents_matches_composed_form(parser, name):
    text = f"put the {name} on Zoë's plate"
    assert parser.parse(decompose_accents(text)) == parser.parse(text)
    assert parser.parse(decompose_accents(text)).expression == f"the {name.lower()}"
    assert Vocabulary.load([decompose_accents(name)]).names[-1] == name.lower()
    assert parse_reply(decompose_accents(name), set()).words == name.lower().split()
    echo_filter = EchoFilter()
    echo_filter.record_reply(f"I found the {name}.", [f"the {name}"], 0)
    assert echo_filter.is_echo(decompose_accents(f"I found the {name}"), 1)


def test_tokenize_accent_without_composed_form_keeps_it_in_word():
    assert tokenize("the x\u0304y bar") == ["the", "x\u0304y", "bar"]


def test_parse_decomposed_text_applies_length_limit_to_composed_form(parser):
    text = "é" * MAX_TEXT_LENGTH
    assert parser.parse(decompose_accents(text)) == parser.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        '{"text" : ""}',
        '{\n  "partial" : "pick up the cup"\n}',
        '{"alternatives" : [{"confidence" : 228.4, "text" : "the cup"}]}',
        '{"result" : [' + '{"conf" : 1.0, "word" : "cup"}, ' * 100,
        "[{'text': 'the cup'}]",
    ],
    ids=len,
)
def test_parse_recognizer_json_raises_input_error(parser, text):
    with pytest.raises(InputError, match="JSON"):
        parser.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "pick up the can on",
        "Pick up the can on...",
        "pick up the can on, um",
        "pick up the can on [BLANK_AUDIO]",
        "the cup next to the",
        "the cup next to a",
        "the cup next to",
        "the cup next",
        "the cup to the left of",
        "the mug and",
        "the mug or",
        "the cup that",
        "the cup that is",
        "the cup that is on",
        "the cup, not",
        "the cup with",
        "the man sitting on",
        "the one with the lid next to the cup on",
        "turn on the lamp on",
        "put the cup into",
        "take the fork and put it in",
    ],
)
def test_parse_truncated_request_raises_input_error(parser, text):
    with pytest.raises(InputError, match="middle of a phrase"):
        parser.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "the one with the lid on",
        "the cup in front",
        "the box behind",
        "the book underneath",
        "the cup in between",
        "pick the cup up",
        "turn the lamp on",
        "find the radio and switch it on",
        "the tray the cup is on",
        "the box I pointed at",
        "the glass the woman is drinking from",
        "the box labelled A",
        "the cup next to that",
        "tell me where the sugar is",
    ],
)
def test_parse_complete_request_ending_in_function_word_returns_find(parser, text):
    assert parser.parse(text).intent is Intent.FIND


def test_parse_labeled_utterances_rejects_none_as_truncated(parser):
    for case in read_cases(DEVELOPMENT_PATH):
        assert parser.parse(case.text) == parser.tag_text(case.text)


def test_parse_truncated_stop_or_prohibition_keeps_intent(parser):
    assert parser.parse("stop, the").intent is Intent.STOP
    assert parser.parse("don't touch the knife on").intent is Intent.FORBID


@pytest.mark.parametrize("text", ["the second from the", "the left one on", "no, the one in"])
def test_parse_reply_with_truncated_text_returns_no_words(text):
    assert parse_reply(text, {"cup"}) == ParsedReply(ReplyType.PLAIN, [])
