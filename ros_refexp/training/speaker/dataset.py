"""Sample and batch the speaker's training examples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import compute_areas, compute_iou
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.description.speaker.config import SpeakerConfig
from ros_refexp.core.description.speaker.features import ObjectFeatures
from ros_refexp.core.description.speaker.inference import SpeakerMetadata, tokenize_expression
from ros_refexp.core.perception.scene import Cells
from ros_refexp.training.datasets.corpus import Case, Layout
from ros_refexp.training.synthesis.scene_simulator import SceneSimulator
from ros_refexp.training.training_data import TrainingData, simulate_described_scene

_MAX_VOCABULARY_SIZE = 800
"""Number of most frequent words that the speaker can generate."""
_MAX_CONTEXT_OBJECTS = 12
"""Number of largest objects kept in a training image, in addition to the referents."""
_REAL_IMAGE_FRACTION = 0.1
"""Probability of sampling a real image rather than a simulated one."""


class ExpressionGroup(NamedTuple):
    """One data set's expressions for the objects of one category in one image."""

    style: str
    """The name of the data set."""
    object_indices: list[int]
    texts: list[list[str]]
    """The expressions for each of `object_indices`."""


class DescribedImage(NamedTuple):
    """An image's object features and the expressions that refer to its objects."""

    features: ObjectFeatures
    groups: list[ExpressionGroup]

    @classmethod
    def from_cases(
        cls, cells: Cells, layout: Layout, cases: Sequence[Case], max_objects: int | None = None
    ) -> "DescribedImage":
        """Extract features for the referents of `cases` and the `max_objects` largest objects."""
        referents = [
            (case, object_index)
            for case in cases
            if (object_index := _find_referent_index(case, layout)) is not None
        ]
        largest_indices = np.argsort(-compute_areas(layout.boxes))[:max_objects].tolist()
        kept_indices = sorted({*largest_indices, *(object_index for _, object_index in referents)})
        category_ids = np.unique(layout.categories, return_inverse=True)[1]
        texts_by_group: dict[tuple[str, int], dict[int, list[str]]] = {}
        for case, object_index in referents:
            texts_by_object = texts_by_group.setdefault(
                (case.source, category_ids[object_index]), {}
            )
            texts_by_object.setdefault(kept_indices.index(object_index), []).append(case.text)
        features = ObjectFeatures.from_cells(
            layout.boxes[kept_indices], category_ids[kept_indices], cells, layout.size
        )
        groups = [
            ExpressionGroup(style, list(texts_by_object), list(texts_by_object.values()))
            for (style, _), texts_by_object in texts_by_group.items()
        ]
        return cls(replace(features, appearance=features.appearance.astype(np.float16)), groups)


def _find_referent_index(case: Case, layout: Layout) -> int | None:
    """Return the referent's index in `layout`, or None. Robot requests train only the grounder."""
    if case.expected_status is not None or not len(layout.boxes):
        return None
    ious = compute_iou(case.boxes[:1], layout.boxes)[0]
    return int(ious.argmax()) if ious.max() > 0.9 else None


