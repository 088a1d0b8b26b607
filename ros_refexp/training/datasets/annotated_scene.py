"""A real or simulated training scene: encoder cells and their ground-truth objects."""

from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints, apply_softmax
from ros_refexp.core.common.boxes import (
    SAME_OBJECT_IOU,
    apply_nms,
    compute_containment,
    compute_iou,
)
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.perception.scene import Cells
from ros_refexp.training.datasets.corpus import Layout

_MIN_OBJECT_LOGIT = -1.5
"""Objectness logit above which an unlabeled detection becomes a pseudo-label."""
_MIN_PART_LOGIT = -2.8
"""Objectness logit above which a detected part becomes a pseudo-label."""


@dataclass(frozen=True, eq=False)
class AnnotatedScene:
    """The cells of one image, and its ground-truth layout."""

    cells: Cells
    layout: Layout
    distances: Floats | None = None
    """`[objects]` synthetic camera distances in meters, or None without depth."""

    def find_best_cells(self) -> Ints:
        """Return the index of each object's best cell, or -1 if none reaches `SAME_OBJECT_IOU`."""
        ious = compute_iou(self.layout.boxes, self.cells.boxes)
        scores = np.where(ious >= SAME_OBJECT_IOU, 4 * ious + self.cells.objectness, -np.inf)
        return np.where(ious.max(axis=1) >= SAME_OBJECT_IOU, scores.argmax(axis=1), -1)

    def compute_cell_distances(self, boxes: Floats) -> Floats:
        """Return the simulated depth of each of `boxes` in meters, or zeros without `distances`."""
        if self.distances is None:
            return np.zeros(len(boxes), np.float32)
        affinity = (
            compute_iou(boxes, self.layout.boxes)
            + compute_containment(boxes, self.layout.boxes) / 4
        )
        return apply_softmax(20 * affinity) @ self.distances

    def with_random_distances(
        self, rng: np.random.Generator, log_distance_std: float
    ) -> "AnnotatedScene":
        """Return a copy with random distances: lower in the image is nearer, as on a table.

        `log_distance_std` is the standard deviation of the noise, in log meters.
        """
        if not len(self.layout.boxes):
            return self
        normalized_bottoms = self.layout.boxes[:, 3] / self.layout.size[1]
        mean_log_distances = rng.uniform(0, 1.5) - rng.uniform(0.4, 1.4) * normalized_bottoms
        distances = np.exp(rng.normal(mean_log_distances, log_distance_std))
        return replace(self, distances=distances.astype(np.float32))

    def with_detections(self, vocabulary: Vocabulary, labeled_names: Set[str]) -> "AnnotatedScene":
        """Return a copy whose layout adds confident detections not named in `labeled_names`."""
        layout = self.layout
        detections = self._detect_objects(vocabulary, _MIN_OBJECT_LOGIT, NameKind.THING)
        names = np.array(vocabulary.names)[detections.labels]
        is_unlabeled = compute_iou(detections.boxes, layout.boxes).max(axis=1, initial=0) < 0.4
        is_unlabeled &= ~np.isin(names, list(labeled_names))
        categories = (*layout.categories, *names[is_unlabeled].tolist())
        boxes = np.concatenate([layout.boxes, detections.boxes[is_unlabeled]])
        return AnnotatedScene(self.cells, Layout(layout.size, categories, boxes))

    def with_part_layout(self, vocabulary: Vocabulary) -> "AnnotatedScene":
        """Return a copy whose layout is the detected parts, such as handles, wheels and faces.

        In RefCOCO a part name refers to the whole object. In a robot request it refers to the part.
        """
        parts = self._detect_objects(vocabulary, _MIN_PART_LOGIT, NameKind.PART, NameKind.BODY)
        names = tuple(vocabulary.names[label] for label in parts.labels)
        return AnnotatedScene(self.cells, Layout(self.layout.size, names, parts.boxes))

    def _detect_objects(self, vocabulary: Vocabulary, min_logit: float, *kinds: NameKind) -> Cells:
        cells = self.cells
        detections = cells[
            (cells.objectness > min_logit) & vocabulary.has_kind(cells.labels, *kinds)
        ]
        return detections[apply_nms(detections.boxes, detections.objectness, 0.3)]
