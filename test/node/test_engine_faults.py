"""Node tests of corrupt, inaccurate, blocked and failing engines."""

import re
import shutil
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from threading import Event
from time import sleep
from unittest.mock import patch

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from harness import create_harness, get_diagnostic_values, is_ok, start_node
from rclpy.qos import QoSProfile
from synthetic_scenes import (
    LEFT_PX,
    MIDDLE_PX,
    RIGHT_PX,
    create_messages,
    get_stamp_ns,
    is_centered_at,
    render_table,
    render_wall_depth,
)

from ros_refexp.core.grounding.checkpoint import DEFAULT_GROUNDER_PATH
from ros_refexp.core.tracking.tracker import Tracker
from ros_refexp.engines.common.cache import get_default_cache_directory, get_or_create_entry
from ros_refexp.engines.common.graphs import ONNX_FILENAME, list_graphs
from ros_refexp.engines.compilation.verification import load_sample, save_sample
from ros_refexp.msg import Target
from ros_refexp.ros.common.limits import QUEUE_DEPTH
from ros_refexp.ros.common.parameter_schema import NodeParameters
from ros_refexp.ros.node import RefexpNode
from ros_refexp.ros.testing.client import wait_until
from ros_refexp.ros.testing.node_process import spin_in_thread
from ros_refexp.srv import GroundExpression

CUP_MESSAGES = create_messages(render_table(MIDDLE_PX))
"""One cup in the middle, without depth."""


@pytest.fixture
def cache_directory(default_node, tmp_path):
    """A copy of the default cache made of symlinks, which a test may replace."""
    for subdirectory in ("graphs", "engines"):
        shutil.copytree(
            get_default_cache_directory() / subdirectory,
            tmp_path / "cache" / subdirectory,
            ignore=shutil.ignore_patterns("*.lock", "*.draft"),
            copy_function=lambda source, link: Path(link).symlink_to(source),
        )
    return tmp_path / "cache"


