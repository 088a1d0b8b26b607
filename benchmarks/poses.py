"""Score poses on mOSD's labeled objects and on ClearGrasp's glass.

Usage: python benchmarks/poses.py DATA
"""

import argparse
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box, compute_iou, compute_sizes
from ros_refexp.core.pose.box_fitting import Solid
from ros_refexp.core.pose.depth_image import CameraIntrinsics, DepthImage
from ros_refexp.core.pose.estimation import locate
from ros_refexp.pipeline import Pipeline, read_image

DEVELOPMENT_FRAMES = {f"learn{n}" for n in (2, 12, 20, 28, 42)} | {
    f"test{n}" for n in (4, 18, 22, 26, 30, 44, 57)
}
"""The frames that the rules were developed on."""
TABLE_LABEL = 1
"""The table's value in mOSD's label images."""
MIN_YAW_ASPECT_RATIO = 1.5
"""The ratio of length to width above which yaw is scored."""
FULL_IMAGE = slice(None), slice(None)
"""The rows and columns of a full image."""
BoxProvider = Callable[[str, Box], Box | None]
"""Maps a frame name and a ground truth box to the box to evaluate, or None to skip it."""


def read_depth_image(path: Path) -> DepthImage:
    """Read a depth image, and the calibration in its directory."""
    calibration = json.loads(next(path.parent.glob("*.json")).read_text())
    camera = CameraIntrinsics(
        *(calibration[key] for key in ("width", "height", "fx", "fy", "cx", "cy"))
    )
    depth = cv2.imread(str(path), cv2.IMREAD_UNCHANGED) * np.float32(calibration["depth_unit_m"])
    return DepthImage(depth, camera, (camera.width, camera.height))


def jitter_box(box: Box, sigma: float, rng: np.random.Generator) -> Box:
    """Add detector-like Gaussian noise to each edge. `sigma` is a fraction of the box's size."""
    return Box.from_corners(
        box.corners + rng.normal(0, sigma, 4) * np.tile(compute_sizes(box.corners), 2)
    )


def fit_reference_box(points: Floats, table_points: Floats) -> tuple[Floats, Floats]:
    """Return the size and long axis of the smallest box on the table's axes around `points`."""
    axes = np.linalg.eigh(np.cov(table_points.T))[1][:, ::-1]
    local_points = (points @ axes).astype(np.float32)
    a, b, c, _ = cv2.boxPoints(cv2.minAreaRect(local_points[:, :2].copy()))
    short_side, long_side = sorted((b - a, c - b), key=np.linalg.norm)
    size = np.array(
        [np.linalg.norm(long_side), np.linalg.norm(short_side), np.ptp(local_points[:, 2])]
    )
    return size, axes[:, :2] @ long_side / size[0]


def compute_purity(solid: Solid, mask: Bools, camera: CameraIntrinsics) -> float:
    """Return the fraction of the solid's points that fall on the object's mask."""
    pixels = solid.points[:, :2] / solid.points[:, 2:] * (camera.fx, camera.fy)
    columns, rows = np.rint(np.add(pixels, (camera.cx, camera.cy))).astype(int).T
    return float(mask[rows, columns].mean())


def create_detection_provider(directory: Path, frames: set[str]) -> BoxProvider:
    """Return a provider of the pipeline's detected box for each object, if it has one."""
    with Pipeline() as pipeline:
        scenes = {
            frame: pipeline.see(read_image(directory / f"{frame}_rgb.jpg")) for frame in frames
        }
        detections = {frame: pipeline.objects(scene).cells.boxes for frame, scene in scenes.items()}

    def get_detected_box(frame: str, true_box: Box) -> Box | None:
        overlaps = compute_iou(true_box.corners[None], detections[frame])[0]
        is_found = overlaps.max(initial=0) >= SAME_OBJECT_IOU
        return Box.from_corners(detections[frame][overlaps.argmax()]) if is_found else None

    return get_detected_box


