"""Predicates of the target's spatial relation to a landmark object."""

from collections.abc import Iterator

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_sigmoid
from ros_refexp.core.common.boxes import compute_areas, compute_containment
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.common.vocabulary import NameKind
from ros_refexp.core.description.predicates.base import (
    Predicate,
    compute_color_probabilities,
    compute_union_probability,
    select_color,
)
from ros_refexp.core.description.predicates.position import PositionPredicates
from ros_refexp.core.description.scene_context import ObjectBeliefs
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.spatial.relations import compute_landmark_distances, evaluate_relations

_MIN_LANDMARK_PROBABILITY = 0.8
"""The probability that a landmark's label, and its color if used, must exceed."""
_MAX_LANDMARKS = 3
"""The number of nearest usable landmarks for which predicates are generated."""
_SUPPORT_PREPOSITIONS = {
    **dict.fromkeys(("table", "desk", "nightstand", "shelf", "bench", "couch", "bed"), "on"),
    **dict.fromkeys(("plate", "saucer", "tray", "cutting board"), "on"),
    **dict.fromkeys(("bowl", "basket", "sink", "pan"), "in"),
}
"""The preposition for each landmark that supports or contains objects."""


def generate_landmark_predicates(
    beliefs: ObjectBeliefs, positions: PositionPredicates, classifier: ObjectClassifier
) -> Iterator[Predicate]:
    """Yield the target's relations to the nearest salient, confidently labeled objects."""
    boxes, depth_scale = positions.boxes, positions.scales["near"]
    label_indices = classifier.select_label_indices(beliefs.name_probabilities)
    label_probabilities = np.sqrt(beliefs.salience) * (
        beliefs.name_probabilities * classifier.hypernym_matrix[label_indices]
    ).sum(axis=1)
    is_usable = (
        (label_probabilities > _MIN_LANDMARK_PROBABILITY)
        & (compute_areas(boxes) > 1e-3)
        & (np.arange(len(beliefs)) > 0)
    )
    is_usable &= classifier.vocabulary.has_kind(label_indices, NameKind.THING)
    nearest_indices = np.argsort(compute_landmark_distances(boxes, boxes[0]))
    for index in nearest_indices[is_usable[nearest_indices]][:_MAX_LANDMARKS]:
        noun = classifier.vocabulary.names[label_indices[index]]
        name, uniqueness = _name_landmark(
            noun, index, beliefs, classifier.confusion_matrix[label_indices[index]]
        )
        depth_offsets = (depth_scale.values - depth_scale.values[index]) / depth_scale.margin
        distances = compute_landmark_distances(boxes, boxes[index])
        # If several objects satisfy a relation, a listener selects a clearly nearest one.
        proximity = apply_sigmoid(50 * (1.6 * distances[0] + 0.05 - distances))
        for preposition, is_true, match_probabilities in _generate_relations(
            noun, boxes, index, depth_offsets
        ):
            if is_true:
                matches = (
                    match_probabilities
                    if preposition in ("on", "in")
                    else match_probabilities * proximity
                )
                yield Predicate(
                    (f"the {{}} {preposition} the {name}",),
                    uniqueness * label_probabilities[index],
                    matches,
                    0.3,
                    name,
                )


def _name_landmark(
    noun: str, index: int, beliefs: ObjectBeliefs, confusion_row: Floats
) -> tuple[str, float]:
    """Return the landmark's name, with a color if it has distractors, and P(name is unique)."""
    distractor_probabilities = (
        beliefs.salience
        * (beliefs.name_probabilities @ confusion_row)
        * (np.arange(len(beliefs)) != index)
    )
    color_index = select_color(noun, beliefs.color_probabilities[index], _MIN_LANDMARK_PROBABILITY)
    if (
        compute_union_probability(distractor_probabilities) > 0.3
        and color_index is not None
        and COLORS[color_index] != "clear"
    ):
        distractor_probabilities = (
            distractor_probabilities
            * compute_color_probabilities(beliefs.color_probabilities, color_index)[2]
        )
        return f"{COLORS[color_index]} {noun}", 0.9 * (
            1 - compute_union_probability(distractor_probabilities)
        )
    return noun, 1 - compute_union_probability(distractor_probabilities)


def _generate_relations(
    noun: str, boxes: Floats, index: int, depth_offsets: Floats
) -> Iterator[tuple[str, bool, Floats]]:
    """Yield each preposition, whether it is clearly true of the target, and possible matches."""
    relations = {
        name: (bool(is_clear[0]), possible_matches.astype(np.float32))
        for name, (is_clear, possible_matches) in evaluate_relations(
            boxes, boxes[index], depth_offsets
        ).items()
    }
    if noun in _SUPPORT_PREPOSITIONS:
        yield _SUPPORT_PREPOSITIONS[noun], *relations["on"]
    # Two boxes can be adjacent in the image while the objects are far apart in depth.
    is_adjacent = (
        abs(depth_offsets[0]) < 4 and compute_containment(boxes[:1], boxes[index, None])[0, 0] < 0.4
    )
    yield "next to", relations["next to"][0] and is_adjacent, relations["next to"][1]
    for side in ("left", "right"):
        is_clear, possible_matches = relations[f"{side} of"]
        yield f"to the {side} of", is_clear and relations["next to"][1][0] > 0, possible_matches
    overlaps_landmark = compute_containment(boxes[:1], boxes[index, None])[0, 0] > 0.05
    has_similar_area = 1 / 6 < float(compute_areas(boxes[0]) / compute_areas(boxes[index])) < 6
    for name in ("behind", "in front of"):
        is_clear, possible_matches = relations[name]
        yield (
            name,
            is_clear
            and overlaps_landmark
            and has_similar_area
            and noun not in _SUPPORT_PREPOSITIONS,
            possible_matches,
        )
