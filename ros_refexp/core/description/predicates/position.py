"""Predicates of the target's position and size among same-category objects."""

from collections.abc import Iterator

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_sigmoid
from ros_refexp.core.common.boxes import compute_centers, compute_sizes, normalize_boxes
from ros_refexp.core.description.predicates.base import (
    NounPhrase,
    Predicate,
    compute_union_probability,
)
from ros_refexp.core.description.scene_context import ObjectBeliefs
from ros_refexp.core.perception.taxonomy import GENERIC_LABEL, PERSON_LABEL
from ros_refexp.core.spatial.ordinals import ORDINALS, compute_poisson_binomial
from ros_refexp.core.spatial.relations import RankingScale, compute_ranking_scales

_MAX_ORDINAL = 4
"""The highest ordinal in a phrase: "the fourth"."""
_SIDES = ("left", "right")
"""The scales along which ordinals are counted."""
_SUPERLATIVE_SCALES = ("near", "far", "top", "bottom", "big", "small")
"""The other scales of `compute_ranking_scales` that predicates use."""
_UNCOUNTABLE_NOUNS = frozenset(
    (
        GENERIC_LABEL,
        *("food", "scissors", "tongs", "pliers", "chopsticks", "keys", "headphones", "skis"),
        *("glasses", "sunglasses", "pants", "jeans", "shorts", "flowers", "grapes", "french fries"),
        *("broccoli", "lettuce", "garlic", "corn", "bread", "cheese", "butter", "meat", "pasta"),
        *("rice", "paper", "toilet paper", "soap", "shampoo", "toothpaste", "tape", "glue"),
    )
)
"""Plural and mass nouns, which take no ordinal: "the second scissors" is ungrammatical."""


