"""The objects and garments of a scene, as the probabilities that descriptions are built from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats, apply_sigmoid
from ros_refexp.core.common.boxes import (
    SAME_OBJECT_IOU,
    apply_nms,
    compute_areas,
    compute_centers,
    compute_containment,
    compute_iou,
    compute_max_containment,
    compute_sizes,
)
from ros_refexp.core.common.vocabulary import NameKind
from ros_refexp.core.perception.detection import MIN_OBJECT_SCORE, detect_objects
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells

DistanceCallback = Callable[[Floats], Floats]
"""Returns the distance in meters to each of the given boxes, or 0 where it is unknown."""
_MIN_DISTRACTOR_SCORE = 0.13
"""Lower than `MIN_OBJECT_SCORE`: a listener may confuse an unlisted object with the target."""
_MIN_GARMENT_OBJECTNESS = -3.4
"""The objectness logit that a garment cell must exceed."""


@dataclass(frozen=True, eq=False)
class ObjectBeliefs:
    """Parallel arrays, one row for each object."""

    boxes: Floats
    """Corners in pixels."""
    salience: Floats
    """The probability that a person would notice it as a separate object."""
    name_probabilities: Floats
    """`[N, vocabulary names]`."""
    color_probabilities: Floats
    """`[N, COLORS]`."""
    distances: Floats
    """In meters; 0 if unknown."""

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, mask: Bools) -> "ObjectBeliefs":
        return ObjectBeliefs(**{name: column[mask] for name, column in vars(self).items()})


class SceneContext:
    """The objects and the garments detected in one set of cells."""

    def __init__(
        self,
        cells: Cells,
        image_size: tuple[int, int],
        classifier: ObjectClassifier,
        get_distances: DistanceCallback | None,
    ) -> None:
        self.cells, self.image_size, self.classifier = cells, image_size, classifier
        self._get_distances = get_distances
        detections = detect_objects(cells, image_size, classifier, _MIN_DISTRACTOR_SCORE)
        self.objects = self._compute_beliefs(
            detections.cells.boxes, 1 / (1 + (MIN_OBJECT_SCORE / detections.scores) ** 4)
        )

    @cached_property
    def garments(self) -> ObjectBeliefs:
        """The detected items of clothing."""
        cells = self.cells
        is_clothing = self.classifier.vocabulary.has_kind(cells.labels, NameKind.CLOTHING)
        garment_cells = cells[is_clothing & (cells.objectness > _MIN_GARMENT_OBJECTNESS)]
        garment_cells = garment_cells[apply_nms(garment_cells.boxes, garment_cells.objectness)]
        return self._compute_beliefs(
            garment_cells.boxes, apply_sigmoid(2 * (garment_cells.objectness + 2.9))
        )

    def get_beliefs_for_target(self, box: Floats) -> ObjectBeliefs:
        """Return the object in `box` as row 0, then all objects that are not duplicates of it."""
        target, objects = self._compute_beliefs(box[None], np.ones(1)), self.objects
        containment = compute_max_containment(objects.boxes, box[None])[:, 0]
        is_similar = (
            objects.name_probabilities
            @ (target.name_probabilities[0] @ self.classifier.confusion_matrix)
            > 0.2
        )
        overlaps = compute_iou(objects.boxes, box[None])[:, 0]
        objects = objects[
            (overlaps < SAME_OBJECT_IOU) & ~(is_similar & (containment > 0.85) & (overlaps > 0.3))
        ]
        columns = zip(vars(target).values(), vars(objects).values(), strict=True)
        combined = ObjectBeliefs(*map(np.concatenate, columns))
        # A listener overlooks an object that is much smaller than the target.
        size_factors = np.minimum(
            np.sqrt(12 * compute_areas(combined.boxes) / compute_areas(box)), 1
        )
        return replace(combined, salience=combined.salience * size_factors)

    def compute_wearer_probabilities(self, person_boxes: Floats) -> Floats:
        """Return the `[garments, people]` probability that each person wears each garment."""
        garment_boxes = self.garments.boxes
        center_offsets = (
            np.abs(compute_centers(garment_boxes)[:, None, 0] - compute_centers(person_boxes)[:, 0])
            / compute_sizes(person_boxes)[:, 0]
        )
        width_ratios = np.minimum(
            compute_sizes(garment_boxes)[:, None, 0] / compute_sizes(person_boxes)[:, 0], 1
        )
        scores = (
            compute_containment(garment_boxes, person_boxes) ** 6
            * np.exp(-4 * center_offsets)
            * width_ratios**2
        )
        return np.asarray(scores / (scores.sum(axis=1, keepdims=True) + 0.003))

    def _compute_beliefs(self, boxes: Floats, salience: Floats) -> ObjectBeliefs:
        distances = self._get_distances(boxes) if self._get_distances else np.zeros(len(boxes))
        return ObjectBeliefs(
            boxes, salience, *self.classifier.classify_boxes(boxes, self.cells), distances
        )
