"""Measure the node's CPU use and its rate of poses, and run a soak test under load.

python benchmarks/endurance.py idle
python benchmarks/endurance.py poses
python benchmarks/endurance.py soak --minutes 20
"""

import argparse
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count, cycle, product
from pathlib import Path
from time import monotonic, sleep

import cv2
import numpy as np
import psutil
from rclpy.node import Node
from sensor_msgs.msg import Image

from ros_refexp.core.common.results import Status
from ros_refexp.msg import Target
from ros_refexp.ros.frames.camera_input import get_stamp_s
from ros_refexp.ros.images import from_rgb
from ros_refexp.ros.testing.camera_publisher import (
    CameraMessages,
    CameraPublisher,
    create_camera_info,
    create_depth_message,
    create_header,
)
from ros_refexp.ros.testing.client import RefexpClient
from ros_refexp.ros.testing.node_process import init_isolated_ros, run_node_process, spin_in_thread
from ros_refexp.ros.testing.sample_scene import SAMPLE_CAMERA, load_sample_scene

DDS_PROFILE_PATH = Path(__file__).parents[1] / "config" / "large_images.xml"
"""The Fast DDS profile for large images."""
NAMESPACE = f"/endurance_{os.getpid()}"
"""The node's namespace, unique to this process."""
FRAME_RATE_HZ = 30
"""The camera's frame rate."""
CLIENT_COUNT = 4
"""The number of concurrent clients in the soak test."""
REQUEST_RATE_HZ = 10
"""The total request rate of those clients."""
REQUEST_TEXTS = (
    "the motorcycle",
    "the red bin",
    "the box next to the red bin",
    "the box",
    "a banana",
)
"""Three clear requests, then an ambiguous and an absent one, which need the fine-grid pass."""
INVALID_FRAME = CameraMessages(
    Image(header=create_header(), width=1920, height=1080, step=5760, encoding="rgb8")
)
"""An image message without data."""


