"""Time the real node from another process, through its topics and services."""

import os
import random
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import cycle
from pathlib import Path
from time import perf_counter, sleep, time
from typing import Any

import numpy as np
from endurance import FRAME_RATE_HZ
from rclpy.node import Node
from speed_inputs import (
    TARGET_TEXT,
    VGA,
    ImageRequests,
    Samples,
    Size,
    format_size,
    generate_new_text,
    get_video,
    record_time,
)

from ros_refexp.core.common.arrays import Image
from ros_refexp.msg import ObjectArray, Target
from ros_refexp.ros.frames.camera_input import get_stamp_s
from ros_refexp.ros.images import from_rgb
from ros_refexp.ros.testing.camera_publisher import CameraMessages, CameraPublisher, create_header
from ros_refexp.ros.testing.client import MessageCollector, RefexpClient
from ros_refexp.ros.testing.node_process import run_node_process, spin_in_thread

STARTUP_KEY = "node: start to first answer"
"""The sample key of the start-up time."""
FRAME_PERIOD_KEY = "node: frame period, 640x480, listing objects"
"""The sample key of the encoding period."""
REQUEST_KEY = "topics: a photo's request, {} camera"
"""The sample key of the request latency, for a `moving` or `still` camera."""
LATENCY_KEY = "node: camera to target update, {} RGB-D at 3 Hz"
"""The sample key of the frame latency, for an image size."""
MEMORY_KEY = "node: peak memory, up to 1920x1080 (MB)"
"""The sample key of the peak resident memory."""


def time_node(
    samples: Samples, backend: str, sizes: Sequence[Size], image_requests: ImageRequests
) -> None:
    """Run every measurement on a node with the default parameters."""
    with _start_benchmark(samples, backend) as (benchmark, process_id):
        benchmark.time_object_listing()
        for image, texts in image_requests:
            benchmark.time_requests(image, texts, "moving")
        for size in sizes:
            benchmark.time_tracking(size)
            if size == (1920, 1080):
                status = Path(f"/proc/{process_id}/status").read_text()
                samples[MEMORY_KEY].append(
                    int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
                )
    with _start_benchmark(samples, backend) as (
        benchmark,
        _,
    ):  # The first node has cached the phrases.
        benchmark.time_new_texts()
        for image, texts in image_requests:
            benchmark.time_requests(image, texts, "still")


@contextmanager
def _start_benchmark(samples: Samples, backend: str) -> Iterator[tuple["_NodeBenchmark", int]]:
    namespace = f"/speed_{os.getpid()}_{len(samples[STARTUP_KEY])}"
    with ExitStack() as stack:
        node = stack.enter_context(spin_in_thread(Node("bench", namespace=namespace)))
        benchmark = stack.enter_context(closing(_NodeBenchmark(samples, node)))
        log = stack.enter_context(tempfile.TemporaryFile("w"))
        with record_time(samples, STARTUP_KEY):
            process = stack.enter_context(run_node_process(namespace, {"backend": backend}, log))
            while benchmark.client.ground_expression(TARGET_TEXT).status == Target.NO_IMAGE:
                sleep(0.05)
        yield benchmark, process.pid


