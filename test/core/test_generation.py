"""Phrase generation for known objects: predicates are true, and phrases identify the target."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ros_refexp.core.common.boxes import convert_to_corners
from ros_refexp.core.common.colors import COLORS
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.description.generation import compose_phrases
from ros_refexp.core.description.scene_context import ObjectBeliefs, SceneContext
from ros_refexp.core.perception.object_classifier import ObjectClassifier

VOCABULARY = Vocabulary.load()
CLASSIFIER = ObjectClassifier(VOCABULARY, np.zeros((len(VOCABULARY.names), 512), np.float32))


def make_distribution(words, alternatives):
    """Return a distribution over `words` that is uniform on `alternatives`: "fork/spoon"."""
    weights = np.isin(words, alternatives.split("/")) + 1e-6
    return weights / weights.sum()


def make_object(name, x, color="white", y=200, size=(60, 80), distance_m=0, salience=1):
    box = convert_to_corners(np.array([x, y, *size], np.float32))
    return (
        box,
        salience,
        make_distribution(VOCABULARY.names, name),
        make_distribution(COLORS, color),
        distance_m,
    )


def compose_scored_phrases(*objects, clothing=None):
    """Return the success probability of each phrase for the first object, highest first."""
    garments = ObjectBeliefs(
        *map(np.array, zip(*(clothing or [make_object("sock", 0, salience=0)]), strict=True))
    )
    context = SimpleNamespace(image_size=(640, 480), classifier=CLASSIFIER, garments=garments)
    context.compute_wearer_probabilities = lambda people: SceneContext.compute_wearer_probabilities(
        context, people
    )
    composed = compose_phrases(ObjectBeliefs(*map(np.array, zip(*objects, strict=True))), context)
    return {
        phrase.text: phrase.success_probability
        for phrase in sorted(composed, key=lambda phrase: phrase.success_probability)[::-1]
    }


def compose_reliable_phrases(*objects, **options):
    return {
        text
        for text, probability in compose_scored_phrases(*objects, **options).items()
        if probability > 0.5
    }


def test_compose_phrases_bare_noun_is_reliable_only_without_distractor():
    assert "the mug" in compose_reliable_phrases(
        make_object("mug", 100), make_object("banana", 400)
    )
    assert "the mug" not in compose_reliable_phrases(
        make_object("mug", 100), make_object("mug", 400)
    )
    assert "the cup" not in compose_reliable_phrases(
        make_object("cup", 100), make_object("mug", 400)
    )


def test_compose_phrases_two_mugs_uses_color_and_position():
    texts = compose_reliable_phrases(
        make_object("mug", 100, "blue"), make_object("mug", 400, "red")
    )
    assert {"the blue mug", "the mug on the left"} <= texts


def test_compose_phrases_ordinal_counts_only_same_category():
    row = [make_object("bottle", x) for x in (200, 50, 350, 500)]
    assert "the second bottle from the left" in compose_reliable_phrases(
        *row, make_object("banana", 120)
    )


def test_compose_phrases_uncertain_landmark_is_omitted():
    mugs = make_object("mug", 280), make_object("mug", 20), make_object("mug", 560)
    assert "the mug next to the laptop" in compose_reliable_phrases(
        *mugs, make_object("laptop", 345)
    )
    for uncertain_landmark in (
        make_object("laptop", 345, salience=0.4),
        make_object("laptop/book", 345),
    ):
        assert not any(
            "laptop" in text for text in compose_scored_phrases(*mugs, uncertain_landmark)
        )


def test_compose_phrases_behind_follows_depth():
    box = make_object("cereal box", 300, y=230, size=(90, 120), distance_m=1)
    assert "the can behind the cereal box" in compose_scored_phrases(
        make_object("can", 310, distance_m=1.4), box
    )
    assert "the can behind the cereal box" not in compose_scored_phrases(
        make_object("can", 310, distance_m=0.7), box
    )


def test_compose_phrases_coincident_identical_objects_has_no_reliable_phrase():
    assert not compose_reliable_phrases(make_object("mug", 300), make_object("mug", 303))


def test_compose_phrases_uncertain_name_uses_general_noun():
    assert "utensil" in next(iter(compose_scored_phrases(make_object("fork/spoon/knife", 100))))
    assert all(
        "object" in text
        for text in compose_scored_phrases(make_object("lamp/book/toy/drill/fan", 100))
    )


@pytest.mark.parametrize(
    ("name", "color"), [("mug", "white/blue"), ("orange", "orange"), ("giraffe", "white")]
)
def test_compose_phrases_uncertain_or_uninformative_color_is_omitted(name, color):
    assert all(
        text.count(color.split("/")[0]) <= (name == color)
        for text in compose_scored_phrases(make_object(name, 9, color))
    )


def test_compose_phrases_plural_noun_has_no_ordinal():
    row = [make_object("scissors", x) for x in (200, 50, 350, 500)]
    assert not any("second" in text for text in compose_scored_phrases(*row))


def test_compose_phrases_person_uses_clothing():
    people = [
        make_object("man", x, color, 50, (120, 400)) for x, color in ((250, "red"), (50, "blue"))
    ]
    shirt = make_object("shirt", 255, "red", 130, (110, 140))
    assert {"the person in the red shirt", "the person in red"} <= compose_reliable_phrases(
        *people, clothing=[shirt]
    )


@pytest.mark.parametrize("name", ["man", "woman", "boy", "girl", "baby", "child"])
def test_compose_phrases_person_omits_age_sex_build_and_skin_color(name):
    people = (
        make_object(name, 250, "brown", 50, (200, 400)),
        make_object("man", 50, "pink", 50, (60, 150)),
    )
    for order in (people, people[::-1]):
        words = {word for text in compose_scored_phrases(*order) for word in text.split()}
        assert "person" in words
        assert not words & {name, "man", "brown", "pink", "bigger", "smaller", "biggest"}


OBJECTS = st.builds(
    make_object,
    st.sampled_from(["mug", "laptop", "person", "plate", "mug/jar/vase"]),
    st.integers(0, 570),
    st.sampled_from(["white", "blue", "red/green"]),
    st.integers(0, 390),
    st.tuples(st.integers(1, 70), st.integers(1, 90)),
    st.sampled_from([0, 0.5, 2]),
)


@given(st.lists(OBJECTS, min_size=1, max_size=6))
def test_compose_phrases_random_scene_returns_short_phrases_without_absent_objects(objects):
    texts = compose_scored_phrases(*objects)
    absent = {
        word
        for word, column in (("laptop", 2), ("blue", 3))
        if not has_object_with(objects, word, column)
    }
    assert texts
    for text, probability in texts.items():
        assert text.startswith("the ")
        assert len(text.split()) <= 11
        assert 0 <= probability <= 1
        assert not absent & set(text.split())


def has_object_with(objects, word, column):
    index = (VOCABULARY.names if column == 2 else COLORS).index(word)
    return any(row[column][index] > 0.5 for row in objects)
