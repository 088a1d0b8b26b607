"""Assign roles to the words of human-written descriptions, which no corpus labels.

Noun phrases are chunked by word class, which the grammar lists or a classifier predicts. This is
used only in training: the tagger learns from these labels and from the grammar's exact labels.
"""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from enum import Enum, auto
from functools import cache

from ros_refexp.core.command import Role
from ros_refexp.training.language.examples import Part, Token
from ros_refexp.training.language.grammar import Grammar
from ros_refexp.training.language.word_embeddings import WordClassifier, WordEmbeddings


class WordClass(Enum):
    """The word classes that determine roles."""

    NOUN = auto()
    ATTRIBUTE = auto()
    """A color, material, pattern or state."""
    POSITION = auto()
    """A position, size, number or word for the image."""
    RELATION = auto()
    """A preposition or a verb: the following phrase is another object."""
    FUNCTION_WORD = auto()
    PRONOUN = auto()
    NEGATION = auto()


_CONTENT_CLASSES = {WordClass.NOUN, WordClass.ATTRIBUTE}
"""The classes that form noun phrases."""
_OPEN_CLASSES = {WordClass.NOUN, WordClass.ATTRIBUTE, WordClass.RELATION, WordClass.FUNCTION_WORD}
"""The classes that the classifier can predict for an unlisted word."""
_CLOSED_CLASS_RULES = {
    WordClass.POSITION: "place_word",
    WordClass.RELATION: "link_word",
    WordClass.FUNCTION_WORD: "glue_word",
    WordClass.PRONOUN: "pronoun_word",
    WordClass.NEGATION: "not_word",
}
"""The grammar rule that lists the words of each closed class."""
_IMAGE_WORDS = {"picture", "photo", "frame"}
"""Words that denote an object as the first noun, and the image itself elsewhere."""


