"""Publish the shell game to the real node in real time, and track each cup through it.

The camera is reliable, with a queue of ten. DDS has its default settings without `--profile`.

Usage: python benchmarks/tracking_node.py DATA
"""

import argparse
from contextlib import closing
from pathlib import Path
from time import sleep

import sequences
from endurance import FRAME_RATE_HZ, start_node
from sequences import Frame
from tracking import classify_outcome, print_row

from ros_refexp.msg import Target
from ros_refexp.ros.common.conversions import to_box
from ros_refexp.ros.frames.camera_input import get_stamp_s
from ros_refexp.ros.images import from_rgb
from ros_refexp.ros.testing.camera_publisher import CameraMessages, CameraPublisher, create_header
from ros_refexp.ros.testing.client import RefexpClient

CUP_REQUESTS = ("the left cup", "the middle cup", "the right cup")
"""The request for each cup, by its index in the first frame."""


def track_cup(client: RefexpClient, frames: list[Frame], cup_index: int) -> str:
    """Request `cup_index` in the first frame, then publish the rest, stamped at `FRAME_RATE_HZ`."""
    messages = [CameraMessages(from_rgb(frame.image, create_header())) for frame in frames]
    indices, current_index = iter(()), 0

    def get_next_stamp_ns() -> int:
        nonlocal current_index
        current_index = next(indices, current_index)
        return current_index * 10**9 // FRAME_RATE_HZ + 1

    with closing(
        CameraPublisher(client.node, lambda: messages[current_index], FRAME_RATE_HZ, qos=10)
    ) as publisher:
        publisher.clock = get_next_stamp_ns
        sleep(2)
        answer = client.request_answer(CUP_REQUESTS[cup_index])
        if answer.status != Target.FOUND:
            raise SystemExit(f"{CUP_REQUESTS[cup_index]}: {answer.message}")
        start, indices = len(client.targets.messages), iter(range(len(frames)))
        sleep(len(frames) / FRAME_RATE_HZ + 0.5)
    updates = {
        round(get_stamp_s(target) * FRAME_RATE_HZ): target
        for target in client.targets.messages[start:]
    }
    client.request_answer("stop")
    return "".join(
        classify_outcome(
            to_box(update.object.box) if update.status == Target.FOUND else None,
            frames[index],
            cup_index,
        )
        for index, update in updates.items()
        if index
    )


def main() -> None:
    """Print each run, and their sum."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds videos/")
    parser.add_argument("--rounds", type=int, default=5, help="how often each cup is tracked")
    parser.add_argument("--profile", action="store_true", help="use large_images.xml for DDS")
    arguments = parser.parse_args()
    frames, runs = list(sequences.read_cups(arguments.data)), []
    with start_node(arguments.profile) as (client, _):
        for cup_index in [0, 1, 2] * arguments.rounds:
            runs.append(track_cup(client, frames, cup_index))
            print(runs[-1], flush=True)
    print_row("cups through the node", runs)


if __name__ == "__main__":
    main()
