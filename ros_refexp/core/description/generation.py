"""Compose the true phrases for an object, each with its probability of identifying the object.

A phrase is a noun phrase ("red mug") and at most one predicate ("... next to the laptop"). Each
component has a probability of being true of the target and of each other object. The products of
these probabilities model a literal listener.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.common.vocabulary import NameKind
from ros_refexp.core.description.predicates.base import (
    NounPhrase,
    Predicate,
    compute_color_probabilities,
    select_color,
)
from ros_refexp.core.description.predicates.clothing import generate_clothing_predicates
from ros_refexp.core.description.predicates.landmarks import generate_landmark_predicates
from ros_refexp.core.description.predicates.position import PositionPredicates
from ros_refexp.core.description.scene_context import ObjectBeliefs, SceneContext
from ros_refexp.core.perception.object_classifier import MIN_LABEL_PROBABILITY, ObjectClassifier
from ros_refexp.core.perception.taxonomy import GENERIC_LABEL, PERSON_LABEL

_CONFIDENT_NAME_PROBABILITY = 0.7
"""If no name's probability exceeds this, family names that exceed it are also generated."""
_FAMILY_NAME_WEIGHT = 0.8
"""The weight of a family name ("container") relative to a specific name."""
_GENERIC_LABEL_WEIGHT = 0.55
"""The weight of `GENERIC_LABEL` ("object") relative to a specific name."""
_EMPTY_PREDICATE = Predicate(("the {}",), 1.0, np.ones(1), 1.0)
"""Matches every object, and gives the noun phrase alone."""
_MIN_TRUTH_PROBABILITY = 0.6
"""The minimum `truth_probability` of a predicate in a phrase."""


class Phrase(NamedTuple):
    """A description that is true of the target."""

    text: str
    noun: str
    success_probability: float
    """The probability that it is true of the target and of no other object."""
    embedding_texts: tuple[str, ...]
    """The noun phrases that the grounder embeds, so that they can be cached in one batch."""


def compose_phrases(beliefs: ObjectBeliefs, context: SceneContext) -> list[Phrase]:
    """Return every phrase for row 0 of `beliefs`. The list is never empty."""
    positions = PositionPredicates(beliefs, context.image_size)
    landmark_predicates = list(generate_landmark_predicates(beliefs, positions, context.classifier))
    phrases: list[Phrase] = []
    for noun_phrase in _generate_noun_phrases(beliefs, context):
        predicates = [
            _EMPTY_PREDICATE,
            *positions.generate_predicates(noun_phrase),
            *landmark_predicates,
        ]
        if noun_phrase.noun == PERSON_LABEL:
            predicates += _generate_person_predicates(noun_phrase, beliefs, positions, context)
        for predicate in predicates:
            if (
                predicate.truth_probability < _MIN_TRUTH_PROBABILITY
                or noun_phrase.noun in predicate.landmark
            ):
                continue
            phrases += _build_phrases(noun_phrase, predicate)
    return phrases


def _build_phrases(noun_phrase: NounPhrase, predicate: Predicate) -> Iterator[Phrase]:
    """Yield one phrase for each template of `predicate`."""
    detected_matches = (noun_phrase.distractor_probabilities * predicate.match_probabilities)[1:]
    undetected_match = noun_phrase.undetected_probability * predicate.area_fraction
    uniqueness = np.prod(1 - detected_matches) * (1 - undetected_match)
    probability = float(noun_phrase.truth_probability * predicate.truth_probability * uniqueness)
    subject, noun = noun_phrase.text, noun_phrase.noun
    embedding_texts = tuple(filter(None, (subject, noun, f"the {subject}", predicate.landmark)))
    for template in predicate.templates:
        yield Phrase(template.format(subject), noun, probability, embedding_texts)


