"""Measure the camera checks on real RGB-D frames, and grounding on a rolled camera.

Usage: python benchmarks/cameras.py DATA
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box, compute_iou, stack_corners
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.rotation import ImageRotation
from ros_refexp.core.pose import camera_validation
from ros_refexp.core.pose.depth_image import CameraIntrinsics
from ros_refexp.pipeline import Pipeline, read_image
from ros_refexp.ros.common.parameter_schema import NodeParameters

FAULTS: dict[str, Callable[[Floats], Floats]] = {
    "none": lambda depth: depth,
    "units x1000": lambda depth: depth * 1000,
    "units x10": lambda depth: depth * 10,
    "units x0.1": lambda depth: depth / 10,
    "units x0.001": lambda depth: depth / 1000,
    "16 px right": lambda depth: warp_depth(depth, 16, 0),
    "25 px right": lambda depth: warp_depth(depth, 25, 0),
    "25 px up": lambda depth: warp_depth(depth, 0, -25),
    "scale 0.75": lambda depth: warp_depth(depth, 0, 0, 0.75),
    "scale 1.3": lambda depth: warp_depth(depth, 0, 0, 1.3),
}
"""Shifts are in pixels of an image that is 640 pixels wide."""


def warp_depth(depth: Floats, right: float, down: float, scale: float = 1.0) -> Floats:
    """Scale `depth` about its center, and shift it."""
    height, width = depth.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, scale)
    matrix[:, 2] += np.array([right, down]) * width / 640
    return cv2.warpAffine(depth, matrix, (width, height), flags=cv2.INTER_NEAREST)


def read_rgbd_frames(data_directory: Path) -> Iterator[tuple[Image, Floats, CameraIntrinsics]]:
    """Yield every frame of `rgbd/` and `robot_views/` that has depth."""
    for path in sorted((data_directory / "rgbd").glob("*/*_rgb.*")):
        calibration = json.loads(next(path.parent.glob("*.json")).read_text())
        camera = CameraIntrinsics(
            *(calibration[key] for key in ("width", "height", "fx", "fy", "cx", "cy"))
        )
        depth_path = min(path.parent.glob(f"{path.name.partition('_')[0]}_depth*.png"))
        levels = cv2.imread(str(depth_path), cv2.IMREAD_UNCHANGED)
        yield read_image(path), levels * np.float32(calibration["depth_unit_m"]), camera
    directory = data_directory / "robot_views"
    for row in map(json.loads, (directory / "frames.jsonl").read_text().splitlines()):
        if row.get("depth"):
            levels = cv2.imread(str(directory / row["depth"]), cv2.IMREAD_UNCHANGED)
            camera = CameraIntrinsics(*levels.shape[::-1], **row["intrinsics"])
            yield read_image(directory / row["image"]), levels * np.float32(0.001), camera


def is_rejected(image: Image, depth: Floats, camera: CameraIntrinsics) -> bool:
    """Run the node's checks on one frame, with default parameters."""
    limits = camera_validation.DepthRange(NodeParameters.min_depth, NodeParameters.max_depth)
    try:
        camera_validation.validate_intrinsics(camera)
        camera_validation.validate_depth_units(depth, limits)
        camera_validation.RegistrationValidator().validate(image, depth, 0.0)
    except InputError:
        return True
    return False


def count_rolled_answers(
    pipeline: Pipeline, data_directory: Path, roll: int, has_gravity: bool
) -> Counter[str]:
    """Answer the mOSD requests on images that need `roll`, with gravity if `has_gravity`."""
    requests = defaultdict(list)
    for line in next((data_directory / "tabletop").glob("*.jsonl")).read_text().splitlines():
        if (row := json.loads(line))["image"].endswith("_rgb.jpg") and row["expect"] == "found":
            requests[row["image"]].append(row)
    counts = Counter[str]()
    for name, rows in requests.items():
        to_sensor = ImageRotation(-roll % 360, (640, 480))
        image = to_sensor.rotate_image(read_image(data_directory / "tabletop" / name))
        scene = pipeline.see(image, roll * has_gravity)
        for row in rows:
            counts["requests"] += 1
            if box := pipeline.ground(scene, row["text"]).box:
                expected = stack_corners(
                    [to_sensor.rotate_box(Box(*bbox)) for bbox in row["boxes"]]
                )
                is_correct = compute_iou(box.corners[None], expected).max() >= SAME_OBJECT_IOU
                counts["right" if is_correct else "wrong"] += 1
    return counts


def main() -> None:
    """Print both tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds rgbd/ and tabletop/")
    data_directory = parser.parse_args().data
    frames = list(read_rgbd_frames(data_directory))
    print("fault | frames | rejected")
    for name, apply_fault in FAULTS.items():
        count = sum(is_rejected(image, apply_fault(z), camera) for image, z, camera in frames)
        print(f"{name} | {len(frames)} | {count}", flush=True)
    print("\nroll | gravity | requests | found and right | found and wrong")
    with Pipeline() as pipeline:
        for roll, has_gravity in ((0, True), (90, True), (180, True), (270, True), (180, False)):
            counts = count_rolled_answers(pipeline, data_directory, roll, has_gravity)
            row = roll, has_gravity, counts["requests"], counts["right"], counts["wrong"]
            print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
