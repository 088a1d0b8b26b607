"""Pretrained word embeddings for the tagger, and a word classifier fitted on them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from ros_refexp.core.language.tagger import UNKNOWN_TOKEN_PATTERNS, get_unknown_token

EMBEDDING_MODEL_ID = "distilbert/distilbert-base-uncased"
"""Hugging Face repository of the pretrained embeddings."""
EMBEDDING_MODEL_REVISION = "12040accade4e8a0f71eabdb258fecc2e7e948be"
"""Pinned commit of `EMBEDDING_MODEL_ID`."""
_PCA_COMPONENT_COUNT = 256
"""Dimension of the embeddings after PCA."""
_MAX_CORPUS_WORDS = 9000
"""Maximum number of vocabulary entries taken from the corpus."""
_RIDGE_PENALTY = 0.2
"""L2 penalty of `WordClassifier`, per training word."""

ClassT = TypeVar("ClassT")


class WordEmbeddings:
    """DistilBERT's input embedding table, reduced by PCA. Its transformer layers are not used."""

    def __init__(self) -> None:
        """Download DistilBERT and project its embeddings onto their principal axes."""
        tokenizer_path, weights_path = (
            hf_hub_download(EMBEDDING_MODEL_ID, name, revision=EMBEDDING_MODEL_REVISION)
            for name in ("tokenizer.json", "model.safetensors")
        )
        self._tokenizer = Tokenizer.from_file(tokenizer_path)
        with safe_open(weights_path, "pt") as file:
            table = file.get_tensor("distilbert.embeddings.word_embeddings.weight")
        vocabulary_items = sorted(self._tokenizer.get_vocab().items())
        self._whole_word_ids = {
            word: token_id
            for word, token_id in vocabulary_items
            if word.isascii() and word.isalpha()
        }
        word_vectors = table[list(self._whole_word_ids.values())]
        mean = word_vectors.mean(dim=0)
        word_vectors -= mean
        principal_axes = torch.linalg.eigh(word_vectors.T @ word_vectors).eigenvectors[
            :, -_PCA_COMPONENT_COUNT:
        ]
        self._table = (table - mean) @ principal_axes / (word_vectors @ principal_axes).std()

    def __contains__(self, word: str) -> bool:
        return word in self._whole_word_ids

    def inflect_words(self, words: Iterable[str], suffix: str) -> list[str]:
        """Append `suffix` to each word by every spelling rule; return the forms in DistilBERT."""
        forms = (
            stem + suffix
            for word in words
            for stem in (word, word + "e", word + word[-1], word.removesuffix("e"))
            if stem != word[:-1] or suffix != "s"
        )
        return sorted({form for form in forms if form in self})

    def build_vocabulary(self, word_counts: Counter[str]) -> list[str]:
        """Return the unknown tokens, the corpus words by frequency, then DistilBERT's words."""
        corpus_words = [
            word for word, count in word_counts.most_common(_MAX_CORPUS_WORDS) if count > 2
        ]
        return list(dict.fromkeys([*UNKNOWN_TOKEN_PATTERNS, *corpus_words, *self._whole_word_ids]))

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return `[words, components]` embeddings, averaged over each word's WordPiece tokens."""
        encodings = self._tokenizer.encode_batch(list(words), add_special_tokens=False)
        return torch.stack(
            [self._table[encoding.ids].sum(0) / max(len(encoding), 1) for encoding in encodings]
        )

    def compute_features(self, words: Sequence[str]) -> Tensor:
        """Return each word's tagger input: embedding, one-hot suffix class and rare-word flag."""
        has_embedding = torch.tensor([[word not in UNKNOWN_TOKEN_PATTERNS] for word in words])
        vectors = self.embed_words(words) * has_embedding
        unknown_token_indices = [
            list(UNKNOWN_TOKEN_PATTERNS).index(
                word if word in UNKNOWN_TOKEN_PATTERNS else get_unknown_token(word)
            )
            for word in words
        ]
        is_rare = torch.tensor([[word not in self] for word in words])
        return torch.cat(
            [
                vectors,
                3 * torch.eye(len(UNKNOWN_TOKEN_PATTERNS))[unknown_token_indices],
                2 * is_rare,
            ],
            dim=1,
        )


class WordClassifier(Generic[ClassT]):
    """Predicts a word's class from its embedding, by ridge regression on labeled words."""

    def __init__(self, embeddings: WordEmbeddings, word_classes: Mapping[str, ClassT]) -> None:
        """Fit the words of `word_classes` that `embeddings` contains."""
        self._embeddings = embeddings
        self._classes = list(dict.fromkeys(word_classes.values()))
        words = [word for word in word_classes if word in embeddings]
        inputs = embeddings.embed_words(words)
        targets = torch.eye(len(self._classes))[
            [self._classes.index(word_classes[word]) for word in words]
        ]
        self._input_mean, self._prior = inputs.mean(dim=0), targets.mean(dim=0)
        inputs -= self._input_mean
        gram_matrix = inputs.T @ inputs + _RIDGE_PENALTY * len(words) * torch.eye(
            _PCA_COMPONENT_COUNT
        )
        self._weights = torch.linalg.solve(gram_matrix, inputs.T @ targets)

    def __call__(self, word: str) -> ClassT:
        """Return the highest-scoring class of a word that the embeddings contain."""
        scores = (
            self._embeddings.embed_words([word])[0] - self._input_mean
        ) @ self._weights + self._prior
        return self._classes[int(scores.argmax())]
