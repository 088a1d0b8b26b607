"""The dialogue, with the real parser and a fake grounder over known boxes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Description, Status
from ros_refexp.core.dialogue.manager import Dialogue, DialogueCallbacks
from ros_refexp.core.dialogue.reply_parser import parse_position
from ros_refexp.core.language.parser import Parser

RED = Box(300, 100, 60, 60)
BLUE = Box(100, 100, 60, 60)
WHITE = Box(500, 100, 60, 60)
ON_SHELF = Box(700, 100, 60, 60)
PHRASES = {RED: "the red mug", BLUE: "the mug next to the laptop", WHITE: "the white mug"}
ATTRIBUTES = {
    RED: {"red", "bigger"},
    BLUE: {"blue", "laptop"},
    WHITE: {"white"},
    ON_SHELF: {"shelf"},
}
QUESTION = "Do you mean the red mug or the one next to the laptop?"
REPHRASE_PROMPT = "I am not sure which you mean. Can you describe it differently?"


@pytest.fixture(scope="module")
def parse():
    return Parser().parse


def make_answer(*boxes, goal=""):
    status = Status(min(len(boxes), 2))
    candidates = tuple(Candidate(box, "mug", 1 / len(boxes)) for box in boxes)
    attention = stack_weighted_boxes({candidate.box: candidate.score for candidate in candidates})
    match_probabilities = stack_weighted_boxes(dict.fromkeys(boxes, 0.95))
    return Answer(
        status,
        "",
        0.9,
        candidates,
        goal,
        attention=attention,
        match_probabilities=match_probabilities,
    )


def stack_weighted_boxes(weights):
    return np.reshape([(*box.corners, weight) for box, weight in weights.items()], (-1, 5))


def make_callbacks(phrases=PHRASES, visible_mugs=(RED, BLUE), facing=False, attributes=ATTRIBUTES):
    """Fake a grounder that counts positions among `visible_mugs` and matches `attributes`."""

    def ground(command, among):
        if position := parse_position(command.words, {"mug"}):
            ordered_boxes = sorted(
                among or visible_mugs, reverse=(position.side == "right") != facing
            )
            rank = len(ordered_boxes) // 2 if position.side == "middle" else position.rank
            return make_answer(*ordered_boxes[rank : rank + 1])
        attribute_words = set(command.words) & {"green", *set().union(*attributes.values())}
        matches = [box for box in among or attributes if attribute_words <= attributes[box]]
        return make_answer(*([max(matches)] if "farthest" in command.words else matches))

    return DialogueCallbacks(
        ground, lambda box: Description(box, "mug", phrases.get(box, "the mug"), box in phrases, 1)
    )


def open_question(
    parse,
    *boxes,
    phrases=PHRASES,
    visible_mugs=None,
    match_overrides=None,
    attributes=ATTRIBUTES,
    **options,
):
    """Ask about `boxes`. `match_overrides` edits the first answer; `visible_mugs`, later ones."""
    dialogue, boxes = Dialogue(parse, **options), boxes or (RED, BLUE)
    answer = make_answer(*boxes, goal="on the plate")
    answer = replace(
        answer,
        match_probabilities=stack_weighted_boxes(
            dict.fromkeys(boxes, 0.95) | (match_overrides or {})
        ),
    )
    callbacks = make_callbacks(
        phrases, visible_mugs or boxes, options.get("facing", False), attributes
    )
    return dialogue, dialogue.respond_to_request(
        parse("put the mug on the plate"), answer, callbacks, 0
    )


def test_respond_to_request_ambiguous_answer_offers_descriptions(parse):
    _, turn = open_question(parse)
    assert turn.reply == turn.answer.message == QUESTION
    assert turn.answer.status is Status.AMBIGUOUS


@pytest.mark.parametrize(
    ("text", "box"),
    [
        *((text, RED) for text in ("the red one", "Red.", "the red mug", "I mean the red mug")),
        *((text, RED) for text in ("yes", "Yeah, that one!", "the first one", "on the right")),
        *((text, RED) for text in ("the bigger one", "not the blue one", "either", "right")),
        *((text, RED) for text in ("Sorry, um, the red mug please", "could you get the red one")),
        *((text, BLUE) for text in ("the left", "the second one", "no, the other one", "blue")),
        *((text, BLUE) for text in ("the one next to the laptop", "by the laptop", "the latter")),
        *((text, BLUE) for text in ("no, the blue one", "not the red one", "the other mug")),
        *((text, BLUE) for text in ("yes, the blue mug", "not that one, the other one")),
    ],
)
def test_resolve_reply_identifying_reply_returns_found(parse, text, box):
    dialogue, _ = open_question(parse)
    assert not dialogue.is_echo(text, 1)
    turn = dialogue.resolve_reply(text, 1)
    assert (turn.answer.box, turn.answer.goal_text) == (box, "on the plate")
    assert turn.reply == f"I found {PHRASES[box]}."
    assert dialogue.resolve_reply("yes", 2) is None


@pytest.mark.parametrize(
    ("text", "box"),
    [("the middle one", RED), ("second from the right", RED), ("the third", WHITE)],
)
def test_resolve_reply_position_counts_among_candidates(parse, text, box):
    dialogue, turn = open_question(parse, RED, BLUE, WHITE)
    assert turn.reply == "Do you mean the red mug, the one next to the laptop or the white one?"
    assert dialogue.resolve_reply(text, 1).answer.box == box


def test_resolve_reply_facing_mirrors_left_and_right(parse):
    assert open_question(parse, facing=True)[0].resolve_reply("the left one", 1).answer.box == RED


def test_respond_to_request_without_unambiguous_phrases_offers_positions(parse):
    dialogue, turn = open_question(parse, phrases={})
    assert turn.reply == "Do you mean the mug on the right or the one on the left?"
    assert dialogue.resolve_reply("the left one", 1).answer.box == BLUE


def test_resolve_reply_another_one_selects_remaining_candidate(parse):
    dialogue, turn = open_question(parse, RED, BLUE, WHITE, ON_SHELF)
    assert turn.reply.endswith("or another one?")
    assert not dialogue.is_echo("another one", 1)
    assert dialogue.resolve_reply("another one", 1).answer.box == ON_SHELF


@pytest.mark.parametrize(("text", "box"), [("yes", RED), ("the red one", RED), ("no", None)])
def test_resolve_reply_single_candidate_requires_confirmation(parse, text, box):
    dialogue, ambiguous_answer = Dialogue(parse), replace(make_answer(RED), status=Status.AMBIGUOUS)
    assert (
        dialogue.respond_to_request(parse("the mug"), ambiguous_answer, make_callbacks(), 0).reply
        == "Do you mean the red mug?"
    )
    assert dialogue.resolve_reply(text, 1).answer.box == box


@pytest.mark.parametrize(
    "text", ["the left one", "no, the left one", "not the red one", "the last"]
)
def test_resolve_reply_single_candidate_with_position_or_negation_returns_no_target(parse, text):
    dialogue, ambiguous_answer = Dialogue(parse), replace(make_answer(RED), status=Status.AMBIGUOUS)
    dialogue.respond_to_request(parse("the mug"), ambiguous_answer, make_callbacks(), 0)
    turn = dialogue.resolve_reply(text, 1)
    assert turn is None or turn.answer.box is None


def test_resolve_reply_candidate_not_offered_requests_confirmation(parse):
    dialogue, _ = open_question(parse, RED, BLUE, WHITE, ON_SHELF)
    turn = dialogue.resolve_reply("the rightmost one", 1)
    assert (turn.answer.status, turn.answer.candidates[0].box) == (Status.AMBIGUOUS, ON_SHELF)
    assert dialogue.resolve_reply("yes", 2).answer.box == ON_SHELF


def test_respond_to_request_one_ambiguous_phrase_replaces_only_that_offer(parse):
    turn = open_question(parse, phrases={RED: "the red mug"})[1]
    assert turn.reply == "Do you mean the red mug or the one on the left?"


def test_respond_to_request_conflicting_sides_offers_positions_for_all(parse):
    turn = open_question(parse, phrases={RED: "the leftmost mug"})[1]
    assert turn.reply == "Do you mean the mug on the right or the one on the left?"


@pytest.mark.parametrize(
    ("text", "question_options"),
    [
        pytest.param(
            "the right one",
            {"match_overrides": {WHITE: 0.7}},
            id="low-probability object further right",
        ),
        pytest.param(
            "the right one", {"visible_mugs": (RED, BLUE, WHITE)}, id="grounder finds a third mug"
        ),
        pytest.param(
            "the one on the right",
            {"visible_mugs": (RED, BLUE, WHITE)},
            id="repeats the fallback offer",
        ),
        pytest.param(
            "not the right one", {"visible_mugs": (RED, BLUE, WHITE)}, id="negated position"
        ),
        pytest.param(
            "the second from the right", {"match_overrides": {WHITE: 0.7}}, id="uncertain count"
        ),
        pytest.param("the middle one", {}, id="middle of two candidates"),
        pytest.param("the top one", {}, id="equal heights"),
        pytest.param("the farthest one", {}, id="matches only among candidates"),
    ],
)
def test_resolve_reply_possible_non_candidate_target_requests_rephrasing(
    parse, text, question_options
):
    dialogue, _ = open_question(parse, phrases={}, **question_options)
    turn = dialogue.resolve_reply(text, 1)
    assert (turn.answer.status, turn.reply) == (Status.AMBIGUOUS, REPHRASE_PROMPT)
    assert dialogue.is_echo(REPHRASE_PROMPT, 2)
    assert dialogue.resolve_reply("the red one", 2).answer.box == RED


def test_resolve_reply_improbable_candidate_is_not_counted(parse):
    dialogue, _ = open_question(
        parse, RED, BLUE, WHITE, visible_mugs=(RED, BLUE), match_overrides={WHITE: 0.05}
    )
    assert dialogue.resolve_reply("the right one", 1).answer.box == RED


def test_resolve_reply_low_confidence_position_is_confirmed_by_appearance(parse):
    dialogue, _ = open_question(parse, BLUE, RED, match_overrides={WHITE: 0.7})
    turn = dialogue.resolve_reply("the right one", 1)
    assert (turn.answer.box, turn.reply) == (None, "Do you mean the red mug?")
    answer = dialogue.resolve_reply("yes", 2).answer
    assert (answer.box, answer.goal_text) == (RED, "on the plate")


@pytest.mark.parametrize("text", ["no", "no, the other one", "not the red one"])
def test_resolve_reply_rejected_confirmation_does_not_select_other_candidate(parse, text):
    dialogue, _ = open_question(parse, BLUE, RED, match_overrides={WHITE: 0.7})
    dialogue.resolve_reply("the right one", 1)
    turn = dialogue.resolve_reply(text, 2)
    assert (turn.answer.box, turn.reply) == (None, "Do you mean the mug next to the laptop?")


def test_resolve_reply_low_confidence_position_is_not_confirmed_by_position(parse):
    dialogue, _ = open_question(
        parse, phrases={RED: "the rightmost mug"}, match_overrides={WHITE: 0.7}
    )
    assert dialogue.resolve_reply("the right one", 1).reply == REPHRASE_PROMPT


@pytest.mark.parametrize(
    ("text", "status"), [("okay", Status.AMBIGUOUS), ("the right one", Status.NOT_FOUND)]
)
def test_resolve_reply_after_low_confidence_reply_does_not_return_found(parse, text, status):
    dialogue, _ = open_question(parse, phrases={}, match_overrides={WHITE: 0.7})
    dialogue.resolve_reply("the right one", 1)
    assert dialogue.resolve_reply(text, 2).answer.status is status


def test_resolve_reply_after_exclusion_counts_remaining_candidates(parse):
    attributes = {BLUE: {"blue"}, RED: {"red"}, WHITE: {"red"}}
    dialogue, _ = open_question(parse, RED, BLUE, WHITE, phrases={}, attributes=attributes)
    turn = dialogue.resolve_reply("the red one", 1)
    assert turn.reply == "Do you mean the mug on the left or the one on the right?"
    assert dialogue.resolve_reply("the left one", 2).answer.box == RED


def test_resolve_reply_after_rejected_offers_keeps_positions(parse):
    dialogue, _ = open_question(parse, BLUE, WHITE, ON_SHELF, RED, phrases={})
    assert dialogue.resolve_reply("no", 1).reply == "Do you mean the second mug from the left?"


def test_resolve_reply_no_offers_other_candidate(parse):
    dialogue, _ = open_question(parse)
    turn = dialogue.resolve_reply("no", 1)
    assert (turn.answer.box, turn.reply) == (None, "Do you mean the mug next to the laptop?")
    assert dialogue.resolve_reply("yes", 2).answer.box == BLUE


def test_resolve_reply_yes_to_three_offers_requests_confirmation(parse):
    dialogue, _ = open_question(parse, RED, BLUE, WHITE)
    assert dialogue.resolve_reply("yes", 1).reply == "Do you mean the red mug?"
    assert dialogue.resolve_reply("yes", 2).answer.box == RED


def test_resolve_reply_correction_after_found_selects_other_candidate(parse):
    dialogue, _ = open_question(parse)
    dialogue.resolve_reply("the left one", 1)
    assert dialogue.resolve_reply("yes", 2) is None
    turn = dialogue.resolve_reply("no, the other one", 3)
    assert (turn.answer.box, turn.reply) == (RED, "I found the red mug.")


@pytest.mark.parametrize("text", ["the green one", "not the green one"])
def test_resolve_reply_unmatched_description_repeats_question(parse, text):
    turn = open_question(parse)[0].resolve_reply(text, 1)
    assert (turn.answer.status, turn.reply) == (Status.AMBIGUOUS, QUESTION)


def test_resolve_reply_neither_returns_not_found_and_closes_question(parse):
    dialogue, _ = open_question(parse)
    assert dialogue.resolve_reply("neither of them", 1).answer.status is Status.NOT_FOUND
    assert dialogue.resolve_reply("the red one", 2) is None


@pytest.mark.parametrize(
    "text",
    [
        *("bring me the banana", "the red bowl", "get the mug on the shelf", "the laptop"),
        *("never mind", "stop", "Thank you.", "[BLANK_AUDIO]", "", "don't touch the red mug"),
        *("not now", "I like that red mug"),
    ],
)
def test_resolve_reply_unrelated_utterance_returns_none(parse, text):
    assert open_question(parse)[0].resolve_reply(text, 1) is None


def test_resolve_reply_after_timeout_cancel_or_new_request_returns_none(parse):
    assert open_question(parse, timeout=5)[0].resolve_reply("the red one", 6) is None
    cancelled, replaced = open_question(parse)[0], open_question(parse)[0]
    cancelled.cancel_question()
    replaced.respond_to_request(parse("the banana"), make_answer(), make_callbacks(), 1)
    assert cancelled.resolve_reply("the red one", 2) is None
    assert replaced.resolve_reply("the red one", 2) is None


def test_respond_to_request_repeated_phrase_is_replaced_by_it(parse):
    dialogue = Dialogue(parse)
    requests = [("bring me my mug", [RED]), ("get a banana", []), ("the banana", [])]
    replies = [
        dialogue.respond_to_request(parse(text), make_answer(*boxes), make_callbacks(), 0).reply
        for text, boxes in requests
    ]
    assert replies == ["I found your mug.", "I don't see the banana.", "I don't see it."]


@pytest.mark.parametrize(
    "transcript",
    [
        *(QUESTION, QUESTION.upper(), "do you mean the bread mug or the one next to the lap top"),
        *("you mean the red mug", "red mug or the one next to", "or the one next to the laptop"),
    ],
)
def test_is_echo_transcribed_question_is_true_within_window(parse, transcript):
    dialogue, _ = open_question(parse)
    assert dialogue.is_echo(transcript, 3)
    assert not dialogue.is_echo(transcript, 60)


@pytest.mark.parametrize(
    ("boxes", "transcript", "expected_echo"),
    [
        *(([RED], text, True) for text in ("I found the red mug.", "eye found the read mug")),
        *(
            ([RED], text, False)
            for text in ("the red mug", "find the red mug", "I want the red mug")
        ),
        *(([], text, True) for text in ("i dont see the red mug", "don't see the red mud")),
        *(([], text, False) for text in ("do you see the red mug", "don't touch the red mug")),
    ],
)
def test_is_echo_after_result_distinguishes_echo_from_repeated_request(
    parse, boxes, transcript, expected_echo
):
    dialogue = Dialogue(parse)
    dialogue.respond_to_request(parse("the red mug"), make_answer(*boxes), make_callbacks(), 0)
    assert dialogue.is_echo(transcript, 1) is expected_echo


@pytest.mark.parametrize("request_text", ["the mug", "get the red coffee mug", "the red one"])
@pytest.mark.parametrize(
    "text",
    [
        *("the left one", "the middle one", "second from the right", "the top one", "blue"),
        *("the bigger one", "the farthest one", "on the shelf", "could you get the blue one"),
        *("not the blue one", "the blue mug", "the blue one by the window"),
    ],
)
def test_resolve_reply_composed_commands_equal_parsed_text(parse, request_text, text):
    dialogue, callbacks, commands = Dialogue(parse), make_callbacks(), []

    def record_and_ground(command, among):
        commands.append(command)
        return callbacks.ground(command, among)

    answer = make_answer(RED, BLUE, ON_SHELF)
    describe = make_callbacks(phrases={}).describe
    dialogue.respond_to_request(
        parse(request_text), answer, DialogueCallbacks(record_and_ground, describe), 0
    )
    dialogue.resolve_reply(text, 1)
    assert commands
    assert commands == [parse(command.expression) for command in commands]


REPLY_WORDS = "no yes not the other one left red blue mug second neither from middle of um another"


@given(
    st.lists(st.lists(st.sampled_from(REPLY_WORDS.split()), max_size=5).map(" ".join), max_size=4)
)
def test_resolve_reply_random_utterances_returns_candidate_or_no_target(parse, texts):
    dialogue, _ = open_question(parse, RED, BLUE, WHITE)
    for now, text in enumerate(texts):
        turn = dialogue.resolve_reply(text, now)
        assert turn is None or turn.answer.box in (RED, BLUE, WHITE, None)
        assert turn is None or dialogue.is_echo(turn.reply, now)