def _generate_noun_phrases(beliefs: ObjectBeliefs, context: SceneContext) -> Iterator[NounPhrase]:
    """Yield the target's probable names, each without and with its color."""
    name_probabilities, kinds = beliefs.name_probabilities[0], context.classifier.vocabulary.kinds
    is_person_or_body_part = (
        name_probabilities @ np.isin(kinds, (NameKind.PERSON, NameKind.BODY)) > 0.25
    )
    for noun_phrase in _generate_nouns(beliefs, context.classifier):
        yield noun_phrase
        color_index = select_color(noun_phrase.noun, beliefs.color_probabilities[0])
        if (
            color_index is not None
            and not is_person_or_body_part
            and noun_phrase.noun != PERSON_LABEL
        ):
            yield noun_phrase.restrict_members(
                f"{COLORS[color_index]} {noun_phrase.noun}",
                *compute_color_probabilities(beliefs.color_probabilities, color_index),
            )


def _generate_nouns(beliefs: ObjectBeliefs, classifier: ObjectClassifier) -> Iterator[NounPhrase]:
    """Yield the most probable names and, if none is confident, general ones such as "utensil"."""
    truth_probabilities = classifier.hypernym_matrix @ beliefs.name_probabilities[0]
    for index in np.argsort(-truth_probabilities)[:3]:
        if truth_probabilities[index] > max(0.5 * truth_probabilities.max(), MIN_LABEL_PROBABILITY):
            member_probabilities = beliefs.salience * (
                beliefs.name_probabilities @ classifier.hypernym_matrix[index]
            )
            distractor_probabilities = beliefs.salience * np.minimum(
                1.6 * beliefs.name_probabilities @ classifier.confusion_matrix[index], 1
            )
            yield NounPhrase.from_noun(
                classifier.vocabulary.names[index],
                float(truth_probabilities[index]),
                member_probabilities,
                distractor_probabilities,
            )
    if truth_probabilities.max() > _CONFIDENT_NAME_PROBABILITY:
        return
    for family, family_mask in classifier.family_masks.items():
        family_probabilities = beliefs.name_probabilities @ family_mask
        if family_probabilities[0] > _CONFIDENT_NAME_PROBABILITY:
            member_probabilities = beliefs.salience * family_probabilities
            yield NounPhrase.from_noun(
                family,
                _FAMILY_NAME_WEIGHT * float(family_probabilities[0]),
                member_probabilities,
                np.minimum(1.3 * member_probabilities, 1),
            )
    vocabulary = classifier.vocabulary
    person_probabilities = beliefs.name_probabilities @ (vocabulary.kinds == NameKind.PERSON)
    if truth_probabilities[vocabulary.names.index(PERSON_LABEL)] <= MIN_LABEL_PROBABILITY:
        distractor_probabilities = beliefs.salience * (1 - person_probabilities)
        yield NounPhrase.from_noun(
            GENERIC_LABEL,
            _GENERIC_LABEL_WEIGHT,
            distractor_probabilities / 2,
            distractor_probabilities,
        )


def _generate_person_predicates(
    noun_phrase: NounPhrase,
    beliefs: ObjectBeliefs,
    positions: PositionPredicates,
    context: SceneContext,
) -> Iterator[Predicate]:
    """Yield each clothing predicate, alone and with a position: "... in red on the left"."""
    for clothing in generate_clothing_predicates(noun_phrase, beliefs, context):
        if clothing.truth_probability < _MIN_TRUTH_PROBABILITY:
            continue
        yield clothing
        wearer_phrase = noun_phrase.restrict_members(
            noun_phrase.text,
            clothing.truth_probability,
            clothing.match_probabilities,
            clothing.match_probabilities,
        )
        for position in positions.generate_predicates(wearer_phrase):
            suffixes = [
                template.removeprefix("the {}")
                for template in position.templates
                if template.startswith("the {} ")
            ]
            yield Predicate(
                tuple(clothing.templates[0] + suffix for suffix in suffixes),
                clothing.truth_probability * position.truth_probability,
                clothing.match_probabilities * position.match_probabilities,
                clothing.area_fraction * position.area_fraction,
                clothing.landmark,
            )