class RoleLabeler:
    """Labels each word of a description with its `Role`."""

    def __init__(self, grammar: Grammar, embeddings: WordEmbeddings) -> None:
        """Read word classes from `grammar`, and fit a classifier on `embeddings` for the rest."""
        self._embeddings = embeddings
        self._portion_nouns = set(grammar.get_entries("portion"))
        self._attribute_or_noun_words = set(grammar.get_entries("look_or_name"))
        self._spelling_candidates = grammar.get_entries("place_word", "colour", "garment", "piece")
        self._relation_words = set(grammar.get_entries("link_word"))
        verbs = grammar.get_entries("any_verb", "any_handling", "any_action")
        nouns = grammar.get_entries(
            "thing", "things", "common_thing", "furniture", "person", "garment"
        )
        nouns += grammar.get_entries("piece", "stuff", "portion", "any_noun", "name_word")
        self._listed_classes: dict[str, WordClass] = {}
        for word_class, words in (  # For a word in two lists, the later list takes precedence.
            (
                WordClass.RELATION,
                [*grammar.get_entries("any_verb"), *embeddings.inflect_words(verbs, "ing")],
            ),
            (WordClass.FUNCTION_WORD, grammar.get_entries("any_adverb")),
            (
                WordClass.ATTRIBUTE,
                [*grammar.get_entries("any_adjective"), *embeddings.inflect_words(verbs, "ed")],
            ),
            (WordClass.NOUN, [*nouns, *embeddings.inflect_words(nouns, "s")]),
            (
                WordClass.ATTRIBUTE,
                grammar.get_entries("colour", "look", "material", "shade", "trait_word"),
            ),
            *(
                (word_class, grammar.get_entries(rule))
                for word_class, rule in _CLOSED_CLASS_RULES.items()
            ),
        ):
            self._listed_classes |= dict.fromkeys(words, word_class)
        self._classifier = WordClassifier(
            embeddings,
            {
                word: word_class
                for word, word_class in self._listed_classes.items()
                if word_class in _OPEN_CLASSES
            },
        )
        self._classify_cached = cache(self._classify_word)

    def label_roles(self, words: Sequence[str]) -> list[Token]:
        """Return the words of one description as TARGET tokens with roles."""
        classes = self._classify_words(words)
        roles = [Role.OTHER] * len(words)
        landmark_roles = iter([Role.LANDMARK])
        has_target_noun = False
        previous_end = 0
        for span in _find_noun_phrases(words, classes):
            gap_classes = classes[previous_end : span.start]
            follows_relation = WordClass.RELATION in gap_classes and (
                previous_end > 0 or gap_classes[0] is not WordClass.RELATION
            )
            has_noun = WordClass.NOUN in classes[span.start : span.stop]
            if WordClass.NEGATION in gap_classes and not follows_relation:
                role = Role.EXCLUDED
            elif (
                words[span.stop - 1].endswith("'s")
                or follows_relation
                or (has_target_noun and has_noun)
            ):
                role = next(landmark_roles, Role.SECOND_LANDMARK)
            else:
                role, has_target_noun = Role.NOUN, has_target_noun or has_noun
            for index in span:
                is_attribute = (
                    classes[index] is WordClass.ATTRIBUTE and "of" not in words[span.start : index]
                )
                roles[index] = Role.MODIFIER if is_attribute and role is Role.NOUN else role
            previous_end = span.stop
        return [Token(word, role, Part.TARGET) for word, role in zip(words, roles, strict=True)]

    def _classify_words(self, words: Sequence[str]) -> list[WordClass]:
        """Classify each word in isolation, then correct the context-dependent classes."""
        classes = [self._classify_cached(word) for word in words]
        for index in reversed(range(len(words))):
            classes[index] = self._classify_in_context(words, classes, index)
        for index in range(len(words) - 1):
            bigram = f"{words[index]} {words[index + 1]}"
            if bigram in self._listed_classes:
                classes[index : index + 2] = [self._listed_classes[bigram]] * 2
        return classes

    def _classify_in_context(
        self, words: Sequence[str], classes: list[WordClass], index: int
    ) -> WordClass:
        previous_word, word, next_word = ["the", *words, ""][index : index + 3]
        padded_classes = [WordClass.FUNCTION_WORD, *classes, WordClass.FUNCTION_WORD]
        previous_class, word_class, next_class = padded_classes[index : index + 3]
        is_first_noun = WordClass.NOUN not in classes[:index]
        if word == "of":
            if previous_word in self._portion_nouns and next_class in _CONTENT_CLASSES:
                return WordClass.NOUN
            return WordClass.FUNCTION_WORD if is_first_noun else word_class
        if word == "and" and previous_class is next_class is WordClass.ATTRIBUTE:
            return WordClass.ATTRIBUTE
        if word in _IMAGE_WORDS and is_first_noun and not {"of", "in", "on"} & set(words[:index]):
            return WordClass.NOUN
        ends_phrase = next_word == "of" or next_class not in {*_CONTENT_CLASSES, WordClass.PRONOUN}
        if ends_phrase and word in self._attribute_or_noun_words:
            is_color = word == "orange" and (not is_first_noun or next_word == "and")
            return WordClass.ATTRIBUTE if is_color else WordClass.NOUN
        if (
            word == "top"
            and previous_class is WordClass.ATTRIBUTE
            and ends_phrase
            and next_class is not WordClass.POSITION
        ):
            return WordClass.NOUN
        starts_phrase = previous_word in {"the", "a", "my"} or (
            is_first_noun and previous_class is WordClass.POSITION
        )
        if (
            word.endswith("ing")
            and word_class is WordClass.RELATION
            and next_class is WordClass.NOUN
            and starts_phrase
        ):
            return word_class if word in self._relation_words else WordClass.ATTRIBUTE
        return word_class

    def _classify_word(self, word: str) -> WordClass:
        if word in self._listed_classes:
            return self._listed_classes[word]
        if not word[0].isalpha():
            return WordClass.POSITION if word[0].isdigit() else WordClass.FUNCTION_WORD
        if word in self._embeddings:
            return self._classifier(word)
        if corrections := get_close_matches(word, self._spelling_candidates, 1, cutoff=0.8):
            return self._listed_classes[corrections[0]]
        if word.endswith("ing"):
            return WordClass.RELATION
        return (
            WordClass.ATTRIBUTE if word.endswith(("ed", "ish", "less", "est")) else WordClass.NOUN
        )


def _find_noun_phrases(words: Sequence[str], classes: Sequence[WordClass]) -> Iterator[range]:
    """Yield runs of content words. An attribute after a noun starts a run: "man blue shirt"."""
    start = None
    for index, word_class in enumerate([*classes, WordClass.FUNCTION_WORD]):
        is_content = word_class in _CONTENT_CLASSES
        if start is not None:
            previous_word = words[index - 1]
            starts_new_phrase = (
                word_class is WordClass.ATTRIBUTE
                and classes[index - 1] is WordClass.NOUN
                and previous_word != "of"
            )
            if not is_content or starts_new_phrase or previous_word.endswith("'s"):
                yield range(start, index)
                start = None
        if is_content and start is None:
            start = index
