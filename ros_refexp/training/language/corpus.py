"""Build the tagger's training corpus from the grammar, RefCOCO and half of HuRIC."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.jsonl import read_rows
from ros_refexp.core.language.tokenization import tokenize
from ros_refexp.training.language import huric
from ros_refexp.training.language.examples import Example, Part, Token, assign_part
from ros_refexp.training.language.grammar import Grammar, make_unlabeled_tokens
from ros_refexp.training.language.role_labeler import RoleLabeler
from ros_refexp.training.language.word_embeddings import WordEmbeddings

_INTENT_WEIGHTS = {
    Intent.FIND: 0.55,
    Intent.TALK: 0.26,
    Intent.NO_OBJECT: 0.08,
    Intent.FORBID: 0.07,
    Intent.STOP: 0.04,
}
"""Fraction of the generated sentences that has each intent."""
_PAUSE_TOKENS = {",", ".", "!", "?", ";", ":"}
"""Punctuation that a speech recognizer may omit."""
_HURIC_REPEAT_COUNT = 12
"""Oversampling factor of the HuRIC commands."""
_MAX_TOKEN_COUNT = 90
"""Longer examples are discarded."""


def build_corpus(
    paths: Sequence[Path], embeddings: WordEmbeddings, sentence_count: int, seed: int
) -> list[Example]:
    """Sample `sentence_count` sentences, and add the descriptions and commands in `paths`."""
    huric_paths = list(filter(huric.is_huric_file, paths))
    expression_counts = _count_training_expressions(
        [path for path in paths if path not in huric_paths]
    )
    rng = random.Random(seed)
    grammar = Grammar()
    labeler = RoleLabeler(grammar, embeddings)
    descriptions = [
        tokens
        for words, count in expression_counts.items()
        for tokens in [labeler.label_roles(words)] * math.isqrt(count)
    ]
    _define_external_rules(grammar, embeddings, descriptions)
    examples = [
        Example(intent, grammar.sample_phrase(intent.name.lower(), rng))
        for intent in rng.choices(
            list(_INTENT_WEIGHTS), list(_INTENT_WEIGHTS.values()), k=sentence_count
        )
    ]
    commands = [
        command for path in huric_paths for command in huric.read_split(path, is_held_out=False)
    ]
    examples += list(huric.generate_examples(commands, labeler.label_roles)) * _HURIC_REPEAT_COUNT
    examples += [Example(Intent.FIND, tokens) for tokens in descriptions]
    augmented_examples = (
        Example(intent, _add_transcription_noise(tokens, grammar, rng))
        for intent, tokens in examples
    )
    return [
        example for example in augmented_examples if 0 < len(example.tokens) <= _MAX_TOKEN_COUNT
    ]


def _define_external_rules(
    grammar: Grammar, embeddings: WordEmbeddings, descriptions: list[list[Token]]
) -> None:
    """Define the rules that the rule files reference but do not define."""
    definite_descriptions = [tokens for tokens in descriptions if tokens[0].text == "the"]
    noun_counts = Counter(
        token.text for tokens in descriptions for token in tokens if token.role is Role.NOUN
    )
    nouns = [word for word, count in noun_counts.items() if count > 1 and len(word) > 3]
    if not definite_descriptions or not nouns:
        raise InputError("too few training expressions for the tagger: add the RefCOCO files")
    grammar.define_rule("refcoco", definite_descriptions)
    verbs = grammar.get_entries("any_verb", "any_handling", "any_action")
    for rule_name, words in {
        "any_thing": nouns,
        "any_things": embeddings.inflect_words(grammar.get_entries("thing", "common_thing"), "s"),
        "any_nouns": embeddings.inflect_words(grammar.get_entries("any_noun", "person"), "s"),
        "any_present": embeddings.inflect_words(verbs, "s"),
        "any_past": embeddings.inflect_words(verbs, "ed"),
        "any_gerund": embeddings.inflect_words(verbs, "ing"),
    }.items():
        grammar.define_rule(rule_name, [make_unlabeled_tokens(word) for word in words])


def _count_training_expressions(paths: Sequence[Path]) -> Counter[tuple[str, ...]]:
    """Count the expressions of the images that are in no validation or test split."""
    rows = [
        (row.get_field("image_id", int), row.get_field("split", str), row.get_field("text", str))
        for path in paths
        for row in read_rows(path)
    ]
    held_out_images = {image_id for image_id, split, _ in rows if split != "train"}
    texts = (tuple(tokenize(text)) for image_id, _, text in rows if image_id not in held_out_images)
    return Counter(filter(None, texts))


def _add_transcription_noise(
    tokens: list[Token], grammar: Grammar, rng: random.Random
) -> list[Token]:
    """Randomly insert disfluencies, and drop articles, apostrophes and punctuation."""
    tokens = list(tokens)
    if len(tokens) > 1 and rng.random() < 0.08:
        index = rng.randrange(1, len(tokens))
        stutter = [Token(tokens[index].text)]
        pause = make_unlabeled_tokens(rng.choice((",", ",", ".", "...")))
        inserted_tokens = rng.choices(
            (stutter, pause, grammar.sample_phrase("filler", rng)), (1, 2, 4)
        )[0]
        is_in_goal = tokens[index - 1].part is tokens[index].part is Part.GOAL
        tokens[index:index] = (
            assign_part(inserted_tokens, Part.GOAL) if is_in_goal else inserted_tokens
        )
    if tokens and tokens[0].part is Part.REST and rng.random() < 0.04:
        tokens = [token for token in tokens if token.text not in {"the", "a"}]
    if rng.random() < 0.04:
        tokens = [token._replace(text=token.text.replace("'", "")) for token in tokens]
    punctuation_sample = rng.random()
    if punctuation_sample < 0.45:
        return [token for token in tokens if token.text not in _PAUSE_TOKENS]
    if punctuation_sample < 0.6:
        tokens = [
            token for token in tokens if token.text not in _PAUSE_TOKENS or rng.random() < 0.5
        ]
    return tokens + make_unlabeled_tokens(rng.choice(("", "", ".", ".", ".", "?", "!")))
