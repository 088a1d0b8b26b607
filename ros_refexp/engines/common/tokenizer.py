"""Write and load CLIP's tokenizer, without `transformers`."""

import json
from collections.abc import Callable
from pathlib import Path

from tokenizers import Tokenizer

from ros_refexp.engines.common.token_packing import MAX_TOKENS, TokenIds

_START_TOKEN = "<|startoftext|>"
"""Precedes every phrase."""
_END_TOKEN = "<|endoftext|>"
"""Follows every phrase, and also replaces unknown tokens."""
_WORD_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
"""CLIP's pre-tokenization: contractions, words, single digits and runs of punctuation."""


def write_tokenizer(encoder_directory: Path, output_path: Path) -> None:
    """Convert `vocab.json` and `merges.txt` to a `tokenizer.json` that truncates to `MAX_TOKENS`.

    It declares no added tokens, so "<|endoftext|>" in a user's phrase is ordinary text.
    """
    vocabulary = json.loads((encoder_directory / "vocab.json").read_bytes())
    _header, *merges = (encoder_directory / "merges.txt").read_text("utf-8").strip().split("\n")
    offset_options = {"add_prefix_space": False, "trim_offsets": False}
    split_options = {"pattern": {"Regex": _WORD_PATTERN}, "behavior": "Removed", "invert": True}
    definition = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": MAX_TOKENS, "strategy": "LongestFirst", "stride": 0},
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", **split_options},
                {"type": "ByteLevel", **offset_options},
            ],
        },
        "model": {
            "type": "BPE",
            "vocab": vocabulary,
            "merges": [merge.split(" ") for merge in merges],
            "unk_token": _END_TOKEN,
            "end_of_word_suffix": "</w>",
        },
        "post_processor": {
            "type": "RobertaProcessing",
            "cls": [_START_TOKEN, vocabulary[_START_TOKEN]],
            "sep": [_END_TOKEN, vocabulary[_END_TOKEN]],
            **offset_options,
        },
    }
    output_path.write_text(json.dumps(definition))


def load_tokenizer(path: Path) -> Callable[[str], TokenIds]:
    """Return a function from a phrase to its token ids, with the start and end tokens."""
    tokenizer = Tokenizer.from_file(str(path))
    # tokenizers 1.0 encodes only once compiled. Python 3.10 and `transformers` are limited to 0.x.
    encoder = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return lambda phrase: tuple(encoder.encode(phrase).ids)
