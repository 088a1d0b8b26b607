"""Evaluate ordinal positions ("second from the left") among objects of uncertain membership."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_sigmoid
from ros_refexp.core.common.boxes import compute_centers, compute_sizes

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth")
"""The word for each zero-based rank."""
MIDDLE = "middle"
"""The `side` of the median object."""
_AXIS_SIDES = (("left", "right"), ("top", "bottom"))
"""The low and the high side of the x axis, then of the y axis."""
_ORDER_TOLERANCE = 0.05
"""Two centers within this fraction of the mean box size may be perceived in either order."""
_UNDETECTED_PROBABILITY = 0.01
"""The probability that a position refers to objects that the grounder did not detect."""


class OrdinalPosition(NamedTuple):
    """A position in a group. `rank` is the number of objects between it and `side`."""

    side: str
    rank: int = 0

    def format_phrase(self, name: str) -> str:
        """Return the phrase for an object called `name` at this position."""
        if self.rank:
            return f"the {ORDINALS[self.rank]} {name} from the {self.side}"
        preposition = "in" if self.side == MIDDLE else "on" if self.side in _AXIS_SIDES[0] else "at"
        return f"the {name} {preposition} the {self.side}"


def assign_positions(boxes: Floats) -> list[OrdinalPosition]:
    """Return the position of each box along the axis of greatest spread."""
    axis = _select_major_axis(boxes)
    start, end = _AXIS_SIDES[axis]
    positions = [OrdinalPosition(start, rank) for rank in range(len(boxes) - 1)]
    positions.append(OrdinalPosition(end))
    if len(boxes) == 3:
        positions[1] = OrdinalPosition(MIDDLE)
    return [positions[rank] for rank in compute_centers(boxes)[:, axis].argsort().argsort()]


def compute_position_probabilities(
    position: OrdinalPosition, boxes: Floats, memberships: Floats
) -> Floats:
    """Return the probability that each box is at `position`.

    `memberships` is the probability that each box is counted. The result is conditioned on a count
    for which `position` is defined: at least two for "left", an odd number for "middle".
    """
    is_middle = position.side == MIDDLE
    if is_middle:
        axis = _select_major_axis(boxes[np.argsort(-memberships)[:3]])
    else:
        axis = int(position.side in _AXIS_SIDES[1])
    coordinates = compute_centers(boxes)[:, axis] * (
        -1 if position.side == _AXIS_SIDES[axis][1] else 1
    )
    sizes = compute_sizes(boxes)[:, axis]
    tolerances = _ORDER_TOLERANCE * (sizes[:, None] + sizes) / 2 + 1e-6
    precedence = apply_sigmoid((coordinates[:, None] - coordinates) / tolerances)
    other_memberships = memberships * (1 - np.eye(len(memberships)))
    # Treating the two counts as independent underestimates a near tie, which is conservative.
    before_pmf = np.apply_along_axis(compute_poisson_binomial, 1, other_memberships * precedence)
    after_pmf = np.apply_along_axis(
        compute_poisson_binomial, 1, other_memberships * (1 - precedence)
    )
    total_pmf = compute_poisson_binomial(memberships)
    rank_probabilities: Floats
    if is_middle:
        rank_probabilities = (before_pmf * after_pmf)[:, 1:].sum(axis=1)
        defined_probability = total_pmf[3::2].sum()
    elif position.rank:
        rank_probabilities = before_pmf[:, position.rank :][:, :1].sum(axis=1)
        defined_probability = total_pmf[position.rank + 1 :].sum()
    else:
        rank_probabilities = before_pmf[:, 0] * (1 - after_pmf[:, 0])
        defined_probability = total_pmf[2:].sum()
    return np.asarray(
        memberships * rank_probabilities / (defined_probability + _UNDETECTED_PROBABILITY)
    )


def _select_major_axis(boxes: Floats) -> int:
    """Return 1 (y) if the centers spread over twice as far in y as in x, else 0 (x)."""
    width, height = np.ptp(compute_centers(boxes), axis=0)
    return int(height > 2 * width)


def compute_poisson_binomial(probabilities: Floats) -> Floats:
    """Return the `[n + 1]` probabilities that exactly 0 to n of n independent events occur."""
    bernoulli_pmfs = np.stack([1 - probabilities, probabilities], axis=1)
    return np.asarray(reduce(np.convolve, bernoulli_pmfs, np.ones(1, probabilities.dtype)))
