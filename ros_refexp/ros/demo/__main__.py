"""Start the node, publish an image and utterances to it, and draw its answers."""

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from scipy.spatial.transform import Rotation

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.errors import ModelError, RefexpError
from ros_refexp.core.common.images import read_image, write_image
from ros_refexp.core.common.results import Status
from ros_refexp.core.visualization import LegendEntry, draw_figure
from ros_refexp.msg import Object, Target
from ros_refexp.ros.common.conversions import UNIT_CUBE_CORNERS, to_box
from ros_refexp.ros.images import from_rgb, to_rgb
from ros_refexp.ros.testing.camera_publisher import CameraMessages, CameraPublisher, create_header
from ros_refexp.ros.testing.client import RefexpClient, wait_until
from ros_refexp.ros.testing.node_process import init_isolated_ros, run_node_process, spin_in_thread
from ros_refexp.ros.testing.sample_scene import SAMPLE_CAMERA, create_sample_messages

SAMPLE_UTTERANCES = (
    "Robot, could you find the motorcycle please?",
    "point to the headlight",
    "the box next to the red bin",
    "bring me the banana",
    "pick up the cardboard box",
    "the left one",
)
"""The default utterances for the sample scene."""
_POSE_TIMEOUT_S = 15.0
"""How long to wait for an update with a pose, after an answer without one."""


def main() -> int:
    """Run the demo on `--image`, or on the sample scene by default."""
    parser = argparse.ArgumentParser(prog="make demo", description=__doc__)
    parser.add_argument("--image", type=Path, help="an image file to use instead of the sample")
    parser.add_argument("--say", action="append", help="an utterance; may be repeated")
    parser.add_argument("--save", type=Path, default=Path("demo.png"), help="the output image")
    arguments = parser.parse_args()
    try:
        if arguments.image:
            messages = CameraMessages(
                from_rgb(read_image(arguments.image.expanduser()), create_header())
            )
        else:
            messages = create_sample_messages()
        utterances = arguments.say or (() if arguments.image else SAMPLE_UTTERANCES)
        write_image(arguments.save, _run_demo(messages, utterances))
    except (RefexpError, TimeoutError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print(f"\nThe drawing is saved in {arguments.save}")
    return 0


def _run_demo(messages: CameraMessages, utterances: Sequence[str]) -> Image:
    namespace = f"/demo_{os.getpid()}"
    with ExitStack() as stack:
        stack.enter_context(init_isolated_ros())
        process = stack.enter_context(run_node_process(namespace))
        node = stack.enter_context(spin_in_thread(Node("demo", namespace=namespace)))
        client = RefexpClient(node)
        stack.enter_context(closing(CameraPublisher(node, lambda: messages, rate=5, qos=10)))
        _wait_for_first_frame(client, process)
        answer_entries = [
            _run_utterance(client, text, messages.depth is not None) for text in utterances
        ]
        description_entries = _describe_all_objects(client)
    return draw_figure(to_rgb(messages.image), answer_entries or description_entries)


def _wait_for_first_frame(client: RefexpClient, process: "subprocess.Popen[bytes]") -> None:
    """Block until the node reports OK. There is no timeout, as the first start builds engines."""
    while True:
        wait_until(lambda: client.diagnostics.messages or process.poll() is not None)
        if process.poll() is not None:
            raise ModelError("the node has stopped: see its log above")
        status = client.wait_for_status()
        if status.level == DiagnosticStatus.ERROR:
            raise ModelError(status.message)
        if status.level == DiagnosticStatus.OK:
            return


def _run_utterance(client: RefexpClient, text: str, has_depth: bool) -> LegendEntry:
    reply_index = len(client.replies.messages)
    target = client.request_answer(text)
    if has_depth and target.status == Target.FOUND and not target.object.has_pose:
        with suppress(TimeoutError):  # A busy machine drops depth, so wait for a later frame.
            target = client.targets.wait_for_message(
                lambda update: update.object.has_pose, timeout=_POSE_TIMEOUT_S
            )
    status, reply = Status(target.status), target.message
    if status is not Status.BAD_REQUEST:
        reply = client.replies.wait_for_message(start_index=reply_index).data
    print(f'\nyou:   "{text}"\nrobot: "{reply}"')
    print(f"       {status.name}, confidence {target.confidence:.2f}")
    objects = {Target.FOUND: [target.object], Target.AMBIGUOUS: target.candidates}.get(status, [])
    for obj in objects:
        print(f"       {_format_object(obj)}")
    entry = LegendEntry(
        f'"{text}"', f"{status.name}: {reply}", [to_box(obj.box) for obj in objects]
    )
    if not target.object.has_pose:
        return entry
    print(f"       {_format_pose(target.object)}")
    detail = f"{entry.detail} {target.object.pose.position.z:.2f} m away."
    return LegendEntry(entry.title, detail, entry.boxes, _project_corners(target.object))


def _describe_all_objects(client: RefexpClient) -> list[LegendEntry]:
    response = client.describe_object()
    print(f"\n/describe_object: {response.message or f'{len(response.descriptions)} objects'}")
    entries = []
    for description in response.descriptions:
        ambiguity_label = "unambiguous" if description.unambiguous else "may fit others"
        print(
            f"  {description.expression:<46}{ambiguity_label:<16}"
            f"{_format_object(description.object)}"
        )
        entries.append(
            LegendEntry(description.expression, ambiguity_label, [to_box(description.object.box)])
        )
    return entries


def _format_object(obj: Object) -> str:
    return f"id {obj.id}, {obj.label}, box {list(to_box(obj.box))}"


def _format_pose(obj: Object) -> str:
    center, size = obj.pose.position, obj.size
    return (
        f"centre ({center.x:.2f}, {center.y:.2f}, {center.z:.2f}) m, "
        f"size {size.x:.2f} x {size.y:.2f} x {size.z:.2f} m"
    )


def _project_corners(obj: Object) -> Floats:
    """Project the corners of the box of `obj` to `[8, 2]` pixels of the sample camera."""
    center, quaternion, size = obj.pose.position, obj.pose.orientation, obj.size
    offsets = UNIT_CUBE_CORNERS * (size.x, size.y, size.z)
    rotation = Rotation.from_quat([quaternion.x, quaternion.y, quaternion.z, quaternion.w])
    corners = rotation.apply(offsets) + np.array([center.x, center.y, center.z])
    camera = SAMPLE_CAMERA
    pixels = corners[:, :2] / corners[:, 2:] * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    return np.asarray(pixels)


if __name__ == "__main__":
    sys.exit(main())