def test_truncated_engine_is_rebuilt_while_an_early_request_waits(tmp_path, cache_directory):
    for directory in cache_directory.glob("engines/grounder-*"):
        engine_path = max(directory.iterdir(), key=lambda path: path.stat().st_size)
        truncated_bytes = engine_path.read_bytes()[: engine_path.stat().st_size // 2]
        engine_path.unlink()
        engine_path.write_bytes(truncated_bytes)
    with start_node(tmp_path, {"cache": str(cache_directory)}) as harness:
        harness.start_camera(lambda: CUP_MESSAGES)
        answer = harness.request_answer("the cup")
        assert answer.status == Target.FOUND or re.search("waited|loading", answer.message)
        harness.wait_for_engines()
        harness.wait_for_frame()
        assert harness.request_answer("the cup").status == Target.FOUND
        assert "built again" in harness.log_path.read_text()


def test_engine_of_another_runtime_is_ignored_and_an_inaccurate_rebuild_is_rejected(
    tmp_path, cache_directory
):
    for directory in list(cache_directory.glob("engines/grounder-*")):
        directory.rename(f"{directory}-of-another-runtime")
    (graph,) = (
        graph for graph in list_graphs(DEFAULT_GROUNDER_PATH, None) if graph.kind == "grounder"
    )
    valid_directory = graph.get_directory(get_default_cache_directory())

    def write_graph_with_negated_outputs(directory):
        inputs, outputs = load_sample(valid_directory)
        shutil.copy(valid_directory / ONNX_FILENAME, directory)
        save_sample(directory, inputs, {name: -array for name, array in outputs.items()})

    shutil.rmtree(graph.get_directory(cache_directory))
    get_or_create_entry(graph.get_directory(cache_directory), write_graph_with_negated_outputs)
    with start_node(tmp_path, {"cache": str(cache_directory)}) as harness:
        harness.wait_for_engines()
        answer = harness.request_answer("the cup")
        assert (answer.status, "wrong results" in answer.message) == (Target.NO_IMAGE, True)


@pytest.fixture(scope="module")
def in_process_node(default_node):
    """The harness and `SharedPipeline` of a node in this process, which tests can patch."""
    with (
        create_harness() as harness,
        spin_in_thread(RefexpNode(namespace=harness.namespace)) as node,
    ):
        node.start()
        yield harness, node.resources.components.shared_pipeline
        harness.change_state("shutdown")
        node.close()


@contextmanager
def block_calls(owner, method_name):
    """Block calls of `method_name` until the context exits. Yield an event set by the first."""
    method, called, released = getattr(owner, method_name), Event(), Event()

    def wait_and_call(*args, **kwargs):
        called.set()
        released.wait()
        return method(*args, **kwargs)

    with patch.object(owner, method_name, wait_and_call):
        try:
            yield called
        finally:
            released.set()


@pytest.mark.parametrize("stage", ["encoder", "tracker"])
def test_answer_stop_and_deactivate_do_not_wait_for_a_blocked_frame(in_process_node, stage):
    harness, shared_pipeline = in_process_node
    # The last frame before the blocked one must not expire.
    harness.set_parameter("max_frame_age", 3600.0)
    harness.publish_frame(create_messages(render_table(LEFT_PX)))
    blocked_call = (shared_pipeline.pipeline, "see") if stage == "encoder" else (Tracker, "update")
    with block_calls(*blocked_call) as called:
        harness.start_camera(repeat(create_messages(render_table(RIGHT_PX))).__next__)
        assert called.wait(60)
        assert is_centered_at(harness.request_answer("the cup").object, LEFT_PX)
        assert harness.request_answer("stop").status == Target.NOT_FOUND
        assert harness.change_state("deactivate")
        assert harness.change_state("activate")
    harness.set_parameter("max_frame_age", NodeParameters.max_frame_age)
    assert harness.has_no_target()


def test_request_waits_for_a_blocked_frame_when_the_last_one_has_expired(in_process_node):
    harness, shared_pipeline = in_process_node
    harness.publish_frame(create_messages(render_table(LEFT_PX)))
    with block_calls(shared_pipeline.pipeline, "see") as called:
        harness.start_camera(repeat(create_messages(render_table(RIGHT_PX))).__next__)
        assert called.wait(60)
        sleep(NodeParameters.max_frame_age)
        start_index = len(harness.targets.messages)
        harness.publish_utterance("find the cup")
        sleep(0.5)
    answer = harness.targets.wait_for_message(
        lambda target: target.text == "find the cup", start_index
    )
    assert is_centered_at(answer.object, RIGHT_PX)


def test_stop_immediately_cancels_the_target_the_running_request_and_a_full_queue(in_process_node):
    harness, shared_pipeline = in_process_node
    poses = harness.collect_messages(PoseStamped, "target/pose")
    harness.publish_frame(create_messages(render_table(MIDDLE_PX), render_wall_depth()))
    assert harness.request_answer("the cup").object.has_pose
    start_index, texts = (
        len(harness.targets.messages),
        [f"find the cup {index}" for index in range(300)],
    )
    with block_calls(shared_pipeline.pipeline, "ground") as called:
        harness.publish_utterance(texts[0])
        assert called.wait(60)
        for text in texts[1:]:
            harness.publish_utterance(text)
        assert harness.request_answer("stop").status == Target.NOT_FOUND
        stop_time_ns, stop_index = harness.camera.clock(), len(harness.targets.messages)
    answers = [
        target
        for target in harness.targets.messages[start_index:stop_index]
        if not target.is_update
    ]
    assert sorted(answer.text for answer in answers) == sorted([*texts, "stop"])
    assert {answer.status for answer in answers} == {Target.NOT_FOUND, Target.BAD_REQUEST}
    # This response shows that the blocked request has ended.
    assert harness.ground_expression("the cup").status == Target.FOUND
    assert harness.has_no_target()
    assert not harness.targets.messages[stop_index:]
    assert all(get_stamp_ns(pose) < stop_time_ns for pose in poses.messages)
    harness.reset()


def test_engine_fault_is_reported_clears_the_target_and_triggers_a_reload(in_process_node):
    harness, shared_pipeline = in_process_node
    # The camera is stopped below, so that no frame triggers the reload early.
    harness.set_parameter("max_frame_age", 3600.0)
    harness.publish_frame(create_messages(render_table(LEFT_PX)))
    harness.request_answer("the cup")
    harness.stop_camera()
    shared_pipeline.pipeline.close()
    failed_answer = harness.request_answer("the saucer")
    assert (failed_answer.status, "engine fault" in failed_answer.message) == (
        Target.NO_IMAGE,
        True,
    )
    status = harness.wait_for_status(lambda status: status.level == DiagnosticStatus.ERROR)
    assert get_diagnostic_values(status)["target id"] == "0"
    harness.publish_frame(create_messages(render_table(RIGHT_PX)))
    assert is_centered_at(harness.request_answer("the cup").object, RIGHT_PX)
    harness.wait_for_status(is_ok)
    harness.set_parameter("max_frame_age", NodeParameters.max_frame_age)


def test_full_query_queue_rejects_more_queries_but_accepts_stop(in_process_node):
    harness, shared_pipeline = in_process_node
    harness.publish_frame(CUP_MESSAGES)
    harness.request_answer("the cup")
    qos = QoSProfile(depth=2 * QUEUE_DEPTH)
    client = harness.node.create_client(GroundExpression, "ground_expression", qos_profile=qos)
    wait_until(client.service_is_ready)
    with block_calls(shared_pipeline.pipeline, "ground") as called:
        futures = [
            client.call_async(GroundExpression.Request(text="the cup", image=CUP_MESSAGES.image))
        ]
        assert called.wait(60)
        request = GroundExpression.Request(text="thank you")
        futures += [client.call_async(request) for _ in range(QUEUE_DEPTH + 1)]
        wait_until(futures[-1].done)
        assert str(QUEUE_DEPTH) in futures[-1].result().target.message
        assert harness.request_answer("stop").status == Target.NOT_FOUND
        wait_until(lambda: all(future.done() for future in futures))
    assert {future.result().target.status for future in futures} == {Target.BAD_REQUEST}
    assert harness.has_no_target()
