"""Rank composed phrases by success probability, length and the speaker model's scores.

The speaker is trained on human expressions. It proposes an expression and scores the composed
phrases. Its own output is terse ("left guy blue") and unverified, so a proposal only raises the
score of the composed phrase that has the same content words.
"""

from collections.abc import Sequence, Set

import numpy as np

from ros_refexp.core.common.arrays import Floats, apply_softmax
from ros_refexp.core.common.colors import COLOR_WORDS
from ros_refexp.core.description.generation import Phrase
from ros_refexp.core.description.scene_context import ObjectBeliefs, SceneContext
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.description.speaker.inference import Speaker, tokenize_expression

_WORD_PENALTY = 0.05
"""Subtracted from a phrase's log success probability for each word."""
_PROPOSAL_BONUS = 0.08
"""Added to the score of a phrase that has the content words of a speaker proposal."""
_FLUENCY_WEIGHT = 0.015
"""The weight of the speaker's log likelihood of a phrase, given the target."""
_DISCRIMINATION_WEIGHT = 0.1
"""The weight of the speaker's log posterior of the target, given a phrase."""
_RESCORED_PHRASE_COUNT = 5
"""The number of top phrases that the speaker rescores."""
_MAX_SAME_CATEGORY_OBJECTS = 3
"""The maximum size of the target's comparison set."""
_MAX_CONTEXT_OBJECTS = 6
"""The maximum number of other objects in the speaker's context feature."""
_MAX_PROPOSAL_WORDS = 4
"""The maximum length of a speaker proposal."""
_STOP_WORDS = frozenset(
    ("on", "in", "at", "to", "of", "from", "with", "one", "side", "most", "corner")
)
"""Ignored when a proposal is compared with a phrase."""
_PERSON_NOUNS = frozenset(("man", "woman", "guy", "lady", "boy", "girl", "kid", "child", "player"))
"""Also ignored: the speaker uses them where a composed phrase has "person"."""
_SYNONYMS = COLOR_WORDS | {
    "leftmost": "left",
    "rightmost": "right",
    "center": "middle",
    "2nd": "second",
    "closest": "nearest",
    "upper": "top",
    "lower": "bottom",
    "big": "bigger",
}
"""The canonical form of each word for that comparison."""


def rank_phrases(
    phrases: Sequence[Phrase], beliefs: ObjectBeliefs, context: SceneContext, speaker: Speaker
) -> list[Phrase]:
    """Return the distinct phrases for row 0 of `beliefs`, best first."""
    object_gates, comparison_mask = _encode_comparison_set(beliefs, context, speaker)
    nouns = {word for phrase in phrases for word in phrase.noun.split()}
    proposed_content = {
        _extract_content_words(proposal, nouns)
        for proposal in _generate_proposals(object_gates, comparison_mask, speaker)
    }

    scored_by_text: dict[str, tuple[float, Phrase]] = {}
    for phrase in sorted(phrases, key=lambda phrase: phrase.success_probability):
        score = np.log(phrase.success_probability + 1e-9) - _WORD_PENALTY * len(phrase.text.split())
        scored_by_text[phrase.text] = (
            score
            + _PROPOSAL_BONUS * (_extract_content_words(phrase.text, nouns) in proposed_content),
            phrase,
        )
    ranked = sorted(scored_by_text.values(), key=lambda entry: -entry[0])
    top_entries, remaining_phrases = (
        ranked[:_RESCORED_PHRASE_COUNT],
        [phrase for _, phrase in ranked[_RESCORED_PHRASE_COUNT:]],
    )

    log_likelihoods = speaker.compute_log_likelihoods(
        [phrase.text for _, phrase in top_entries], object_gates
    )
    # The lower bounds limit the penalty for words outside the speaker's vocabulary.
    fluency = np.maximum(log_likelihoods[:, 0] - log_likelihoods[:, 0].max(), -8)
    discrimination = np.log(apply_softmax(log_likelihoods)[:, 0] + 0.1)
    total_scores = (
        [score for score, _ in top_entries]
        + _FLUENCY_WEIGHT * fluency
        + _DISCRIMINATION_WEIGHT * discrimination
    )
    return [
        top_entries[index][1] for index in np.argsort(-total_scores, kind="stable")
    ] + remaining_phrases


def _generate_proposals(
    object_gates: Floats, comparison_mask: Floats, speaker: Speaker
) -> list[str]:
    """Return the target's expression in two styles: RefCOCO (position), RefCOCO+ (appearance)."""
    styles = speaker.metadata.styles[:2]
    block_diagonal_mask = np.kron(np.eye(len(styles), dtype=np.float32), comparison_mask)
    row_styles = [style for style in styles for _ in object_gates]
    expressions = speaker.generate_expressions(
        np.tile(object_gates, (len(styles), 1)),
        block_diagonal_mask,
        row_styles,
        _MAX_PROPOSAL_WORDS,
    )
    return expressions[:: len(object_gates)]


def _encode_comparison_set(
    beliefs: ObjectBeliefs, context: SceneContext, speaker: Speaker
) -> tuple[Floats, Floats]:
    """Return the object gates and comparison mask of the target and same-category objects."""
    similarities = beliefs.salience * (
        beliefs.name_probabilities
        @ (beliefs.name_probabilities[0] @ context.classifier.confusion_matrix)
    )
    most_similar = 1 + np.argsort(-similarities[1:])[:_MAX_SAME_CATEGORY_OBJECTS]
    same_category = np.append(0, most_similar[similarities[most_similar] > 0.2])
    context_indices = np.setdiff1d(np.flatnonzero(beliefs.salience > 0.5), same_category)[
        :_MAX_CONTEXT_OBJECTS
    ]
    categories = np.append(np.zeros_like(same_category), context_indices)
    features = ObjectFeatures.from_cells(
        beliefs.boxes[np.append(same_category, context_indices)],
        categories,
        context.cells,
        context.image_size,
    )
    count = len(same_category)
    comparison_mask = features.compute_comparison_mask("same")
    return speaker.encode_objects(features)[:count], comparison_mask[:count, :count]


def _extract_content_words(text: str, nouns: Set[str]) -> frozenset[str]:
    """Return the canonical content words of `text`, without the target's `nouns`."""
    words = frozenset(_SYNONYMS.get(word, word) for word in tokenize_expression(text))
    return words - nouns - _PERSON_NOUNS - _STOP_WORDS
