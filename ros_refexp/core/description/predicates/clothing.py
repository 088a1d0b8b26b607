"""Predicates of a person's clothing."""

from collections.abc import Iterator

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import compute_areas
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.description.predicates.base import (
    NounPhrase,
    Predicate,
    compute_color_probabilities,
    select_color,
)
from ros_refexp.core.description.scene_context import ObjectBeliefs, SceneContext
from ros_refexp.core.perception.taxonomy import PERSON_LABEL

_MIN_TOP_PROBABILITY = 0.12
"""The probability above which a person has a detected upper-body garment."""
_SKIN_COLORS = ("brown", "pink", "orange")
"""Colors that may be skin, so they are used only with a detected upper-body garment."""
_TOP_GARMENTS = ("shirt", "t-shirt", "sweater", "hoodie", "jacket", "coat", "suit", "vest", "dress")
"""The names of upper-body garments."""
_ACCESSORY_PHRASES = {
    **{name: f"in the {name}" for name in ("hat", "helmet", "apron")},
    **{name: f"with the {name}" for name in ("tie", "scarf", "glasses", "sunglasses")},
}
"""The prepositional phrase for each accessory."""


def generate_clothing_predicates(
    noun_phrase: NounPhrase, beliefs: ObjectBeliefs, context: SceneContext
) -> Iterator[Predicate]:
    """Yield predicates for the target's accessories and the color of its upper-body garment."""
    garments, classifier = context.garments, context.classifier
    person_indices = np.append(0, np.flatnonzero(noun_phrase.member_probabilities > 0.25))
    wear_probabilities = np.zeros((len(garments), len(beliefs)))
    wearer_probabilities = context.compute_wearer_probabilities(beliefs.boxes[person_indices])
    wear_probabilities[:, person_indices] = wearer_probabilities * np.sqrt(
        garments.salience[:, None]
    )

    def sum_name_probabilities(*names: str) -> Floats:
        return np.asarray(garments.name_probabilities @ classifier.build_name_mask(names))

    for name, phrase in _ACCESSORY_PHRASES.items():
        accessory_probabilities = (wear_probabilities * sum_name_probabilities(name)[:, None]).max(
            axis=0, initial=0
        )
        yield Predicate(
            (f"the {{}} {phrase}",),
            0.9 * accessory_probabilities[0],
            np.minimum(accessory_probabilities + 0.2, 1),
            0.3,
            name,
        )

    # A person's box mostly has the top's color. If the top is detected, both colors are combined.
    top_probabilities = wear_probabilities * sum_name_probabilities(*_TOP_GARMENTS)[:, None]
    color_probabilities, garment_name = beliefs.color_probabilities, ""
    has_top = top_probabilities.max(axis=0, initial=0) > _MIN_TOP_PROBABILITY
    if has_top.any():
        top_indices = (top_probabilities * np.sqrt(compute_areas(garments.boxes))[:, None]).argmax(
            axis=0
        )
        color_probabilities = np.where(
            has_top[:, None],
            garments.color_probabilities[top_indices] * np.sqrt(color_probabilities),
            color_probabilities,
        )
        color_probabilities = color_probabilities / color_probabilities.sum(axis=1, keepdims=True)
        probable_names = (
            name
            for name in ("shirt", "jacket", "dress")
            if sum_name_probabilities(name)[top_indices[0]] > 0.6
        )
        garment_name = next(probable_names, "") if has_top[0] else ""
    color_index = select_color(PERSON_LABEL, color_probabilities[0], 0.75 if has_top[0] else 0.6)
    excluded_colors = ("clear", "silver", *(() if has_top[0] else _SKIN_COLORS))
    if color_index is None or COLORS[color_index] in excluded_colors:
        return
    truth_probability, _, match_probabilities = compute_color_probabilities(
        color_probabilities, color_index
    )
    if garment_name:
        garment_phrase = f"{COLORS[color_index]} {garment_name}"
        yield Predicate(
            (f"the {{}} in the {garment_phrase}",),
            truth_probability,
            match_probabilities,
            0.1,
            garment_phrase,
        )
    yield Predicate(
        (f"the {{}} in {COLORS[color_index]}",),
        0.9 * truth_probability,
        match_probabilities,
        0.3,
        COLORS[color_index],
    )