def evaluate_mosd(
    directory: Path, frames: set[str], get_box: BoxProvider
) -> Iterator[dict[str, float]]:
    """Yield the metrics of each object that has a box. Without a pose, only `ms` is set."""
    rows = [json.loads(line) for line in (directory / "objects.jsonl").read_text().splitlines()]
    for frame in sorted(frames):
        view = read_depth_image(directory / f"{frame}_depth.png")
        labels = cv2.imread(str(directory / f"{frame}_labels.png"), cv2.IMREAD_UNCHANGED)
        cloud, labels = view.compute_points(*FULL_IMAGE), labels * (view.depth > 0)
        for row in (row for row in rows if row["frame"] == frame):
            if (box := get_box(frame, Box(*row["bbox"]))) is None:
                continue
            start = time.thread_time()
            solid = locate(view, box)
            errors = {"ms": 1000 * (time.thread_time() - start)}
            if isinstance(solid, Solid):
                mask = labels == row["label"]
                size, axis = fit_reference_box(cloud[mask], cloud[labels == TABLE_LABEL][::20])
                errors["centroid"] = 100 * np.linalg.norm(solid.points.mean(0) - row["centroid"])
                errors["purity"] = compute_purity(solid, mask, view.camera)
                errors["size"] = 100 * np.abs(solid.size - size).max()
                if size[0] > MIN_YAW_ASPECT_RATIO * size[1]:
                    errors["yaw"] = np.degrees(np.arccos(min(abs(axis @ solid.axes[:, 0]), 1)))
            yield errors


def evaluate_cleargrasp(directory: Path, sigma: float = 0.0) -> Iterator[float]:
    """Yield the error in cm of each pose of glass, against its opaque replica; NaN for no pose."""
    rng = np.random.default_rng(0)
    for path in sorted(directory.glob("*_mask.png")):
        frame = path.name.partition("_")[0]
        view = read_depth_image(directory / f"{frame}_depth_raw.png")
        true_points = read_depth_image(directory / f"{frame}_depth_true.png").compute_points(
            *FULL_IMAGE
        )
        count, labels, stats, _ = cv2.connectedComponentsWithStats(cv2.imread(str(path), 0))
        for label in range(1, count):
            centroid = true_points[(labels == label) & (true_points[..., 2] > 0)].mean(axis=0)
            for _ in range(20 if sigma else 1):
                solid = locate(view, jitter_box(Box(*stats[label, :4]), sigma, rng))
                is_found = isinstance(solid, Solid)
                yield 100 * np.linalg.norm(solid.centre - centroid) if is_found else np.nan


def format_row(rows: list[dict[str, float]]) -> str:
    """Return one row of the table."""
    centroid, purity, size, yaw, ms = (
        np.array([row[key] for row in rows if key in row])
        for key in ("centroid", "purity", "size", "yaw", "ms")
    )
    return (
        f"{len(rows)} | {len(centroid)} | {(centroid <= 3).sum() / len(rows):.1%} | "
        f"{np.median(centroid):.2f} cm | {purity.mean():.1%} | {np.median(size):.2f} cm | "
        f"{np.median(yaw):.1f}° ({len(yaw)}) | {np.median(ms):.1f} ms"
    )


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rgbd/")
    directory = parser.parse_args().data / "rgbd"
    cv2.setNumThreads(1)
    frames = {path.name.partition("_")[0] for path in (directory / "mosd").glob("*_depth.png")}
    print("frames | boxes | objects | poses | within 3 cm | centroid | purity | size | yaw | time")
    rng = np.random.default_rng(0)
    trials: dict[str, tuple[set[str], BoxProvider]] = {
        "all | true": (frames, lambda _, box: box),
        "held out | true": (frames - DEVELOPMENT_FRAMES, lambda _, box: box),
        "all | ±5%": (frames, lambda _, box: jitter_box(box, 0.05, rng)),
        "all | listed": (frames, create_detection_provider(directory / "mosd", frames)),
    }
    for name, (subset, get_box) in trials.items():
        print(f"{name} | {format_row(list(evaluate_mosd(directory / 'mosd', subset, get_box)))}")
    print("\nglass boxes | tried | poses | over 5 cm wrong")
    for sigma in (0.0, 0.05):
        errors = np.array(list(evaluate_cleargrasp(directory / "cleargrasp", sigma)))
        print(f"±{sigma:.0%} | {len(errors)} | {np.isfinite(errors).sum()} | {(errors > 5).sum()}")


if __name__ == "__main__":
    main()
