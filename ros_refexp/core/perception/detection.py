"""Detect objects among the encoder's cells, without duplicates, parts or groups."""

from dataclasses import replace

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats, Ints
from ros_refexp.core.common.boxes import (
    SAME_OBJECT_IOU,
    compute_containment,
    compute_iou,
    compute_max_containment,
    suppress_conflicts,
)
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.proposal_scorer import select_proposals
from ros_refexp.core.perception.scene import Cells, Objects

MIN_OBJECT_SCORE = 0.25
"""The `ProposalScorer` score above which a cell is listed as an object."""
_MIN_WEARER_LOGIT = -3.5
"""The objectness above which a person or body part counts as a garment's wearer."""
_NESTED_CONTAINMENT = 0.8
"""The containment above which a box may duplicate another of the same category."""
_NESTED_IOU = 0.15
"""The IoU that such a nested duplicate must also exceed."""
_SAME_CATEGORY_SIMILARITY = 0.8
"""The cosine similarity above which two cells count as the same category."""


def detect_objects(
    cells: Cells,
    size: tuple[int, int],
    classifier: ObjectClassifier,
    min_score: float = MIN_OBJECT_SCORE,
) -> Objects:
    """Return each object in an image of `size` once, by descending score above `min_score`."""
    vocabulary, proposals = classifier.vocabulary, select_proposals(cells, size)
    scores = classifier.proposal_scorer(proposals, size)
    proposals, scores = proposals[scores > min_score], scores[scores > min_score]
    name_probabilities = classifier(proposals)
    proposals = replace(proposals, labels=classifier.select_label_indices(name_probabilities))
    kinds = vocabulary.kinds[proposals.labels]
    is_clothing = kinds == NameKind.CLOTHING
    is_object = (kinds == NameKind.THING) | (kinds == NameKind.PERSON) | is_clothing
    is_object[is_clothing] = ~_compute_worn_mask(proposals.boxes[is_clothing], cells, vocabulary)
    order = np.argsort(-scores, kind="stable")
    indices = _suppress_duplicates(proposals, order[is_object[order]])
    labels = tuple(classifier.select_labels(name_probabilities[indices]))
    return Objects(proposals[indices], labels, scores[indices], kinds[indices] == NameKind.PERSON)


def compute_person_mask(boxes: Floats, cells: Cells, vocabulary: Vocabulary) -> Bools:
    """Return a mask of the boxes on a person, a body part or worn clothing, not a held object."""
    ious = compute_iou(boxes, cells.boxes)
    cell_scores = np.where(ious > 0.35, cells.objectness + 5 * ious, -np.inf)
    kinds = vocabulary.kinds[cells.labels[cell_scores.argmax(axis=1)]]
    has_cell = ious.max(axis=1) > 0.35
    is_worn = (kinds == NameKind.CLOTHING) & _compute_worn_mask(boxes, cells, vocabulary)
    return np.asarray(has_cell & ((kinds == NameKind.PERSON) | (kinds == NameKind.BODY) | is_worn))


def _compute_worn_mask(boxes: Floats, cells: Cells, vocabulary: Vocabulary) -> Bools:
    """Return a mask of the boxes that lie mostly inside a person or a body part."""
    is_body = vocabulary.has_kind(cells.labels, NameKind.PERSON, NameKind.BODY)
    body_boxes = cells.boxes[is_body & (cells.objectness > _MIN_WEARER_LOGIT)]
    return np.asarray((compute_containment(boxes, body_boxes) > SAME_OBJECT_IOU).any(axis=1))


def _suppress_duplicates(cells: Cells, indices: Ints) -> Ints:
    """Drop each of `indices` that duplicates an earlier one, or is a part or a group of it."""
    ious = compute_iou(cells.boxes, cells.boxes)
    is_similar = cells.embeddings @ cells.embeddings.T > _SAME_CATEGORY_SIMILARITY
    same_category = is_similar | (cells.labels[:, None] == cells.labels)
    containment = compute_max_containment(cells.boxes, cells.boxes)
    is_nested = (containment > _NESTED_CONTAINMENT) & (ious > _NESTED_IOU)
    return suppress_conflicts(indices, (ious >= SAME_OBJECT_IOU) | (same_category & is_nested))