def create_video(width: int, height: int, is_panning: bool) -> list[CameraMessages]:
    """Return a loop of noisy RGB-D frames of the sample scene. Depth is 480 rows high."""
    image, depth_m = load_sample_scene()
    columns = min(round(380 * width / height), 676)
    camera = replace(SAMPLE_CAMERA, width=columns, height=380)
    rng, frames = np.random.default_rng(0), []
    for step in (0, 1, 2, 3, 4, 3, 2, 1):
        window = np.s_[60:440, 16 * step * is_panning : 16 * step * is_panning + columns]
        noise = rng.normal(0, 3, (height, width, 1))
        pixels = cv2.resize(image[window], (width, height)) + noise
        depth = cv2.resize(depth_m[window], (480 * width // height, 480), interpolation=0)
        depth *= rng.normal(1, 0.002, depth.shape)
        color = from_rgb(np.clip(pixels, 0, 255).astype(np.uint8), create_header())
        frames.append(
            CameraMessages(color, create_depth_message(depth), create_camera_info(camera))
        )
    return frames


@contextmanager
def start_node(profile: bool = False) -> Iterator[tuple[RefexpClient, psutil.Process]]:
    """Start the node with its defaults, and a client. `profile` selects `DDS_PROFILE_PATH`."""
    if profile:
        os.environ["FASTDDS_DEFAULT_PROFILES_FILE"] = str(DDS_PROFILE_PATH)
    with ExitStack() as stack:
        stack.enter_context(init_isolated_ros())
        log = stack.enter_context(tempfile.TemporaryFile("w"))
        process = stack.enter_context(run_node_process(NAMESPACE, log=log))
        client = RefexpClient(
            stack.enter_context(spin_in_thread(Node("bench", namespace=NAMESPACE)))
        )
        while "engines are loading" in client.wait_for_status().message:
            pass
        yield client, psutil.Process(process.pid)


def measure_idle_cpu(duration_s: float, profile: bool) -> None:
    """Print the node's CPU use over `duration_s`, on a static scene with no requests."""
    print("| Camera, RGB-D at 30 Hz | No target | A target held |")
    print("|---|---|---|")
    with start_node(profile) as (client, process):
        for width, height in ((640, 480), (1280, 720), (1920, 1080)):
            with closing(
                CameraPublisher(
                    client.node, cycle(create_video(width, height, False)).__next__, FRAME_RATE_HZ
                )
            ):
                cpu_percentages = []
                for text in ("stop", "the motorcycle"):
                    sleep(4)  # Wait for the fine-grid pass that a static scene gets.
                    client.request_answer(text)
                    process.cpu_percent()
                    sleep(duration_s)
                    cpu_percentages.append(f"{process.cpu_percent():.1f}%")
            print(f"| {width}x{height} | {' | '.join(cpu_percentages)} |", flush=True)


def measure_pose_rate(duration_s: float, profile: bool) -> None:
    """Print how many updates of a target have a pose, on panning 640x480 RGB-D."""
    print("| Camera | History depth | Updates | With a pose | Updates a second | Longest gap |")
    print("|---|---|---|---|---|---|")
    frames = cycle(create_video(640, 480, is_panning=True))
    with start_node(profile) as (client, _):
        for rate_hz, history_depth in product((5, 30), (1, 10)):
            with closing(CameraPublisher(client.node, frames.__next__, rate_hz, history_depth)):
                sleep(3)  # Discovery.
                client.request_answer("the motorcycle")
                client.targets.messages.clear()
                sleep(duration_s)
                updates = list(client.targets.messages)
            stamps_s = [get_stamp_s(update) for update in updates if update.object.has_pose]
            print(
                f"| {rate_hz} Hz | {history_depth} | {len(updates)} | {len(stamps_s)} "
                f"| {len(updates) / duration_s:.1f} | {np.diff(stamps_s).max(initial=0):.1f} s |",
                flush=True,
            )


def run_client(client_index: int, end_time: float) -> list[tuple[float, float, str]]:
    """Send requests until `end_time`. Return the send time, latency and outcome of each."""
    records = []
    with spin_in_thread(Node(f"client_{client_index}", namespace=NAMESPACE)) as node:
        client, start_time = RefexpClient(node), monotonic()
        for request_index in count():
            sleep(max(start_time + request_index * CLIENT_COUNT / REQUEST_RATE_HZ - monotonic(), 0))
            if (send_time := monotonic()) > end_time:
                break
            text = REQUEST_TEXTS[(client_index + request_index) % len(REQUEST_TEXTS)]
            try:
                answer: Target = (
                    client.ground_expression(text) if client_index else client.request_answer(text)
                )
                outcome = Status(answer.status).name
            except TimeoutError:
                outcome = "unanswered"
            records.append((send_time, monotonic() - send_time, outcome))
            for collector in (client.targets, client.replies, client.diagnostics):
                collector.messages.clear()
    return records


def run_soak_test(minutes: float, profile: bool) -> None:
    """Print memory and latency for each fifth of the run.

    Client 0 publishes on `speech`, and the others call the service.
    """
    frames = cycle([*create_video(1920, 1080, is_panning=True) * 3, INVALID_FRAME])
    with start_node(profile) as (client, process), ThreadPoolExecutor(CLIENT_COUNT) as executor:
        start_time, period, memory_mb = monotonic(), 60 * minutes / 5, []
        futures = [
            executor.submit(run_client, client_index, start_time + 5 * period)
            for client_index in range(CLIENT_COUNT)
        ]
        for period_index in range(1, 6):
            with closing(CameraPublisher(client.node, frames.__next__, FRAME_RATE_HZ)):
                sleep(max(start_time + period_index * period - monotonic(), 0))
                client.targets.messages.clear()
                memory_mb.append(process.memory_info().rss / 2**20)
            sleep(3)  # The camera restarts.
        records = [record for future in futures for record in future.result()]
    print("| Minutes | Requests | Unanswered | Median ms | 95th percentile ms | Memory MB |")
    print("|---|---|---|---|---|---|")
    for period_index, megabytes in enumerate(memory_mb):
        period_records = [
            record for record in records if (record[0] - start_time) // period == period_index
        ]
        median, p95 = np.percentile([1000 * latency for _, latency, _ in period_records], [50, 95])
        unanswered_count = sum(outcome == "unanswered" for _, _, outcome in period_records)
        span = f"{period_index * minutes / 5:g} to {(period_index + 1) * minutes / 5:g}"
        counts = f"{len(period_records)} | {unanswered_count}"
        print(f"| {span} | {counts} | {median:.0f} | {p95:.0f} | {megabytes:.0f} |")
    print(dict(Counter(outcome for _, _, outcome in records)))


def main() -> None:
    """Run the selected benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("idle", "poses", "soak"))
    parser.add_argument("--minutes", type=float, default=20, help="the length of the soak")
    parser.add_argument("--seconds", type=float, default=15, help="the length of a sample")
    parser.add_argument("--profile", action="store_true", help="use large_images.xml for DDS")
    arguments = parser.parse_args()
    if arguments.mode == "idle":
        measure_idle_cpu(arguments.seconds, arguments.profile)
    elif arguments.mode == "poses":
        measure_pose_rate(arguments.seconds, arguments.profile)
    else:
        run_soak_test(arguments.minutes, arguments.profile)


if __name__ == "__main__":
    main()
