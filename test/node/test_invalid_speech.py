"""Node tests of transcripts that are not requests, which must not change the target."""

from synthetic_scenes import MIDDLE_PX, create_messages, render_table

from ros_refexp.msg import Target


def test_json_and_truncated_requests_keep_the_target(harness):
    harness.publish_frame(create_messages(render_table(MIDDLE_PX)))
    answer = harness.request_answer("the cup")
    for text in ('{"text" : ""}', '{"partial" : "the cat"}', "pick up the can on", "the mug and"):
        assert harness.request_answer(text).status == Target.BAD_REQUEST
    update = harness.wait_for_update()
    assert (update.status, update.request_id) == (Target.FOUND, answer.request_id)
