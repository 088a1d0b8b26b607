"""Generate robot requests, with their ground truth, for an annotated scene.

RefCOCO's targets are large, always present and always unique. These requests cover the other
cases: small objects, absent objects, wrong colors, and expressions that match several objects.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ros_refexp.core.command import Command, Role
from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import (
    compute_areas,
    compute_centers,
    compute_iou,
    normalize_boxes,
)
from ros_refexp.core.common.colors import COLOR_WORDS, COLORS, SIMILAR_COLORS
from ros_refexp.core.spatial.relations import (
    RankingScale,
    compute_landmark_distances,
    compute_ranking_scales,
    evaluate_relations,
    find_object_at_rank,
)
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.categories import (
    CONTAINER_CATEGORIES,
    SUPPORT_CATEGORIES,
    get_category_names,
)
from ros_refexp.training.synthesis.request_templates import (
    LANDMARK_QUALIFIERS,
    ORDINAL_WORDS,
    TaggedWords,
    build_command,
    fill_template,
    tag_words,
)

T = TypeVar("T")
TextEmbedder = Callable[[Sequence[str]], Floats]
"""Maps phrases to their `[phrases, 512]` text embeddings."""
_WORDS_BY_COLOR = {
    color: [color] * 12
    + [word for word, basic_color in COLOR_WORDS.items() if basic_color == color]
    for color in COLORS
}
"""The words for each basic color. Its own name is repeated so that it is sampled most often."""
_MIN_AREA_FRACTION = 6e-4
"""Objects that cover at most this fraction of the image are never referred to."""


class LabeledRequest(NamedTuple):
    """A command, its matching boxes, and the boxes of its noun's category (None if unknown)."""

    command: Command
    target_boxes: Floats
    same_category_boxes: Floats | None


class _Expression(NamedTuple):
    """A referring expression, and the layout indices of the objects that match it."""

    words: TaggedWords
    referents: Ints