class SpeakerDataset:
    """The images of a corpus that have expressions. Features are cached on first use.

    Simulating a layout-only image costs as much as ten samples, so `max_simulated_images` limits
    their number.
    """

    def __init__(self, training_data: TrainingData, max_simulated_images: int) -> None:
        self._training_data, self._cache = training_data, dict[str, DescribedImage]()
        self._real_images = self._filter_described_images(
            training_data.training_images, training_data.training_cases
        )
        layout_only_images = self._filter_described_images(
            training_data.layout_only_images, training_data.training_cases
        )
        self._simulated_images = layout_only_images[:max_simulated_images]
        self._validation_image_keys = self._filter_described_images(
            sorted(training_data.validation_cases), training_data.validation_cases
        )
        if not self._real_images or not self._validation_image_keys:
            raise InputError(
                'the speaker needs expressions without "expect" on at least two images, and '
                "the boxes of all objects in those images: pass --instances"
            )

    def build_metadata(self, config: SpeakerConfig, command: str = "") -> SpeakerMetadata:
        """Return checkpoint metadata with the styles and the vocabulary, by frequency."""
        images = (*self._real_images, *self._simulated_images)
        cases = [
            case
            for image in images
            for case in self._training_data.training_cases[image]
            if case.expected_status is None
        ]
        style_counts = Counter(case.source for case in cases).most_common()
        word_counts = Counter(word for case in cases for word in tokenize_expression(case.text))
        vocabulary = tuple(word for word, _ in word_counts.most_common(_MAX_VOCABULARY_SIZE))
        return SpeakerMetadata(
            config, tuple(style for style, _ in style_counts), vocabulary, command
        )

    def sample_image(self, rng: np.random.Generator) -> DescribedImage:
        """Return a random training image, real or simulated."""
        is_real = not self._simulated_images or rng.random() < _REAL_IMAGE_FRACTION
        images = self._real_images if is_real else self._simulated_images
        image_index = int(rng.integers(len(images)))
        image, training_data = images[image_index], self._training_data
        if image not in self._cache:
            if is_real:
                cells = self._decode_cells(image)
            else:
                image_rng = np.random.default_rng(image_index)
                cells = simulate_described_scene(
                    training_data, self._simulator, image, image_rng
                ).cells
            layout, cases = training_data.corpus.layouts[image], training_data.training_cases[image]
            self._cache[image] = DescribedImage.from_cases(
                cells, layout, cases, _MAX_CONTEXT_OBJECTS
            )
        return self._cache[image]

    @cached_property
    def validation_images(self) -> list[DescribedImage]:
        """The images of the validation split."""
        layouts, cases = self._training_data.corpus.layouts, self._training_data.validation_cases
        return [
            DescribedImage.from_cases(self._decode_cells(image), layouts[image], cases[image])
            for image in self._validation_image_keys
        ]

    @cached_property
    def _simulator(self) -> SceneSimulator:
        scenes_by_image = self._training_data.build_scenes(self._training_data.training_images)
        return SceneSimulator([scenes[0] for scenes in scenes_by_image.values()])

    def _decode_cells(self, image: str) -> Cells:
        return self._training_data.encode_image(image)[0].decode_cells(
            self._training_data.cell_decoder
        )

    def _filter_described_images(
        self, images: Sequence[str], cases: dict[str, list[Case]]
    ) -> list[str]:
        layouts = self._training_data.corpus.layouts
        return [
            image
            for image in images
            if image in layouts
            and any(
                _find_referent_index(case, layouts[image]) is not None
                for case in cases.get(image, ())
            )
        ]


def collate_utterances(
    images: Sequence[DescribedImage], metadata: SpeakerMetadata, rng: np.random.Generator
) -> tuple[Ints, Floats, Floats, Floats]:
    """Return the arrays of an `ExpressionBatch`: one expression per object of each group."""
    group_ids, styles, sentences, objects, distractors = zip(
        *_sample_utterances(images, metadata.config, rng), strict=True
    )
    peer_mask = np.equal.outer(group_ids, group_ids) & ~np.eye(len(group_ids), dtype=bool)
    tokens = metadata.encode_sentences(sentences, styles)
    return tokens, np.array(objects), np.array(distractors), peer_mask.astype(np.float32)


def _sample_utterances(
    images: Sequence[DescribedImage], config: SpeakerConfig, rng: np.random.Generator
) -> Iterator[tuple[int, str, list[str], Floats, Floats]]:
    """Yield (group id, style, words, referent representation, distractor representation)."""
    group_id = 0
    for features, groups in images:
        representations = features.build_representation(config)
        # Prefer same-category distractors, as in Mao et al. A sole object is its own distractor.
        distractor_logits = np.log(
            features.compute_comparison_mask("same")
            + 0.05 * features.compute_comparison_mask("all")
            + 1e-9
        )
        for group in groups:
            group_id += 1
            for object_index, texts in zip(group.object_indices, group.texts, strict=True):
                distractor_index = np.argmax(
                    distractor_logits[object_index] + rng.gumbel(size=len(distractor_logits))
                )
                words = tokenize_expression(texts[rng.integers(len(texts))])
                yield (
                    group_id,
                    group.style,
                    words,
                    representations[object_index],
                    representations[distractor_index],
                )
