"""Time each feature through the Python API and the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from speed_inputs import (
    TARGET_TEXT,
    VGA,
    ImageRequests,
    Samples,
    Size,
    create_cup_grid,
    format_size,
    generate_new_text,
    get_video,
    record_time,
)

from ros_refexp.core.common.images import write_image
from ros_refexp.core.perception.grid import COARSE_GRID
from ros_refexp.core.pose.depth_image import DepthImage
from ros_refexp.core.pose.estimation import locate
from ros_refexp.core.tracking.tracker import Tracker
from ros_refexp.pipeline import Box, Pipeline, Scene
from ros_refexp.ros.images import to_camera, to_metres, to_rgb

FINE_GRID_KEY = "requests that take a closer look (%)"
"""The sample key of the percentage of requests that need the fine-grid pass."""
DESCRIBE_ONE_KEY = "Python: describe one object of a photo"
"""The sample key of the time to describe one object."""
DESCRIBE_ALL_KEY = "Python: describe all of the photo with nearest to 20 objects"
"""The sample key of the time to describe all objects."""
OVERHEAD_STAGES = ("decode", "resize", "depth and pose")
"""The per-frame stages that count as overhead."""


def time_python(
    samples: Samples, pipeline: Pipeline, sizes: Sequence[Size], image_requests: ImageRequests
) -> None:
    """Time frames of each size, scenes of 1 and 49 objects, and `image_requests`."""
    for size in sizes:
        _time_frames(samples, pipeline, size)
    for row_count in (1, 7):
        _time_cup_grid(samples, pipeline, row_count)
    _time_requests(samples, pipeline, image_requests)


def time_cli(samples: Samples, backend: str, sizes: Sequence[Size]) -> None:
    """Time complete runs of `refexp`, which start-up dominates."""
    with tempfile.TemporaryDirectory() as directory:
        for verb, size in [*(("ground", size) for size in sizes), ("describe", VGA)]:
            write_image(
                image_path := Path(directory) / "photo.jpg", to_rgb(get_video(size)[0].image)
            )
            command = [
                sys.executable,
                "-m",
                "ros_refexp",
                verb,
                image_path,
                *[TARGET_TEXT] * (verb == "ground"),
            ]
            with record_time(samples, f"CLI: {verb} {format_size(size)}, start to exit"):
                subprocess.run([*command, "--backend", backend], check=True, capture_output=True)


def _copy_without_cache(scene: Scene) -> Scene:
    """Return `scene` as just encoded, without the results that earlier requests cached."""
    return Scene(scene.image, scene.cells)


def _time_frames(samples: Samples, pipeline: Pipeline, size: Size) -> None:
    """Time each of the node's per-frame stages on five frames."""
    tracker, name = Tracker(), format_size(size)
    for frame in get_video(size)[:5]:
        with record_time(samples, f"Python: decode {name}"):
            image = to_rgb(frame.image)
        with record_time(samples, f"Python: resize {name}"):
            COARSE_GRID.extract_patches(image)
        with record_time(samples, f"Python: see {name}"):
            scene = pipeline.see(image)
        with record_time(samples, f"Python: list and track {name}"):
            tracker.update(scene, objects := pipeline.objects(scene))
        with record_time(samples, f"Python: depth and pose {name}"):
            view = DepthImage(to_metres(frame.depth), to_camera(frame.camera_info), size)
            locate(view, Box.from_corners(objects.cells.boxes[0]))
    with record_time(samples, f"Python: closer look {name}"):
        pipeline.look_closer(scene)


def _time_cup_grid(samples: Samples, pipeline: Pipeline, row_count: int) -> None:
    scene, tracker = pipeline.see(create_cup_grid(row_count)), Tracker()
    scene_name = f"{row_count**2} cup{'s' * (row_count > 1)}"
    for _ in range(5):
        with record_time(samples, f"Python: list and track, {scene_name}"):
            tracker.update(
                uncached := _copy_without_cache(scene), objects := pipeline.objects(uncached)
            )
        for length in ("short", "long"):
            text = generate_new_text(length)
            with record_time(
                samples, f"Python: ground {length} new text, no closer look, {scene_name}"
            ):
                pipeline.ground(_copy_without_cache(scene), text, look_closer=False)
    samples[f"objects listed among {scene_name} (count)"].append(len(objects))
    with record_time(samples, f"Python: describe all, {scene_name}"):
        pipeline.describe(_copy_without_cache(scene))


def _time_requests(samples: Samples, pipeline: Pipeline, image_requests: ImageRequests) -> None:
    scenes = [pipeline.see(image) for image, _ in image_requests]
    for scene, (_, texts) in zip(scenes, image_requests, strict=True):
        for corners in pipeline.objects(scene).cells.boxes[:3]:
            with record_time(samples, DESCRIBE_ONE_KEY):
                pipeline.describe(_copy_without_cache(scene), Box.from_corners(corners))
        samples[FINE_GRID_KEY] += [100 * pipeline.ground(scene, t).used_fine_grid for t in texts]
    scene = min(scenes, key=lambda scene: abs(len(pipeline.objects(scene)) - 20))
    with record_time(samples, DESCRIBE_ALL_KEY):
        descriptions = pipeline.describe(_copy_without_cache(scene))
    samples["objects in that photo (count)"].append(len(descriptions))