class RequestGenerator:
    """Generates random requests for one scene."""

    def __init__(
        self,
        scene: AnnotatedScene,
        nouns: Sequence[str],
        embed_phrases: TextEmbedder,
        rng: np.random.Generator,
    ) -> None:
        self._scene, self._nouns, self._embed_phrases, self._rng = scene, nouns, embed_phrases, rng
        layout = scene.layout
        self._boxes = normalize_boxes(layout.boxes, layout.size)
        self._categories = np.array(layout.categories)
        best_cell_indices = scene.find_best_cells()
        self._cells = scene.cells[best_cell_indices]
        self._is_detected = (best_cell_indices >= 0) & (self._categories != "crowd")
        self._is_large_enough = compute_areas(self._boxes) > _MIN_AREA_FRACTION
        # Sampling color labels from the classifier's probabilities teaches the head their
        # reliability.
        noisy_logits = 1.3 * np.log(self._cells.colors + 1e-6) + rng.gumbel(
            size=self._cells.colors.shape
        )
        self._colors = np.array(COLORS)[noisy_logits.argmax(axis=1)]
        self._ranking_scales = compute_ranking_scales(self._boxes, scene.distances)

    def __call__(self) -> LabeledRequest | None:
        """Sample one request. Return None if its ground truth is unclear."""
        target_index = self._sample_object()
        noun_phrase = (
            None if target_index is None else self._sample_noun_phrase(target_index, Role.NOUN)
        )
        if target_index is None or noun_phrase is None:
            return None
        generators = (
            self._generate_bare_noun,
            self._generate_color_expression,
            self._generate_random_color_expression,
            self._generate_position_expression,
            self._generate_relation_expression,
        )
        weights = (
            (2.5, 2.5, 1, 5, 11) if len(noun_phrase.referents) > 1 else (1.5, 1, 0.6, 0.4, 1.5)
        )
        expression = generators[self._sample_index(np.array(weights))](noun_phrase, target_index)
        if expression is None:
            return None
        boxes, absence_draw = self._scene.layout.boxes, self._rng.random()
        request = LabeledRequest(
            build_command(expression.words),
            boxes[expression.referents],
            boxes[noun_phrase.referents],
        )
        has_landmark = Role.LANDMARK in request.command.roles
        if absence_draw < (
            0.3 if Role.OTHER in request.command.roles and not has_landmark else 0.1
        ):
            command = self._substitute_absent_noun(expression.words, Role.NOUN, max_noun_count=8)
            return LabeledRequest(command, boxes[:0], boxes[:0]) if command else None
        if absence_draw < 0.2 and has_landmark:
            command = self._substitute_absent_noun(
                expression.words, Role.LANDMARK, max_noun_count=1
            )
            return (
                LabeledRequest(command, boxes[:0], request.same_category_boxes) if command else None
            )
        return request

    def _sample_item(self, items: Sequence[T]) -> T:
        return items[int(self._rng.integers(len(items)))]

    def _sample_index(self, weights: Floats) -> int:
        """Sample an index in proportion to `weights`, by the Gumbel-max trick."""
        return int(np.argmax(np.log(weights + 1e-30) + self._rng.gumbel(size=len(weights))))

    def _sample_object(self, weights: Floats | float = 1.0) -> int | None:
        """Sample a detected object by `weights`, down-weighting people and frequent categories."""
        category_counts = (self._categories[:, None] == self._categories).sum(axis=1)
        is_eligible = self._is_detected & self._is_large_enough
        object_weights = weights * is_eligible / np.sqrt(category_counts) * (category_counts < 9)
        object_weights = object_weights * np.where(self._categories == "person", 0.15, 1)
        return self._sample_index(object_weights) if object_weights.any() else None

    def _sample_noun_phrase(self, index: int, role: Role) -> _Expression | None:
        """Sample a name for object `index` by its appearance, and find all objects it matches."""
        category = self._categories[index]
        referents = np.flatnonzero((self._categories == category) & self._is_large_enough)
        names = get_category_names(category)
        logits = self._cells[referents].match_phrases(self._embed_phrases(names))
        logits -= logits.max(axis=1, keepdims=True)
        name_index = self._sample_index(np.exp(1.5 * logits[referents == index][0]))
        if name_index and self._rng.random() < 0.7:
            is_borderline = (logits[:, name_index] > -2) & (logits[:, name_index] < -1)
            if is_borderline.any() or logits[referents == index, name_index] < -1:
                return None
            return _Expression(
                tag_words(names[name_index], role), referents[logits[:, name_index] >= -1]
            )
        return _Expression(tag_words(category, role), referents)

    def _generate_bare_noun(
        self, noun_phrase: _Expression, target_index: int
    ) -> _Expression | None:
        """Return the noun alone, or None if its distractors are so small that people miss them."""
        areas = np.sort(compute_areas(self._boxes[noun_phrase.referents]))
        return noun_phrase if len(areas) == 1 or areas[-2] > areas[-1] / 6 else None

    def _restrict_to_color(
        self, noun_phrase: _Expression, color: str, role: Role = Role.MODIFIER
    ) -> _Expression | None:
        """Prefix `color`. Return None if a referent has a similar color or is undetected."""
        colors = self._colors[noun_phrase.referents]
        similar_colors = {
            other for group in SIMILAR_COLORS if color in group for other in group
        } - {color}
        if similar_colors & set(colors) or not self._is_detected[noun_phrase.referents].all():
            return None
        color_words = tag_words(self._sample_item(_WORDS_BY_COLOR[color]), role)
        return _Expression(color_words + noun_phrase.words, noun_phrase.referents[colors == color])

    def _generate_color_expression(
        self, noun_phrase: _Expression, target_index: int
    ) -> _Expression | None:
        """Select by the target's color, or exclude it: "red mug", "mug that is not red"."""
        expression = self._restrict_to_color(noun_phrase, self._colors[target_index])
        if expression is None or self._categories[target_index] == "person":
            return None
        color_words = expression.words[:1]
        if self._rng.random() < (
            0.2 if len(expression.referents) < len(noun_phrase.referents) else 0.06
        ):
            words = fill_template(
                "not", self._rng, N=noun_phrase.words, X=tag_words(color_words[0][0], Role.EXCLUDED)
            )
            return _Expression(words, np.setdiff1d(noun_phrase.referents, expression.referents))
        return _Expression(
            fill_template("color", self._rng, C=color_words, N=noun_phrase.words),
            expression.referents,
        )

    def _generate_random_color_expression(
        self, noun_phrase: _Expression, target_index: int
    ) -> _Expression | None:
        """Prefix a random color, which may match no referent."""
        color = self._sample_item([*COLORS[:-2], *self._colors[:6]])
        return (
            None
            if self._categories[target_index] == "person"
            else self._restrict_to_color(noun_phrase, color)
        )

    def _add_optional_color(
        self, noun_phrase: _Expression, target_index: int, role: Role = Role.MODIFIER
    ) -> _Expression:
        """With probability 0.2, prefix the target's color, as in "the red mug on the left"."""
        if self._rng.random() > 0.2 or self._categories[target_index] == "person":
            return noun_phrase
        return self._restrict_to_color(noun_phrase, self._colors[target_index], role) or noun_phrase

    def _generate_position_expression(
        self, noun_phrase: _Expression, target_index: int
    ) -> _Expression | None:
        """Select by rank on a scale: "left mug", "middle mug", "second mug from right"."""
        noun_words, referents = self._add_optional_color(noun_phrase, target_index)
        referent_scales = {
            name: RankingScale(scale.values[referents], scale.margin)
            for name, scale in self._ranking_scales.items()
        }
        referent_count, form_draw = len(referents), self._rng.random()
        depth_meanings = (
            () if self._scene.distances is None else ("near", "far") * 4 + ("big", "small") * 2
        )
        meaning = self._sample_item(
            ("left", "right") * 3 + (*referent_scales, "near", "far", *depth_meanings)
        )
        slots = {"N": noun_words}
        if form_draw < 0.12:
            return self._generate_corner_expression(noun_words, referents)
        if form_draw < 0.3 and referent_count in (3, 5):
            meaning = "middle"
            referent_index = find_object_at_rank(referent_scales["left"], referent_count // 2)
        elif form_draw < 0.6 and referent_count > 2:
            side = self._sample_item(("left", "right") * 4 + ("top", "bottom"))
            rank = int(self._rng.integers(1, min(referent_count, len(ORDINAL_WORDS) + 1)))
            slots |= {
                "K": tag_words(self._sample_item(ORDINAL_WORDS[rank - 1])),
                "S": tag_words(side),
            }
            meaning, referent_index = "ordinal", find_object_at_rank(referent_scales[side], rank)
        elif form_draw < 0.25 and referent_count <= len(ORDINAL_WORDS):
            out_of_range_ordinal = tag_words(self._sample_item(ORDINAL_WORDS[referent_count - 1]))
            slots |= {
                "K": out_of_range_ordinal,
                "S": tag_words(self._sample_item(("left", "right"))),
            }
            return _Expression(fill_template("ordinal", self._rng, **slots), referents[:0])
        else:
            referent_index = find_object_at_rank(referent_scales[meaning], 0)
            max_scale_value = {"left": 0.45, "top": 0.45, "right": -0.55, "bottom": -0.55}.get(
                meaning, np.inf
            )
            if referent_count == 1 and referent_scales[meaning].values[0] > max_scale_value:
                return None
        return (
            None
            if referent_index is None
            else _Expression(
                fill_template(meaning, self._rng, **slots), referents[[referent_index]]
            )
        )

    def _generate_corner_expression(
        self, noun_words: TaggedWords, referents: Ints
    ) -> _Expression | None:
        """Select by a horizontal and a vertical side: "top left mug"."""
        side = self._sample_item(("left", "right"))
        vertical_side, spellings = self._sample_item(
            (("top", "top upper"), ("bottom", "bottom lower"), ("near", "front"), ("far", "back"))
        )
        horizontal_values, vertical_values = (
            self._ranking_scales[name].values[referents] for name in (side, vertical_side)
        )
        referent_index = find_object_at_rank(
            RankingScale(horizontal_values + vertical_values, 0.1), 0
        )
        if (
            referent_index is None
            or horizontal_values[referent_index] >= horizontal_values.mean()
            or vertical_values[referent_index] >= vertical_values.mean()
        ):
            return None
        vertical_words = tag_words(self._sample_item(spellings.split()))
        return _Expression(
            fill_template("corner", self._rng, N=noun_words, V=vertical_words, H=tag_words(side)),
            referents[[referent_index]],
        )

    def _sample_landmark(
        self, target_index: int, role: Role, excluded_indices: Ints
    ) -> tuple[TaggedWords, int] | None:
        """Return the words and index of a nearby object, in no category of `excluded_indices`."""
        is_other_category = ~np.isin(self._categories, self._categories[excluded_indices])
        distances = compute_landmark_distances(self._boxes, self._boxes[target_index])
        index = self._sample_object(np.exp(-6 * distances) * is_other_category)
        expression = None if index is None else self._sample_noun_phrase(index, role)
        if index is None or expression is None:
            return None
        words, referents = self._add_optional_color(expression, index, role)
        if len(referents) == 1:
            return words, index
        meaning = self._sample_item(tuple(LANDMARK_QUALIFIERS))
        scale = self._ranking_scales[meaning]
        first_index = find_object_at_rank(RankingScale(scale.values[referents], scale.margin), 0)
        if first_index is not None and referents[first_index] == index:
            return tag_words(self._sample_item(LANDMARK_QUALIFIERS[meaning])) + words, index
        # "The cup by the plate" is unambiguous if no other plate has a cup near it.
        other_boxes = self._boxes[referents[referents != index]]
        is_unambiguous = all(
            (compute_landmark_distances(other_boxes, box) > 0.3).all()
            for box in self._boxes[excluded_indices]
        )
        return (words, index) if is_unambiguous and distances[index] < 0.12 else None

    def _sample_same_category_landmark(
        self, noun_phrase: _Expression, target_index: int
    ) -> tuple[TaggedWords, int] | None:
        """Return the words and index of a same-category object, named by color: "the red one"."""
        index = self._sample_item(noun_phrase.referents.tolist())
        noun_words = tag_words(build_command(noun_phrase.words).expression, Role.LANDMARK)
        landmark_phrase = _Expression(
            self._sample_item((noun_words, tag_words("one"))), noun_phrase.referents
        )
        expression = self._restrict_to_color(landmark_phrase, self._colors[index], Role.LANDMARK)
        return (
            (expression.words, index)
            if expression and len(expression.referents) == 1 and index != target_index
            else None
        )

    def _generate_relation_expression(
        self, noun_phrase: _Expression, target_index: int
    ) -> _Expression | None:
        """Select by a spatial relation to a landmark: "mug left of laptop"."""
        same_category_landmark = (
            self._sample_same_category_landmark(noun_phrase, target_index)
            if self._rng.random() < 0.3
            else None
        )
        landmark = same_category_landmark or self._sample_landmark(
            target_index, Role.LANDMARK, noun_phrase.referents
        )
        if landmark is None:
            return None
        landmark_words, index = landmark
        noun_words, referents = self._add_optional_color(noun_phrase, target_index)
        referents = referents[referents != index]
        boxes, landmark_box = self._boxes[referents], self._boxes[index]
        distances, form_draw = compute_landmark_distances(boxes, landmark_box), self._rng.random()
        if form_draw < 0.12:
            return self._generate_between_expression(
                _Expression(noun_words, referents), landmark, target_index
            )
        if (
            form_draw < 0.25
            and len(referents) > 1
            and self._categories[index] not in SUPPORT_CATEGORIES
        ):
            meaning, sign = self._sample_item(
                (("closest to", 1), ("closest to", 1), ("farthest from", -1))
            )
            referent_index = find_object_at_rank(RankingScale(sign * distances, 0.04), 0)
            words = fill_template(meaning, self._rng, N=noun_words, L=landmark_words)
            return (
                None if referent_index is None else _Expression(words, referents[[referent_index]])
            )

        depth_scale = self._ranking_scales["near"]
        relations = evaluate_relations(
            boxes,
            landmark_box,
            (depth_scale.values[referents] - depth_scale.values[index]) / depth_scale.margin,
        )
        if form_draw > 0.95:
            meaning = self._sample_item(("left of", "right of", "next to", "on"))
            words = fill_template(meaning, self._rng, N=noun_words, L=landmark_words)
            return None if relations[meaning][1].any() else _Expression(words, referents[:0])
        true_relations = [meaning for meaning, (is_clear, _) in relations.items() if is_clear.any()]
        if not true_relations:
            return None
        is_rare = [meaning in ("on", "holding") for meaning in true_relations]
        meaning = true_relations[self._sample_index(1.0 + 2 * np.array(is_rare))]
        is_clear, is_possible = relations[meaning]
        # If several objects satisfy the relation, people mean the one that is clearly nearest.
        min_distance = np.inf if meaning in ("on", "holding") else distances[is_clear].min()
        is_match = is_clear & (distances < 1.3 * min_distance + 0.01)
        if (
            is_match.sum() == 1
            and (is_possible & ~is_match & (distances < 1.7 * min_distance + 0.03)).any()
        ):
            return None
        meaning = self._refine_relation(
            meaning, self._categories[index], float(distances[is_match].max())
        )
        return _Expression(
            fill_template(meaning, self._rng, N=noun_words, L=landmark_words), referents[is_match]
        )

    def _refine_relation(self, relation: str, landmark_category: str, distance: float) -> str:
        """Return the template meaning that expresses `relation` for `landmark_category`."""
        if relation == "on" and landmark_category == "person":
            return "held"
        if relation == "on" and landmark_category in CONTAINER_CATEGORIES:
            return "in"
        return (
            "on"
            if relation == "above" and distance < 0.08 and self._rng.random() < 0.6
            else relation
        )

    def _generate_between_expression(
        self, noun_phrase: _Expression, first_landmark: tuple[TaggedWords, int], target_index: int
    ) -> _Expression | None:
        """Select the referents near the segment between `first_landmark` and a second landmark."""
        second_landmark = self._sample_landmark(
            target_index, Role.SECOND_LANDMARK, np.append(noun_phrase.referents, first_landmark[1])
        )
        if second_landmark is None:
            return None
        start, end = compute_centers(self._boxes[[first_landmark[1], second_landmark[1]]])
        offsets, axis = compute_centers(self._boxes[noun_phrase.referents]) - start, end - start
        axial_positions = offsets @ axis / (axis @ axis + 1e-6)
        lateral_offsets = np.hypot(*(offsets - axial_positions[:, None] * axis).T) / (
            np.hypot(*axis) + 1e-6
        )
        is_clear = (np.abs(axial_positions - 0.5) < 0.35) & (lateral_offsets < 0.3)
        if (
            not is_clear.any()
            or ((np.abs(axial_positions - 0.5) < 0.55) & (lateral_offsets < 0.6) & ~is_clear).any()
        ):
            return None
        words = fill_template(
            "between", self._rng, N=noun_phrase.words, L=first_landmark[0], M=second_landmark[0]
        )
        return _Expression(words, noun_phrase.referents[is_clear])

    def _substitute_absent_noun(
        self, words: TaggedWords, role: Role, max_noun_count: int
    ) -> Command | None:
        """Replace the words of `role` with the name of an absent object.

        Of up to `max_noun_count` random nouns, use the hardest negative: the highest-scoring one.
        """
        present_names = {
            name
            for category in self._scene.layout.categories
            for name in get_category_names(category)
        }
        sampled_nouns = (
            self._sample_item(self._nouns) for _ in range(self._rng.integers(1, max_noun_count + 1))
        )
        nouns = [
            noun
            for noun in sampled_nouns
            if present_names.isdisjoint({noun, *noun.split(), *get_category_names(noun)})
        ]
        if not nouns:
            return None
        cells = self._scene.cells
        logits = cells.match_phrases(self._embed_phrases(nouns))
        # A noun may be present if its logit is high and close to that of the cell's best name.
        # The threshold is lower for unlabeled cells.
        is_labeled = compute_iou(cells.boxes, self._scene.layout.boxes).max(axis=1)[:, None] > 0.5
        is_plausible = (logits > np.where(is_labeled, -1.5, -3)) & (
            logits > cells.objectness[:, None] - 0.7
        )
        noun_scores = np.where(is_plausible.any(axis=0), -np.inf, logits.max(axis=0))
        if noun_scores.max() == -np.inf:
            return None
        start = next(index for index, tagged_word in enumerate(words) if tagged_word[1] is role)
        remaining_words = [
            tagged_word for tagged_word in words[start:] if tagged_word[1] is not role
        ]
        return build_command(
            words[:start] + tag_words(nouns[noun_scores.argmax()], role) + remaining_words
        )