class PositionPredicates:
    """Each object's rank relative to the target, computed once for all its noun phrases."""

    def __init__(self, beliefs: ObjectBeliefs, image_size: tuple[int, int]) -> None:
        self.boxes = boxes = normalize_boxes(beliefs.boxes, image_size)
        has_depth = beliefs.distances > 0
        self._has_depth = bool(has_depth[0])
        # An object without a depth reading is assumed to be at the target's distance.
        distances = np.where(has_depth, beliefs.distances, beliefs.distances[0])
        self.scales = compute_ranking_scales(boxes, distances if self._has_depth else None)
        x, y = compute_centers(boxes[0]).tolist()
        self._edge_distances = {"left": x, "right": 1 - x, "top": y, "bottom": 1 - y}
        self._match_probabilities = self._compute_match_probabilities()

    def _compute_match_probabilities(self) -> dict[str, Floats]:
        """Return the probability that each position or size word applies to each object."""
        scales = self.scales
        matches = {
            name: _compute_precedence(scales[name], margin_factor=2) for name in _SUPERLATIVE_SCALES
        }
        if not self._has_depth:
            # An object that is lower in the image but much smaller is rarely nearer.
            for name, size_scale in (("near", "small"), ("far", "big")):
                size_precedence = _compute_precedence(scales[size_scale], margin_factor=0.7)
                matches[name] = np.maximum(matches[name], 1 - size_precedence)
        side_margin = 0.02 + 0.15 * compute_sizes(self.boxes[0])[0]
        for side in _SIDES:
            matches[side] = _compute_precedence(RankingScale(scales[side].values, side_margin))
            for vertical in ("top", "bottom"):
                corner = RankingScale(scales[side].values + scales[vertical].values, 0.15)
                matches[f"{vertical} {side}"] = _compute_precedence(corner)
        center_offsets = np.abs(scales["left"].values - 0.5)
        matches["middle"] = _compute_precedence(RankingScale(center_offsets, 0.12))
        return matches

    def generate_predicates(self, noun_phrase: NounPhrase) -> Iterator[Predicate]:
        """Yield the predicates of the target among the objects that `noun_phrase` matches."""
        has_multiple_others = bool(noun_phrase.member_probabilities.sum() > 1.5)
        yield from self._generate_side_predicates(noun_phrase, has_multiple_others)
        yield from self._generate_ordinal_predicates(noun_phrase)
        yield from self._generate_superlative_predicates(noun_phrase, has_multiple_others)

    def _compute_lead_probability(self, noun_phrase: NounPhrase, scale_name: str) -> float:
        """Return the probability that the target clearly precedes another member on a scale."""
        return compute_union_probability(
            np.minimum(1.5 * noun_phrase.member_probabilities, 1)
            * (1 - self._match_probabilities[scale_name])
        )

    def _generate_side_predicates(
        self, noun_phrase: NounPhrase, has_multiple_others: bool
    ) -> Iterator[Predicate]:
        """Yield left and right predicates. "The right cup" is avoided: it can mean "correct"."""
        for side in _SIDES:
            match_probabilities, area_fraction = (
                self._match_probabilities[side],
                self._edge_distances[side],
            )
            values = self.scales[side].values
            lead_probability = self._compute_lead_probability(noun_phrase, side)
            truth_probability = max(
                area_fraction < 0.42,
                lead_probability * (area_fraction < 0.6 and not has_multiple_others),
            )
            same_side_matches = 0.2 * (values - values[0] + area_fraction < 0.35)
            yield Predicate(
                (f"the {{}} on the {side}",),
                truth_probability,
                np.maximum(match_probabilities, same_side_matches),
                area_fraction,
            )
            yield Predicate(
                (f"the {side}most {{}}",),
                lead_probability * (1 if has_multiple_others else 0.85),
                match_probabilities,
                area_fraction,
            )
            for vertical in ("top", "bottom"):
                corner, height_fraction = f"{vertical} {side}", self._edge_distances[vertical]
                if area_fraction < 0.4 and height_fraction < 0.35:
                    yield Predicate(
                        (_build_position_template(noun_phrase, corner),),
                        0.9,
                        self._match_probabilities[corner],
                        2 * area_fraction * height_fraction,
                    )

    def _generate_ordinal_predicates(self, noun_phrase: NounPhrase) -> Iterator[Predicate]:
        """Yield "in the middle" and "the second from the left", which need an exact count."""
        if abs(self._edge_distances["left"] - 0.5) < 0.1:
            yield Predicate(
                ("the {} in the middle",), 0.9, self._match_probabilities["middle"], 0.4
            )
        tie_probabilities = self._match_probabilities["left"] * self._match_probabilities["right"]
        count_weights = np.sqrt(
            noun_phrase.member_probabilities * noun_phrase.distractor_probabilities
        )
        count_weights = apply_sigmoid(7 * count_weights - 3) * (count_weights > 0.05)
        count_pmfs = {
            side: _compute_count_pmf(
                count_weights * (self._match_probabilities[side] - tie_probabilities)
            )
            for side in _SIDES
        }
        middle_probability = float(count_pmfs["left"][1:3] @ count_pmfs["right"][1:3])
        yield Predicate(("the {} in the middle",), middle_probability, tie_probabilities, 0.8)
        for side, opposite_side in (_SIDES, _SIDES[::-1]):
            rank = int(count_pmfs[side].argmax())
            if (
                0 < rank < _MAX_ORDINAL
                and count_pmfs[opposite_side][0] < 0.5
                and noun_phrase.noun not in _UNCOUNTABLE_NOUNS
            ):
                template = f"the {ORDINALS[rank]} {{}} from the {side}"
                yield Predicate(
                    (template,), float(count_pmfs[side][rank]), tie_probabilities, 0.5 + 0.3 * rank
                )

    def _generate_superlative_predicates(
        self, noun_phrase: NounPhrase, has_multiple_others: bool
    ) -> Iterator[Predicate]:
        """Yield the extremes of `_SUPERLATIVE_SCALES`. Without depth, "nearest" uses image y."""
        y, suffix = self._edge_distances["top"], "est" if has_multiple_others else "er"
        superlatives: dict[str, tuple[tuple[str, ...], float, float]] = {
            "near": (
                ("the nearest {}", "the {} in front"),
                0.95 if self._has_depth else 0.85,
                1 - y,
            ),
            "far": (("the {} at the back", "the farthest {}"), 0.95 if self._has_depth else 0.8, y),
        }
        # A person is described by position, never by body size or height.
        if noun_phrase.noun != PERSON_LABEL:
            superlatives |= {
                "top": (
                    (_build_position_template(noun_phrase, "top"),),
                    0.9 if y < 0.4 else 0.7,
                    y,
                ),
                "bottom": (
                    (_build_position_template(noun_phrase, "bottom"),),
                    0.9 if y > 0.6 else 0.7,
                    1 - y,
                ),
                "big": ((f"the bigg{suffix} {{}}",), 0.85, 0.2),
                "small": ((f"the small{suffix} {{}}",), 0.75, 1.0),
            }
        for name, (templates, reliability, area_fraction) in superlatives.items():
            yield Predicate(
                templates,
                reliability * self._compute_lead_probability(noun_phrase, name),
                self._match_probabilities[name],
                area_fraction,
            )


def _build_position_template(noun_phrase: NounPhrase, position: str) -> str:
    """Return a template: "the top box", but "the red box at the top", "the person at the top"."""
    noun = noun_phrase.noun
    is_bare_noun = noun_phrase.text == noun and noun not in (PERSON_LABEL, GENERIC_LABEL)
    return f"the {position} {{}}" if is_bare_noun else f"the {{}} at the {position}"


def _compute_precedence(scale: RankingScale, margin_factor: float = 1.0) -> Floats:
    """Return the probability that each object appears to precede the target or tie with it."""
    return apply_sigmoid(3 * (scale.values[0] - scale.values) / (margin_factor * scale.margin) + 3)


def _compute_count_pmf(probabilities: Floats) -> Floats:
    """Return the probabilities of exactly 0 to `_MAX_ORDINAL` events, ignoring those up to 0.02."""
    pmf = compute_poisson_binomial(probabilities[probabilities > 0.02])
    return np.pad(pmf, (0, _MAX_ORDINAL))[: _MAX_ORDINAL + 1]
