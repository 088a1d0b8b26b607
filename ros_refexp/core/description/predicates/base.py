"""The components of a description: a noun phrase for the target, and predicates of it.

Row 0 of each array is the target. `truth_probability` uses a strict criterion, so that no false
phrase is generated. `match_probabilities` and `distractor_probabilities` use a lenient one,
because a listener may also apply the words to a similar object.
"""

from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.colors import COLORS, SIMILAR_COLORS

_MIN_COLOR_PROBABILITY = 0.7
"""The default probability that a color must exceed to be used in a phrase."""
_COLOR_SIMILARITY = np.array(
    [
        [any({first, second} <= group for group in SIMILAR_COLORS) for second in COLORS]
        for first in COLORS
    ]
)
"""`[colors, colors]`: True where people confuse the two colors."""
_CONTENT_COLORED_NOUNS = frozenset(
    ("plate", "bowl", "tray", "pan", "glass", "wine glass", "vase", "monitor", "tv", "screen")
)
"""Objects whose box often has the color of their contents or their display."""
_COLORLESS_NOUNS = frozenset(
    ("giraffe", "zebra", "elephant", "broccoli", "potted plant", "pizza", "food")
)
"""Objects that all have the same color, or no single color."""


class NounPhrase(NamedTuple):
    """A noun with an optional color."""

    text: str
    noun: str
    truth_probability: float
    """The probability that it is true of the target."""
    member_probabilities: Floats
    """The probability that it is true of each object; 0 for the target."""
    distractor_probabilities: Floats
    """The probability that a listener would apply it to each object; 0 for the target."""
    undetected_probability: float
    """The probability that it matches an object that was not detected."""

    @classmethod
    def from_noun(
        cls,
        noun: str,
        truth_probability: float,
        member_probabilities: Floats,
        distractor_probabilities: Floats,
    ) -> "NounPhrase":
        """Create a bare noun phrase. More detected distractors imply more undetected ones."""
        is_other_object = np.arange(len(member_probabilities)) > 0
        undetected_probability = min(0.06 + 0.08 * float(distractor_probabilities[1:].sum()), 0.6)
        return cls(
            noun,
            noun,
            truth_probability,
            member_probabilities * is_other_object,
            distractor_probabilities * is_other_object,
            undetected_probability,
        )

    def restrict_members(
        self,
        text: str,
        truth_probability: float,
        member_probabilities: Floats,
        distractor_probabilities: Floats,
    ) -> "NounPhrase":
        """Return the noun phrase `text`: this one with a condition of the given probabilities."""
        products = (
            self.member_probabilities * member_probabilities,
            self.distractor_probabilities * distractor_probabilities,
        )
        return NounPhrase(
            text,
            self.noun,
            self.truth_probability * truth_probability,
            *products,
            0.3 * self.undetected_probability,
        )


class Predicate(NamedTuple):
    """One statement about the target."""

    templates: tuple[str, ...]
    """Equivalent phrases, with `{}` for the noun phrase."""
    truth_probability: float
    """The probability that it is true of the target."""
    match_probabilities: Floats
    """The probability that a listener would apply it to each object."""
    area_fraction: float
    """The fraction of the image in which it would match an undetected distractor."""
    landmark: str = ""
    """The other object or the clothing that it names, if any."""


def compute_color_probabilities(
    color_probabilities: Floats, color_index: int
) -> tuple[float, Floats, Floats]:
    """Return a color's truth probability for row 0, and its member and match probabilities."""
    match_scores = (
        1.3 * color_probabilities[:, color_index]
        + 0.35 * color_probabilities @ _COLOR_SIMILARITY[color_index]
    )
    # The exponent raises the probability: several color names are often valid for one object.
    return (
        float(color_probabilities[0, color_index] ** 0.7),
        color_probabilities[:, color_index],
        np.minimum(match_scores, 1),
    )


def select_color(
    noun: str, color_probabilities: Floats, min_probability: float = _MIN_COLOR_PROBABILITY
) -> int | None:
    """Return the index of the color to use with `noun`, or None if no color is reliable."""
    color_index = int(color_probabilities.argmax())
    if noun in _COLORLESS_NOUNS:
        return None
    color = COLORS[color_index]
    if noun in _CONTENT_COLORED_NOUNS and color not in ("white", "black", "clear", "silver"):
        min_probability = 0.9
    is_probable = color_probabilities[color_index] > min_probability
    return color_index if is_probable and noun != color else None


def compute_union_probability(probabilities: Floats) -> float:
    """Return the probability that at least one of the independent events occurs."""
    return float(1 - np.prod(1 - probabilities))
