"""Preprocess a corpus for training: split it, parse its texts and encode its images."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from zlib import crc32

import numpy as np

from ros_refexp.core.command import Command, Role
from ros_refexp.core.common.boxes import compute_iou
from ros_refexp.core.common.colors import COLOR_WORDS, COLORS
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.grounding import checkpoint
from ros_refexp.core.grounding.checkpoint import (
    COLOR_CLASSIFIER_KEY,
    ENCODER_PREFIX,
    GrounderMetadata,
    HeadConfig,
)
from ros_refexp.core.grounding.query import Slot, build_slot_phrases, get_content_words
from ros_refexp.core.language.mirroring import swap_left_right
from ros_refexp.core.language.parser import Parser
from ros_refexp.core.perception.cell_decoder import CellDecoder
from ros_refexp.core.perception.color_classifier import ColorClassifier
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, Grid
from ros_refexp.engines.common.cache import get_default_cache_directory
from ros_refexp.engines.engine_set import EngineSet
from ros_refexp.pipeline import Options
from ros_refexp.training.color_classifier import fit_color_classifier
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.categories import get_category_names
from ros_refexp.training.datasets.corpus import Case, Corpus, Layout, group_by_image
from ros_refexp.training.datasets.feature_cache import (
    EncodedImage,
    ImageFeatureCache,
    TextEmbeddingCache,
)
from ros_refexp.training.progress import track_progress
from ros_refexp.training.synthesis.request_generator import LabeledRequest
from ros_refexp.training.synthesis.request_templates import TEMPLATE_WORDS
from ros_refexp.training.synthesis.scene_simulator import ObjectDescription, SceneSimulator

_MAX_CORPUS_WORDS = 1600
"""The most frequent corpus words that a new head's word list may contain."""
_MIN_WORD_COUNT = 8
"""Occurrences that a corpus word needs to enter a new head's word list."""
_MAX_ATTRIBUTES = 50
"""The attribute classes of a new head."""


@dataclass
class TrainingData:
    """A corpus, split into training and validation data, with its parser and feature caches."""

    corpus: Corpus
    engines: EngineSet
    cache_directory: Path
    color_classifier: ColorClassifier
    parser: Parser
    extra_names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        held_out_images = self.corpus.get_held_out_images()
        validation_images = self.corpus.select_validation_images()
        cases_by_image = group_by_image(
            case for case in self.corpus.cases if case.image not in held_out_images
        )
        self.training_images = sorted(
            self.corpus.image_paths.keys() - held_out_images - validation_images
        )
        """The keys of the training images that have an image file."""
        self.layout_only_images = sorted(
            self.corpus.layouts.keys() - self.corpus.image_paths.keys() - held_out_images
        )
        """The keys of the training images that have a layout but no image file."""
        self.training_cases = {
            image: cases_by_image[image]
            for image in (*self.training_images, *self.layout_only_images)
            if image in cases_by_image
        }
        self.validation_cases = {
            image: cases_by_image[image]
            for image in sorted(validation_images)
            if image in cases_by_image
        }
        if not self.validation_cases or not self.training_cases.keys() & set(self.training_images):
            raise InputError(
                "training needs cases on at least two images outside the held-out splits, "
                "one for training and one for validation: check --photos"
            )
        directory = self.cache_directory / "training" / self.engines.encoder_fingerprint
        self.vocabulary = Vocabulary.load(self.extra_names)
        object_name_indices = np.flatnonzero(self.vocabulary.kinds == NameKind.THING)
        self.nouns = [self.vocabulary.names[index] for index in object_name_indices]
        self.text_embeddings = TextEmbeddingCache(self.engines, directory)
        self._name_embeddings = self.text_embeddings(self.vocabulary.names)
        if self.extra_names:  # The vocabulary determines which cells of an image are cached.
            directory /= f"vocabulary-{crc32(json.dumps(self.vocabulary.names).encode()):08x}"
        self._image_features = ImageFeatureCache(self.engines, directory, self._name_embeddings)

    @property
    def cell_decoder(self) -> CellDecoder:
        """The decoder from an `EncodedImage` to cells, with the current color classifier."""
        return CellDecoder(self._name_embeddings, self.color_classifier)

    @cached_property
    def commands(self) -> dict[str, Command]:
        """The parsed command of each training and validation text. Also caches its embeddings."""
        case_groups = (*self.training_cases.values(), *self.validation_cases.values())
        texts = sorted({case.text for group in case_groups for case in group})
        commands = {text: self.parser.tag_text(text) for text in track_progress(texts, "Parsing")}
        self.text_embeddings.embed_missing(
            phrase for command in commands.values() for phrase in build_slot_phrases(command)
        )
        self.text_embeddings.save()
        return commands

    @cached_property
    def modifier_counts(self) -> Counter[str]:
        """The count of each word with the MODIFIER role in the training cases."""
        commands = (
            self.commands[case.text] for cases in self.training_cases.values() for case in cases
        )
        return Counter(
            word for command in commands for word in command.phrase(Role.MODIFIER).split()
        )

    def build_metadata(self, head: HeadConfig, encoder: str, command: str) -> GrounderMetadata:
        """Return the metadata of a new head, with words and attributes from the training cases."""
        commands = (
            self.commands[case.text] for cases in self.training_cases.values() for case in cases
        )
        counts = Counter(word for parsed in commands for word, _ in get_content_words(parsed))
        frequent_words = {
            word
            for word, count in counts.most_common(_MAX_CORPUS_WORDS)
            if count >= _MIN_WORD_COUNT
        }
        words = tuple(sorted(frequent_words | TEMPLATE_WORDS | COLOR_WORDS.keys()))
        frequent_modifiers = (word for word, _ in self.modifier_counts.most_common(_MAX_ATTRIBUTES))
        attributes = tuple(dict.fromkeys((*frequent_modifiers, *COLORS)))[:_MAX_ATTRIBUTES]
        return GrounderMetadata(head, words, attributes, encoder, command)

    @cached_property
    def _labeled_names(self) -> set[str]:
        categories = {
            category for layout in self.corpus.layouts.values() for category in layout.categories
        }
        return {name for category in categories for name in get_category_names(category)}

    def select_grids(self, image: str) -> tuple[Grid, ...]:
        """Return both grids for validation images and robot requests, else only the coarse grid."""
        has_status = any(
            case.expected_status is not None for case in self.training_cases.get(image, ())
        )
        return (
            (COARSE_GRID, FINE_GRID)
            if has_status or image in self.validation_cases
            else (COARSE_GRID,)
        )

    def encode_image(self, image: str) -> list[EncodedImage]:
        """Return the frozen encoder's output for `image`, on each of its grids."""
        return [
            self._image_features.get_or_encode(self.corpus.image_paths[image], grid)
            for grid in self.select_grids(image)
        ]

    def build_scene(self, image: str, encoded_image: EncodedImage) -> AnnotatedScene:
        """Combine `encoded_image` with the layout of `image`, plus any unlabeled detections."""
        layout = self.corpus.layouts.get(image)
        empty_layout = Layout(encoded_image.size, (), np.zeros((0, 4), np.float32))
        scene = AnnotatedScene(
            encoded_image.decode_cells(self.cell_decoder), layout or empty_layout
        )
        return scene.with_detections(self.vocabulary, self._labeled_names if layout else set())

    def build_scenes(self, images: Iterable[str]) -> dict[str, list[AnnotatedScene]]:
        """Return the scenes of each of `images` from the frozen encoder, coarse grid first."""
        progress = track_progress(list(images), "Encoding images")
        return {
            image: [
                self.build_scene(image, encoded_image) for encoded_image in self.encode_image(image)
            ]
            for image in progress
        }

    def build_request(self, case: Case) -> LabeledRequest:
        """Convert `case` to a request, with same-category boxes if the layout has its category."""
        command, layout = self.commands[case.text], self.corpus.layouts.get(case.image)
        if layout is None or case.category not in layout.categories:
            return LabeledRequest(command, case.boxes, None if len(case.boxes) else case.boxes)
        same_category_boxes = layout.boxes[
            [category == case.category for category in layout.categories]
        ]
        return LabeledRequest(command, case.boxes, same_category_boxes)

    def get_outcome_weight(self, case: Case) -> float:
        """Return the outcome loss weight: the confidence that only `case.boxes` match.

        In RefCOCO, "man" may refer to the most salient of three men; a robot should ask which.
        """
        if case.expected_status is not None:
            return 1.0
        return 0.0 if set(self.commands[case.text].roles) <= {Role.NOUN} else 0.5