class _NodeBenchmark:
    """Drives the node with a camera publisher and a client. The video starts as moving color."""

    def __init__(self, samples: Samples, node: Node) -> None:
        self._samples, self._rng = samples, random.Random(0)
        self.client = RefexpClient(node)
        self._publisher = CameraPublisher(
            node,
            cycle([CameraMessages(frame.image) for frame in get_video(VGA)]).__next__,
            FRAME_RATE_HZ,
        )

    def close(self) -> None:
        self._publisher.close()

    def time_object_listing(self) -> None:
        """Time frames while `objects` has a subscriber: without depth, and then with poses."""
        with self._subscribe_to_objects():
            self._time_frames(FRAME_PERIOD_KEY, duration_s=8)
            self._publish_video(get_video(VGA))
            self._time_frames("node: frame period, 640x480 RGB-D, listing objects with poses")

    def time_new_texts(self) -> None:
        """Time requests with uncached phrases, which match nothing in the image."""
        client = self.client
        for length in ("short", "long") * 3:
            self._time_request(
                f"topics: {length} new text",
                partial(client.request_answer, generate_new_text(length)),
            )
            self._time_request(
                f"service: ground {length} new text",
                partial(client.ground_expression, generate_new_text(length)),
            )
            box = self._wait_for_objects()[0].box
            self._time_request(
                "service: describe one object", partial(client.describe_object, box=box)
            )

    def time_requests(self, image: Image, texts: list[str], camera_mode: str) -> None:
        """Time `texts` on `speech`. A `moving` camera pans, so that every frame is encoded."""
        shifts = (0, 6, 12, 18, 24, 18, 12, 6) if camera_mode == "moving" else (0,)
        self._publish_video(
            [
                CameraMessages(from_rgb(np.roll(image, shift, axis=1), create_header()))
                for shift in shifts
            ]
        )
        sleep(0 if camera_mode == "moving" else 1)
        for text in texts:
            self._time_request(
                REQUEST_KEY.format(camera_mode), partial(self.client.request_answer, text)
            )

    def time_tracking(self, size: Size) -> None:
        """Time tracking with poses, and grounding in a supplied image, at `size`."""
        name, frames = format_size(size), get_video(size)
        self._publish_video(frames, rate_hz=3)
        self.client.select_target(self._wait_for_objects()[0].id)
        sleep(0.5)
        for _ in range(6):
            update = self.client.targets.wait_for_message(lambda target: target.is_update)
            self._samples[LATENCY_KEY.format(name)].append(time() - get_stamp_s(update))
        self._publish_video(frames, rate_hz=FRAME_RATE_HZ if size[1] <= 1080 else 10)
        self._time_frames(f"node: frame period, {name} RGB-D, following a target")
        self._publish_video(frames[:1], rate_hz=3)
        for frame in frames[:2]:
            ground = partial(self.client.ground_expression, TARGET_TEXT, image=frame.image)
            self._time_request(f"service: ground in a supplied {name} image", ground)

    def _time_frames(self, name: str, duration_s: float = 3) -> None:
        """Record the period of encoded frames from the diagnostics. Unchanged ones do not count."""

        def read_encoded_count() -> tuple[float, int]:
            values = {value.key: value.value for value in self.client.wait_for_status().values}
            return perf_counter(), int(values["frames encoded"])

        start_time, start_count = read_encoded_count()
        sleep(duration_s - 0.5)
        end_time, end_count = read_encoded_count()
        self._samples[name].append((end_time - start_time) / max(end_count - start_count, 1))

    def _time_request(self, name: str, send_request: Callable[[], object]) -> None:
        # Without this, the request might be parsed as the reply to an open question.
        self.client.request_answer("stop")
        sleep(self._rng.uniform(0.05, 0.15))  # Randomize the phase within a frame.
        with record_time(self._samples, name):
            send_request()

    def _publish_video(
        self, frames: Sequence[CameraMessages], rate_hz: float = FRAME_RATE_HZ
    ) -> None:
        """Publish `frames` in a loop, and wait until the node has processed one."""
        self._publisher.close()
        self._publisher = CameraPublisher(self.client.node, cycle(frames).__next__, rate_hz)
        self._wait_for_objects()

    def _wait_for_objects(self) -> Any:
        now = time()
        with self._subscribe_to_objects() as collector:
            return collector.wait_for_message(lambda message: get_stamp_s(message) > now).objects

    @contextmanager
    def _subscribe_to_objects(self) -> Iterator[MessageCollector]:
        """Subscribe to `objects`, which the node fills only while it has a subscriber."""
        name, namespace = (
            f"subscriber_{self._rng.getrandbits(32)}",
            self.client.node.get_namespace(),
        )
        with spin_in_thread(
            Node(name, namespace=namespace, start_parameter_services=False)
        ) as node:
            yield MessageCollector(node, ObjectArray, "objects")
