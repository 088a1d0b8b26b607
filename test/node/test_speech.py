"""Node tests of requests and clarification dialogue on the `speech` topic."""

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from synthetic_scenes import (
    LEFT_PX,
    MIDDLE_PX,
    MOTORCYCLE_BOX,
    RIGHT_PX,
    compute_box_iou,
    create_messages,
    get_stamp_ns,
    is_centered_at,
    render_table,
    render_wall_depth,
)

from ros_refexp.core.language.parser import MAX_TEXT_LENGTH
from ros_refexp.msg import Object, Target
from ros_refexp.ros.common.limits import QUEUE_DEPTH
from ros_refexp.ros.testing.sample_scene import create_sample_messages

ONE_CUP_MESSAGES = create_messages(render_table(MIDDLE_PX), render_wall_depth())
"""One cup in the middle, with depth at 1 m."""
TWO_CUPS_MESSAGES = create_messages(render_table(LEFT_PX, RIGHT_PX))
"""Two identical cups, without depth."""


def test_sample_scene_requests_give_boxes_pose_reply_and_descriptions(harness):
    harness.publish_frame(create_sample_messages())
    reply_index = len(harness.replies.messages)
    answer = harness.request_answer("Find the motorcycle.")
    assert (answer.status, answer.object.has_pose) == (Target.FOUND, True)
    assert compute_box_iou(answer.object, MOTORCYCLE_BOX) > 0.7
    assert "motorcycle" in harness.replies.wait_for_message(start_index=reply_index).data
    assert is_centered_at(
        harness.request_answer("the box next to the red bin").object, (650, 235), tolerance_px=20
    )
    assert is_centered_at(
        harness.request_answer("the headlight").object, (535, 155), tolerance_px=20
    )
    assert harness.request_answer("the banana").status == Target.NOT_FOUND
    assert any(
        "motorcycle" in description.expression
        for description in harness.describe_object().descriptions
    )


@pytest.mark.parametrize(
    ("image", "text"), [(render_table(MIDDLE_PX), "the banana"), (render_table(), "the cup")]
)
def test_absent_object_gives_not_found_and_no_pose(harness, image, text):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.publish_frame(create_messages(image, render_wall_depth()))
    answer = harness.request_answer(text)
    assert (answer.status, answer.object) == (Target.NOT_FOUND, Object())
    assert text.split()[-1] in answer.message
    assert harness.has_no_target()
    assert not poses.messages


def test_left_selects_the_left_object_in_original_and_mirrored_frames(harness):
    for image in (render_table(LEFT_PX, RIGHT_PX), np.fliplr(render_table(LEFT_PX, RIGHT_PX))):
        harness.publish_frame(create_messages(image))
        answer = harness.request_answer("left cup")
        assert answer.status == Target.FOUND
        assert is_centered_at(answer.object, LEFT_PX)


def test_ambiguous_request_asks_a_question_that_the_next_utterance_resolves(harness):
    harness.publish_frame(TWO_CUPS_MESSAGES)
    reply_index = len(harness.replies.messages)
    question = harness.request_answer("put the cup in the sink")
    assert (question.status, question.object) == (Target.AMBIGUOUS, Object())
    left, right = sorted(question.candidates, key=lambda cup: cup.box.x_offset)
    assert is_centered_at(left, LEFT_PX)
    assert is_centered_at(right, RIGHT_PX)
    assert question.message.endswith("?")
    harness.replies.wait_for_message(
        lambda reply: reply.data == question.message, start_index=reply_index
    )

    assert harness.request_answer(question.message).status == Target.BAD_REQUEST, (
        "an echo of the node's question must be rejected"
    )
    resolved = harness.request_answer("the right one")
    assert (resolved.status, resolved.goal_text) == (Target.FOUND, "in the sink")
    assert is_centered_at(resolved.object, RIGHT_PX)
    assert is_centered_at(harness.request_answer("no, the other one").object, LEFT_PX)
    assert is_centered_at(harness.wait_for_update().object, LEFT_PX)


@pytest.mark.parametrize(
    ("text", "expected_status"),
    [("the cat", Target.FOUND), ("the orange", Target.NOT_FOUND), ("the cup", Target.NOT_FOUND)],
)
def test_request_after_scene_change_during_a_question_uses_the_current_frame(
    harness, text, expected_status
):
    harness.publish_frame(TWO_CUPS_MESSAGES)
    assert harness.request_answer("the cup").status == Target.AMBIGUOUS
    current_frame = harness.publish_frame(create_messages(render_table(cat_center=MIDDLE_PX)))
    answer = harness.request_answer(text)
    assert answer.status == expected_status
    assert get_stamp_ns(answer) >= get_stamp_ns(current_frame)


