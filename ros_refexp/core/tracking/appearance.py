"""Recognize an object by its embedding, its color histogram and its template."""

from dataclasses import dataclass
from math import sqrt

import cv2
import numpy as np

from ros_refexp.core.common import boxes
from ros_refexp.core.common.arrays import Floats, Image, Ints
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box
from ros_refexp.core.common.images import crop_image
from ros_refexp.core.perception.scene import Scene
from ros_refexp.core.tracking.template_matching import Template
from ros_refexp.core.tracking.tracker_config import TrackerConfig

_SAMPLE_SIZE_PX = 12
"""The side to which a box is resized for its histogram."""
_SAMPLE_SCALE = 0.7
"""The central part of a box that is sampled."""
_BIN_CENTERS = np.linspace(0, 255, 5, dtype=np.float32)
"""The histogram's levels in each channel."""


def extract_appearance_features(
    image: Image, corners: Floats, embeddings: Floats, config: TrackerConfig
) -> Floats:
    """Return a vector for each box: its embedding, and the color histogram of its center."""
    pixel_count, bin_count = _SAMPLE_SIZE_PX**2, len(_BIN_CENTERS)
    crops = [
        crop_image(image, Box.from_corners(box))
        for box in boxes.scale_boxes(corners, _SAMPLE_SCALE)
    ]
    pixels = np.array([cv2.resize(crop, (_SAMPLE_SIZE_PX,) * 2) for crop in crops], np.float32)
    pixels = pixels.reshape(-1, pixel_count, 3).transpose(2, 0, 1)
    # Linear interpolation between bins makes the histogram continuous in the illumination.
    red, green, blue = np.maximum(1 - np.abs(pixels[..., None] - _BIN_CENTERS) / _BIN_CENTERS[1], 0)
    red_green = (red[..., None] * green[..., None, :]).reshape(-1, pixel_count, bin_count**2)
    histograms = (red_green.transpose(0, 2, 1) @ blue).reshape(-1, bin_count**3) / pixel_count
    parts = [
        embeddings / sqrt(config.embedding_cosine_span),
        np.sqrt(histograms / config.color_cosine_span),
    ]
    return np.hstack(parts).astype(np.float32)


def compute_appearance_distance(a: Floats, b: Floats) -> Floats:
    """Return the `[..., N, M]` distances of `[..., N, D]` features to `[..., M, D]` ones."""
    squares = (a * a).sum(axis=-1)[..., None] + (b * b).sum(axis=-1)[..., None, :]
    return np.asarray(squares / 2 - a @ b.swapaxes(-1, -2))


@dataclass(frozen=True, eq=False)
class AppearanceModel:
    """The target's appearance when it was requested. The target need not be a listed object."""

    requested_corners: Floats
    """The grounder's box."""
    corners: Floats
    """The encoder's box for the same object, which later frames are compared with."""
    embedding: Floats
    features: Floats
    template: Template
    has_encoder_box: bool
    config: TrackerConfig

    @classmethod
    def from_box(cls, scene: Scene, box: Box, config: TrackerConfig) -> "AppearanceModel":
        """Model the object in `box`."""
        cells, overlaps = scene.cells, boxes.compute_iou(box.corners[None], scene.cells.boxes)[0]
        matches = overlaps >= SAME_OBJECT_IOU
        best = np.argmax(np.where(matches, cells.objectness + 5 * overlaps, overlaps - 1e3))
        corners = cells.boxes[best] if matches[best] else box.corners
        embedding = cells.embeddings[best]
        features = extract_appearance_features(scene.image, corners[None], embedding[None], config)
        template = Template.from_box(scene.image, corners)
        return cls(box.corners, corners, embedding, features, template, bool(matches[best]), config)

    def compute_distances(self, features: Floats) -> Floats:
        """Return the distance of each of `[N, D]` features to the model."""
        return compute_appearance_distance(features, self.features)[:, 0]

    def refine_box(self, corners: Floats) -> Floats:
        """Apply the grounder's correction of the first encoder box to a later one."""
        growth = boxes.compute_sizes(corners) / boxes.compute_sizes(self.corners)
        return corners + (self.requested_corners - self.corners) * np.tile(growth, 2)

    def detect_similar(self, scene: Scene, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the corners and features of all that may be the target or a distractor.

        `predicted` holds their corners, the target first. In a crowd, the nearest are kept.
        """
        config, target = self.config, predicted[0]
        cells = scene.cells[boxes.compute_sizes(scene.cells.boxes).min(axis=1) >= 1]
        ranks = (
            0.1 * self._compute_relative_offsets(cells.boxes, target)
            - cells.embeddings @ self.embedding
        )
        cells = cells[np.argsort(ranks)[: config.max_cell_count]]
        matches, scores = self.template.find_matches(scene.image, config.min_template_correlation)
        if self.has_encoder_box:  # Templates give false matches, so they only fill in for a miss.
            is_predicted = boxes.compute_iou(matches, predicted).max(axis=1) > SAME_OBJECT_IOU
            matches, scores = matches[is_predicted], scores[is_predicted]
        ranks = 0.1 * self._compute_relative_offsets(matches, target) - scores
        best = np.argsort(ranks)[: config.max_cell_count]
        # A match has no embedding. It gets the target's, scaled down as its correlation falls.
        embeddings = np.vstack([cells.embeddings, (3 * scores[best, None] - 2) * self.embedding])
        corners = np.vstack([cells.boxes, matches[best]])
        features = extract_appearance_features(scene.image, corners, embeddings, config)
        distances = self.compute_distances(features)
        log_growth = np.log(boxes.compute_sizes(corners) / boxes.compute_sizes(target))
        costs = distances + np.abs(log_growth).sum(axis=1)
        costs[len(cells) :] += config.template_match_distance
        rows = np.flatnonzero(distances < config.max_detection_distance)
        rows = rows[suppress_duplicates(corners[rows], costs[rows], config)]
        ranks = costs + self._compute_relative_offsets(corners, target)
        rows = rows[np.argsort(ranks[rows])[: config.max_detection_count]]
        return corners[rows], features[rows]

    def _compute_relative_offsets(self, corners: Floats, box: Floats) -> Floats:
        """Return each distance from `box` as a fraction of the search radius, up to 1."""
        separations = np.linalg.norm(
            boxes.compute_centers(corners) - boxes.compute_centers(box), axis=1
        )
        radius = self.config.search_radius_sizes * sqrt(boxes.compute_areas(box))
        return np.asarray(np.minimum(separations / radius, 1))


def suppress_duplicates(corners: Floats, costs: Floats, config: TrackerConfig) -> Ints:
    """Return the indices that are left when each box suppresses its costlier duplicates."""
    is_duplicate = boxes.compute_max_containment(corners, corners) > config.duplicate_containment
    is_duplicate |= boxes.compute_iou(corners, corners) > config.duplicate_iou
    return boxes.suppress_conflicts(np.argsort(costs, kind="stable"), is_duplicate)