def simulate_described_scene(
    training_data: TrainingData, simulator: SceneSimulator, image: str, rng: np.random.Generator
) -> AnnotatedScene:
    """Simulate layout-only `image`, with exemplars that match its cases' descriptions."""
    layout = training_data.corpus.layouts[image]
    cases_by_object: dict[int, list[Case]] = {}
    for case in training_data.training_cases[image]:
        if len(case.boxes) == 1 and len(layout.boxes):
            cases_by_object.setdefault(
                int(compute_iou(case.boxes, layout.boxes).argmax()), []
            ).append(case)
    return simulator.simulate_scene(
        layout,
        rng,
        {
            index: _build_object_description(training_data, cases)
            for index, cases in cases_by_object.items()
        },
    )


def _build_object_description(training_data: TrainingData, cases: list[Case]) -> ObjectDescription:
    slot_phrases = [build_slot_phrases(training_data.commands[case.text]) for case in cases]
    phrases = sorted(
        {
            case_phrases[slot]
            for case_phrases in slot_phrases
            for slot in (Slot.SUBJECT, Slot.LANDMARK)
        }
        - {""}
    )
    colors = {COLOR_WORDS.get(word) for phrase in phrases for word in phrase.split()}
    embeddings = training_data.text_embeddings(["", *phrases])[1:]
    return ObjectDescription(
        embeddings, np.array([color in colors for color in COLORS], np.float32)
    )


def prepare_training_data(
    corpus: Corpus, options: Options, color_labels_path: Path | None = None
) -> TrainingData:
    """Preprocess `corpus` with the encoder, color classifier, tagger and vocabulary of `options`.

    With `color_labels_path`, refit the color classifier to the labels in that file.
    """
    parser = Parser(options.tagger)
    checkpoint_path = options.weights or checkpoint.DEFAULT_GROUNDER_PATH
    _, tensors = checkpoint.read_checkpoint(checkpoint_path, COLOR_CLASSIFIER_KEY, ENCODER_PREFIX)
    color_classifier = ColorClassifier(tensors.pop(COLOR_CLASSIFIER_KEY))
    tuned_encoder_path = checkpoint_path if tensors else None
    engines = EngineSet(
        tuned_encoder_path, options.encoder, options.cache, options.backend, options.threads
    )
    if options.facing:  # The models learn left and right in the camera frame.
        corpus = replace(
            corpus, cases=[replace(case, text=swap_left_right(case.text)) for case in corpus.cases]
        )
    cache_directory = options.cache or get_default_cache_directory()
    training_data = TrainingData(
        corpus, engines, cache_directory, color_classifier, parser, options.vocabulary
    )
    if color_labels_path:
        training_data.color_classifier = fit_color_classifier(
            color_labels_path,
            corpus,
            set(training_data.training_images),
            training_data.encode_image,
            training_data.text_embeddings,
        )
    return training_data