def test_negative_reply_that_resembles_stop_keeps_the_question_open(harness):
    harness.publish_frame(TWO_CUPS_MESSAGES)
    assert harness.request_answer("the cup").status == Target.AMBIGUOUS
    assert harness.request_answer("not that one").status == Target.AMBIGUOUS
    assert harness.request_answer("no, stop").status == Target.NOT_FOUND
    assert harness.request_answer("yes").status == Target.BAD_REQUEST


def test_never_mind_cancels_an_open_question(harness):
    harness.publish_frame(TWO_CUPS_MESSAGES)
    assert harness.request_answer("the cup").status == Target.AMBIGUOUS
    harness.request_answer("never mind")
    assert harness.request_answer("yes").status == Target.BAD_REQUEST


@pytest.mark.parametrize(
    "text",
    [
        "Robot, could you bring me the cup next to the cat please",
        "ROBOT! COULD YOU BRING ME THE CUP NEXT TO THE CAT, PLEASE?",
        "Hello robot, I have been working all morning and I am ever so thirsty, so when you have "
        "a moment could you bring me the cup next to the cat",
    ],
)
def test_full_sentence_command_targets_its_direct_object(harness, text):
    harness.publish_frame(create_messages(render_table(LEFT_PX, (520, 380), cat_center=(520, 190))))
    answer = harness.request_answer(text)
    assert (answer.status, answer.text) == (Target.FOUND, text)
    assert is_centered_at(answer.object, (520, 380))


def test_command_with_goal_targets_the_object_and_returns_goal_text(harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX, cat_center=RIGHT_PX)))
    answer = harness.request_answer("put the cup on the cat")
    assert is_centered_at(answer.object, LEFT_PX)
    assert answer.goal_text == "on the cat"


def test_noise_non_requests_and_echoes_keep_the_target(harness):
    harness.publish_frame(create_messages(render_table(LEFT_PX, cat_center=RIGHT_PX)))
    reply_index = len(harness.replies.messages)
    initial_answer = harness.request_answer("the cup")
    echo = harness.replies.wait_for_message(
        lambda reply: "found" in reply.data, start_index=reply_index
    ).data
    reply_index = len(harness.replies.messages)
    noise_transcripts = ["[BLANK_AUDIO]", "(music)", "Thank you.", "you", ""]
    for text in [
        echo,
        *noise_transcripts,
        "Don't touch the cat",
        "I like that cat",
        "go to the kitchen",
    ]:
        answer = harness.request_answer(text)
        assert (answer.status, bool(answer.message)) == (Target.BAD_REQUEST, True), text
    update = harness.wait_for_update()
    assert (update.request_id, update.object.id) == (
        initial_answer.request_id,
        initial_answer.object.id,
    )
    assert not harness.replies.messages[reply_index:]


@pytest.mark.parametrize("text", ["Stop", "never mind", "the banana", "don't touch the cup"])
def test_stop_absent_object_or_prohibition_clears_the_target_and_stops_poses(harness, text):
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.publish_frame(ONE_CUP_MESSAGES)
    harness.request_answer("the cup")
    poses.wait_for_message()
    assert harness.request_answer(text).status == Target.NOT_FOUND
    clear_time_ns = harness.camera.clock()
    assert harness.has_no_target()
    assert max(map(get_stamp_ns, poses.messages)) < clear_time_ns


def test_text_over_max_length_is_rejected_and_names_the_limit(harness):
    for answer in (
        harness.request_answer("cup " * MAX_TEXT_LENGTH),
        harness.ground_expression("cup " * MAX_TEXT_LENGTH),
    ):
        assert answer.status == Target.BAD_REQUEST
        assert f"{MAX_TEXT_LENGTH:,}" in answer.message


def test_requests_beyond_queue_depth_each_get_one_answer(harness):
    start_index, texts = (
        len(harness.targets.messages),
        [f"find cup {index}" for index in range(2 * QUEUE_DEPTH)],
    )
    for text in texts:
        harness.publish_utterance(text)

    def get_answers():
        return [
            target
            for target in harness.targets.messages[start_index:]
            if target.text in texts and not target.is_update
        ]

    harness.request_answer("stop")
    answers = get_answers()
    assert sorted(answer.text for answer in answers) == sorted(texts)
    assert len({answer.request_id for answer in answers}) == len(texts)


@pytest.mark.parametrize("text", ["don't touch the left one", "go to the kitchen", "(music)"])
def test_non_reply_during_a_question_does_not_select_the_left_cup(harness, text):
    harness.publish_frame(TWO_CUPS_MESSAGES)
    assert harness.request_answer("the cup").status == Target.AMBIGUOUS
    assert not is_centered_at(harness.request_answer(text).object, LEFT_PX)
