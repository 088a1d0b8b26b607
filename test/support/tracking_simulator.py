"""Simulate moving objects for the tracker, with an encoder that knows their true boxes.

A position is an object's `(x, y)` center, or None while it is absent. Lower objects are in front.
"""

import cv2
import numpy as np
import skimage.data

from ros_refexp.core.common import boxes
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Candidate
from ros_refexp.core.perception.scene import Cells, Objects, Scene
from ros_refexp.core.tracking.tracker import Tracker

WIDTH_PX, HEIGHT_PX, OBJECT_SIZE_PX = 320, 240, 32
BACKGROUND = cv2.cvtColor(cv2.resize(skimage.data.gravel(), (1000, HEIGHT_PX)), cv2.COLOR_GRAY2RGB)
COLORS = {
    "red cup": (200, 30, 30),
    "blue cup": (30, 40, 200),
    "lime": (60, 200, 40),
    "board": (230, 220, 200),
}
CLASS_INDICES = {"red cup": 0, "blue cup": 0, "lime": 1, "board": 3}


def interpolate_path(*waypoints, frame_count=16):
    """Return `frame_count` evenly spaced positions along `waypoints`."""
    times = np.linspace(0, len(waypoints) - 1, frame_count)
    axes = (np.interp(times, range(len(waypoints)), axis) for axis in zip(*waypoints, strict=True))
    return list(zip(*axes, strict=True))


class TrackingSimulator:
    """A tracker and a camera at `rate_hz`. The camera's `pan` is in pixels to the right."""

    def __init__(self, *labels, rate_hz=30, is_listed=True, is_detectable=True, seed=0):
        self.labels, self.is_listed, self.is_detectable = labels, is_listed, is_detectable
        self.sizes = np.array([[OBJECT_SIZE_PX * (2 if n == "board" else 1)] for n in labels])
        self.period_s, self.stamp_s = 1 / rate_hz, 100.0
        self.skipped = []
        self.tracker, self.rng = Tracker(), np.random.default_rng(seed)

    def render_frame(self, *positions, pan=0):
        """Return an image, and the index of the object at each pixel."""
        image = BACKGROUND[:, round(pan) :][:, :WIDTH_PX].copy()
        indices = np.full((HEIGHT_PX, WIDTH_PX), -1, np.int16)
        centers = np.array([position or (-999, 0) for position in positions]) - (round(pan), 0)
        corners = np.hstack([centers - self.sizes / 2, centers + self.sizes / 2])
        self.true_boxes = np.rint(corners).astype(int)
        for index in np.argsort(self.true_boxes[:, 3], kind="stable").tolist():
            first, last = self.true_boxes[index, :2], self.true_boxes[index, 2:] - 1
            cv2.rectangle(image, first, last, COLORS[self.labels[index]], -1)
            cv2.circle(image, (first + last) // 2 - 4, 5, (250, 250, 250), -1)
            cv2.rectangle(indices, first, last, index, -1)
        return image, indices

    def advance_clock(self):
        """Return the next frame's stamp."""
        self.stamp_s += self.period_s
        return self.stamp_s

    def skip_frame(self, *positions, pan=0):
        """Capture a frame that is not encoded."""
        self.skipped.append((self.advance_clock(), self.render_frame(*positions, pan=pan)[0]))

    def process_frame(self, *positions, pan=0):
        """Pass one encoded frame to the tracker."""
        image, indices = self.render_frame(*positions, pan=pan)
        pixel_counts = np.bincount(indices.ravel() + 1, minlength=len(positions) + 1)[1:]
        self.visible_fractions = pixel_counts / self.sizes[:, 0] ** 2
        self.detected = np.flatnonzero((self.visible_fractions > 0.4) & self.is_detectable)
        cells = self._encode_frame(indices)
        listed_cells = cells[np.arange(len(self.detected) * self.is_listed)]
        count = len(listed_cells)
        objects = Objects(listed_cells, ("object",) * count, np.ones(count), np.zeros(count, bool))
        skipped, self.skipped = self.skipped, []
        self.tracked = self.tracker.update(
            Scene(image, cells), objects, skipped, self.advance_clock()
        )
        return self.tracked

    def _encode_frame(self, indices):
        """Return a noisy box for the visible part of each object, and one for the whole image."""
        outlines = [cv2.boundingRect((indices == index).view(np.uint8)) for index in self.detected]
        corners = boxes.convert_to_corners(
            np.array([*outlines, (0, 0, WIDTH_PX, HEIGHT_PX)], float)
        )
        corners += self.rng.normal(0, 0.02 * OBJECT_SIZE_PX, corners.shape)
        embeddings = np.eye(16)[[*(CLASS_INDICES[self.labels[i]] for i in self.detected), 2]]
        embeddings += self.rng.normal(0, 0.05, embeddings.shape)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        zeros = np.zeros(len(corners))
        return Cells(embeddings, zeros, zeros, corners, zeros, zeros.astype(int), zeros[:, None])

    def get_candidate(self, index):
        return Candidate(Box.from_corners(self.true_boxes[index]), self.labels[index], 1.0)

    def start_tracking(self, *positions, pan=0):
        """Process a frame, make the first object the target, and return its id."""
        return self.tracker.follow(self.process_frame(*positions, pan=pan), self.get_candidate(0))

    def get_ids(self):
        """Return the id of each listed object, by its index."""
        return dict(zip(self.detected.tolist(), self.tracked.ids.tolist(), strict=True))

    def get_outcome(self):
        """Return `+` if the target is held, `.` if it is lost, `_` if hidden, `X` on a swap."""
        target = self.tracker.target
        if target is None:
            return "." if self.visible_fractions[0] > 0.7 else "_"
        overlaps = boxes.compute_iou(target.box.corners[None], self.true_boxes.astype(float))[0]
        return "+" if overlaps[0] > 0.1 and overlaps.max() < max(0.5, overlaps[0] + 0.3) else "X"

    def run_paths(self, *paths, pans=None, encoder_stride=1):
        """Start tracking in the first frame, and return each later encoded frame's outcome."""
        frames = list(zip(*paths, strict=True))
        pans = np.zeros(len(frames)) if pans is None else pans
        self.start_tracking(*frames[0], pan=pans[0])
        outcomes = ""
        for index in range(1, len(frames)):
            if index % encoder_stride:
                self.skip_frame(*frames[index], pan=pans[index])
            else:
                self.process_frame(*frames[index], pan=pans[index])
                outcomes += self.get_outcome()
        return outcomes
