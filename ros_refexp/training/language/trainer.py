"""Batch the tagger's corpus and run its training loop."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ros_refexp.core.command import Intent, Role
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.language.tagger import SpanTag, encode_tokens, get_unknown_token
from ros_refexp.core.language.tokenization import is_word
from ros_refexp.nets.tagger import TaggerNet, save_tagger
from ros_refexp.training.language.corpus import build_corpus
from ros_refexp.training.language.examples import Example, Part, Token
from ros_refexp.training.language.word_embeddings import (
    EMBEDDING_MODEL_ID,
    EMBEDDING_MODEL_REVISION,
    WordEmbeddings,
)
from ros_refexp.training.optimization.optimizers import has_native_bfloat16
from ros_refexp.training.progress import track_progress
from ros_refexp.training.settings import TrainingConfig

_COMMON_WORD_COUNT = 2500
"""Number of leading vocabulary entries that learn an embedding offset."""
_TOKENS_PER_BATCH = 900
"""Approximate batch size, in tokens."""
_IGNORE_INDEX = -100
"""Span label of the tokens that the loss ignores."""
_SPAN_TAGS_BY_PART = {
    Part.REST: (SpanTag.OUTSIDE, SpanTag.OUTSIDE),
    Part.TARGET: (SpanTag.BEGIN_TARGET, SpanTag.TARGET),
    Part.GOAL: (SpanTag.BEGIN_GOAL, SpanTag.GOAL),
}
"""For each part, the tag of its first word and the tag of its later words."""


class Batch(NamedTuple):
    """Equal-length utterances: `intents` is `[batch]`, and the rest are `[batch, tokens]`."""

    token_ids: Tensor
    unknown_token_ids: Tensor
    span_tags: Tensor
    roles: Tensor
    intents: Tensor


def train_tagger(
    paths: Sequence[Path], config: TrainingConfig, sentence_count: int = 650_000
) -> Path:
    """Train a tagger, and return the path of its checkpoint.

    `paths` hold RefCOCO's expressions and HuRIC's commands. Training is one epoch over them and
    `sentence_count` sentences from the grammar.
    """
    checkpoint_path = config.out / "tagger.safetensors"
    if checkpoint_path.exists():
        raise InputError(f"{checkpoint_path} exists: move it, or choose another --out directory")
    config.out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(config.seed)
    embeddings = WordEmbeddings()
    corpus = build_corpus(paths, embeddings, sentence_count, config.seed)
    words = embeddings.build_vocabulary(
        Counter(token.text for example in corpus for token in example.tokens)
    )
    net = TaggerNet(embeddings.compute_features(words), _COMMON_WORD_COUNT)
    fit_tagger(net, make_batches(corpus, {word: index for index, word in enumerate(words)}))
    metadata = {"sentences": str(sentence_count), "seed": str(config.seed)}
    save_tagger(
        net,
        words,
        checkpoint_path,
        metadata | {"vectors": f"{EMBEDDING_MODEL_ID}@{EMBEDDING_MODEL_REVISION}"},
    )
    return checkpoint_path


def make_batches(corpus: Sequence[Example], vocabulary: Mapping[str, int]) -> list[Batch]:
    """Split `corpus` into shuffled, unpadded batches of about `_TOKENS_PER_BATCH` tokens."""
    examples_by_length = defaultdict(list)
    for example in corpus:
        examples_by_length[len(example.tokens)].append(example)
    unknown_token_ids = torch.tensor([vocabulary[get_unknown_token(word)] for word in vocabulary])
    intent_indices = {intent: index for index, intent in enumerate(Intent)}
    batches = []
    for length, examples in examples_by_length.items():
        token_ids = torch.tensor(
            [
                encode_tokens(vocabulary, [token.text for token in example.tokens])
                for example in examples
            ]
        )
        span_tags = torch.tensor([_encode_span_tags(example.tokens) for example in examples])
        roles = torch.tensor(
            [[int(token.role) for token in example.tokens] for example in examples]
        )
        intents = torch.tensor([intent_indices[example.intent] for example in examples])
        batch_count = 1 + len(examples) * length // _TOKENS_PER_BATCH
        for indices in torch.randperm(len(examples)).chunk(batch_count):
            columns = (
                token_ids[indices],
                unknown_token_ids[token_ids[indices]],
                span_tags[indices],
                roles[indices],
            )
            batches.append(Batch(*columns, intents[indices]))
    return [batches[index] for index in torch.randperm(len(batches))]


def _encode_span_tags(tokens: Sequence[Token]) -> list[int]:
    """Return each token's `SpanTag`, or `_IGNORE_INDEX` for punctuation, which decoding skips."""
    started_parts = set()
    span_tags = []
    for text, _, part in tokens:
        if is_word(text):
            span_tags.append(int(_SPAN_TAGS_BY_PART[part][part in started_parts]))
            started_parts.add(part)
        else:
            span_tags.append(_IGNORE_INDEX)
    return span_tags


def fit_tagger(net: TaggerNet, batches: Sequence[Batch]) -> None:
    """Train `net` for one epoch over `batches`."""
    optimizer = torch.optim.AdamW(net.parameters(), betas=(0.9, 0.98), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, total_steps=len(batches), pct_start=0.1, cycle_momentum=False
    )
    net.train()
    for batch in track_progress(batches, "Training"):
        optimizer.zero_grad()
        with torch.autocast(
            "cpu", torch.bfloat16, enabled=has_native_bfloat16(torch.device("cpu"))
        ):
            loss = _compute_loss(net, batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0)
        optimizer.step()
        scheduler.step()


def _compute_loss(net: TaggerNet, batch: Batch) -> Tensor:
    """Return the loss with words masked and nouns replaced at random, to teach use of context."""
    random_values = torch.rand(batch.token_ids.shape)
    is_masked = random_values < torch.where(batch.roles == Role.OTHER, 0.015, 0.05)
    token_ids = torch.where(is_masked, batch.unknown_token_ids, batch.token_ids)
    is_replaced = (
        (random_values > 0.97) & (batch.roles >= Role.NOUN) & (batch.span_tags == SpanTag.TARGET)
    )
    token_ids = torch.where(
        is_replaced, torch.randint_like(token_ids, _COMMON_WORD_COUNT, len(net.features)), token_ids
    )
    intent_logits, span_logits, role_logits = net(token_ids)
    is_target = (batch.span_tags == SpanTag.BEGIN_TARGET) | (batch.span_tags == SpanTag.TARGET)
    total_loss = (
        2 * cross_entropy(intent_logits, batch.intents, reduction="sum")
        + cross_entropy(
            span_logits.mT, batch.span_tags, reduction="sum", ignore_index=_IGNORE_INDEX
        )
        + cross_entropy(role_logits[is_target], batch.roles[is_target], reduction="sum")
    )
    return total_loss / _TOKENS_PER_BATCH
