"""Tests of tagger training: corpus generation, role labels and the checkpoint."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from utterances import DEVELOPMENT_PATH, read_cases, score_parser

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.language.parser import Parser
from ros_refexp.core.language.tagger import UNKNOWN_TOKEN_PATTERNS, Tagger
from ros_refexp.core.language.tokenization import tokenize
from ros_refexp.nets.tagger import TaggerNet, save_tagger
from ros_refexp.training.language import huric
from ros_refexp.training.language.corpus import build_corpus
from ros_refexp.training.language.examples import Part
from ros_refexp.training.language.grammar import Grammar
from ros_refexp.training.language.role_labeler import RoleLabeler
from ros_refexp.training.language.trainer import train_tagger
from ros_refexp.training.language.word_embeddings import WordEmbeddings
from ros_refexp.training.settings import TrainingConfig

NOUNS = "cup mug pen key jar box can pot pan lid hat bag".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def embeddings():
    return WordEmbeddings()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def make_taking_row(noun):
    theme = {"type": "Theme", "text": f"the {noun}", "head": noun}
    return {"sentence": f"take the {noun}", "frames": [{"name": "Taking", "elements": [theme]}]}


@pytest.fixture
def corpus_paths(tmp_path):
    expressions = [
        (1, "train", "the left zebra"),
        (1, "train", "zebra near tree"),
        (2, "train", "the leaked okapi"),
        (2, "val", "the secret okapi"),
    ]
    rows = [dict(zip(("image_id", "split", "text"), row, strict=True)) for row in expressions]
    return [
        write_rows(tmp_path / "expressions.jsonl", rows),
        write_rows(tmp_path / "commands.jsonl", map(make_taking_row, NOUNS)),
    ]


def test_tagger_with_saved_network_matches_torch_logits(tmp_path):
    torch.manual_seed(0)
    words = [*UNKNOWN_TOKEN_PATTERNS, *NOUNS]
    net = TaggerNet(torch.randn(len(words), 20), common_word_count=15)
    save_tagger(net, words, tmp_path / "tagger", {})
    expected = net.eval()(torch.tensor([[words.index(word) for word in [*NOUNS, "#ing", "#0"]]]))
    logits = Tagger(tmp_path / "tagger")([*NOUNS, "zooming", "77"])
    for numpy_logits, torch_logits in zip(logits, expected, strict=True):
        np.testing.assert_allclose(numpy_logits, torch_logits[0].detach(), atol=2e-3)


def test_grammar_relation_rule_labels_both_landmarks():
    grammar, rng = Grammar(), random.Random(0)
    for name in ("any_thing", "any_things"):
        grammar.define_rule(name, [grammar.sample_phrase("thing", rng)])
    relations = [grammar.sample_phrase("relation", rng) for _ in range(300)]
    role_counts = Counter(token.role for tokens in relations for token in tokens)
    assert set(role_counts) == {Role.OTHER, Role.LANDMARK, Role.SECOND_LANDMARK}


def test_label_roles_with_unlisted_words_assigns_expected_roles(embeddings):
    labeler = RoleLabeler(Grammar(), embeddings)
    tokens = labeler.label_roles(tokenize("lefft shaved soldier behind jeep with flames"))
    assert [token.role for token in tokens] == [
        *(Role.OTHER, Role.MODIFIER, Role.NOUN),
        *(Role.OTHER, Role.LANDMARK, Role.OTHER, Role.SECOND_LANDMARK),
    ]


def test_build_corpus_covers_every_intent_and_excludes_held_out_data(corpus_paths, embeddings):
    corpus = build_corpus(corpus_paths, embeddings, 3000, seed=0)
    assert corpus == build_corpus(corpus_paths, embeddings, 3000, seed=0)
    assert {example.intent for example in corpus} == set(Intent)
    assert "okapi" not in {token.text for example in corpus for token in example.tokens}
    for intent, tokens in corpus:
        assert intent is not Intent.FIND or any(token.part is Part.TARGET for token in tokens)

    training_sentences = {
        " ".join(token.text for token in example.tokens)
        for example in build_corpus(corpus_paths, embeddings, 0, seed=0)
    }
    held_out_sentences = {
        command.sentence for command in huric.read_split(corpus_paths[1], is_held_out=True)
    }
    assert 0 < len(held_out_sentences) < len(NOUNS)
    assert (
        training_sentences & {f"take the {noun}" for noun in NOUNS}
        == {f"take the {noun}" for noun in NOUNS} - held_out_sentences
    )


def test_train_tagger_writes_accurate_checkpoint_and_does_not_overwrite_it(corpus_paths, tmp_path):
    config = TrainingConfig(tmp_path / "run")
    path = train_tagger(corpus_paths, config, sentence_count=4000)
    outcomes = score_parser(Parser(path), read_cases(DEVELOPMENT_PATH))
    balanced_accuracy = (
        np.mean(outcomes["request is FIND"]) + np.mean(outcomes["no false target"])
    ) / 2
    assert balanced_accuracy > 0.6  # A random classifier scores 0.5.
    with pytest.raises(InputError, match="exists"):
        train_tagger(corpus_paths, config)


def test_build_corpus_without_expressions_raises_input_error(corpus_paths, embeddings):
    with pytest.raises(InputError, match="RefCOCO"):
        build_corpus(corpus_paths[1:], embeddings, 10, seed=0)


def test_evaluate_parser_with_mismatched_theme_returns_failed_sentences(corpus_paths, tmp_path):
    held_out_sentences = [
        command.sentence for command in huric.read_split(corpus_paths[1], is_held_out=True)
    ]
    assert huric.evaluate_parser(corpus_paths[1], Parser()) == ([], len(held_out_sentences))
    rows = [make_taking_row("spoon") | {"sentence": sentence} for sentence in held_out_sentences]
    assert (
        huric.evaluate_parser(write_rows(tmp_path / "wrong", rows), Parser())[0]
        == held_out_sentences
    )


def test_evaluate_parser_with_malformed_row_reports_line_number(tmp_path):
    path = write_rows(
        tmp_path / "bad.jsonl", [make_taking_row("cup"), {"sentence": "go", "frames": [{}]}]
    )
    with pytest.raises(InputError, match=r"bad\.jsonl:2: a frame needs"):
        huric.evaluate_parser(path, Parser())
