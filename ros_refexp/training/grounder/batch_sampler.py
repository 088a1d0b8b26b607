"""Sample the head's training batches from a mixture of real, simulated and generated data."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.corpus import Case
from ros_refexp.training.grounder.samples import Sample, SampleBuilder, count_words
from ros_refexp.training.synthesis.request_generator import LabeledRequest, RequestGenerator
from ros_refexp.training.synthesis.scene_simulator import SceneSimulator
from ros_refexp.training.training_data import TrainingData, simulate_described_scene

SampleSource = Callable[[np.random.Generator], Iterator[Sample]]
"""Yields the samples of one randomly selected scene."""
_MAX_CASES_PER_SCENE = 8
"""Cases sampled from a real scene. A simulated scene gives twice as many."""
_REQUEST_ATTEMPTS = 14
"""Calls of the request generator for each scene. Some produce no request."""
BATCHES_PER_POOL = 32
"""Batches sampled together, so that each mixes many scenes but has similar word counts."""


def generate_requests(
    training_data: TrainingData, scene: AnnotatedScene, rng: np.random.Generator
) -> Iterator[tuple[AnnotatedScene, LabeledRequest]]:
    """Yield generated requests for `scene`, which gets random distances with probability 0.25."""
    if not len(scene.layout.boxes):
        return
    if rng.random() < 0.25:
        scene = scene.with_random_distances(rng, log_distance_std=rng.uniform(0.1, 0.5))
    generate_request = RequestGenerator(
        scene, training_data.nouns, training_data.text_embeddings, rng
    )
    for request in filter(None, (generate_request() for _ in range(_REQUEST_ATTEMPTS))):
        yield scene, request


class MixtureBatchSampler:
    """Samples batches of the frozen encoder's cells from weighted sources."""

    def __init__(self, training_data: TrainingData, sample_builder: SampleBuilder) -> None:
        self._training_data, self._sample_builder = training_data, sample_builder
        self._scenes = training_data.build_scenes(training_data.training_images)
        images_with_cases = [
            image
            for image in training_data.training_images
            if image in training_data.training_cases
        ]
        images_with_status, images_without_status = (
            [
                image
                for image in images_with_cases
                if any(
                    (case.expected_status is not None) == has_status
                    for case in training_data.training_cases[image]
                )
            ]
            for has_status in (True, False)
        )
        self._sources: list[tuple[float, SampleSource]] = [
            (
                0.07 * bool(images_with_status),
                partial(self._sample_real_cases, images_with_status, True),
            ),
            (
                0.12 * bool(images_without_status),
                partial(self._sample_real_cases, images_without_status, False),
            ),
            (0.11, partial(self._generate_from_real_scene, False)),
            (0.06, partial(self._generate_from_real_scene, True)),
        ]
        if training_data.layout_only_images:
            self._simulator = SceneSimulator(
                [scene for scenes in self._scenes.values() for scene in scenes]
            )
            layouts = training_data.corpus.layouts
            self._described_images = [
                image
                for image in training_data.layout_only_images
                if image in training_data.training_cases
            ]
            self._images_by_clutter = sorted(
                training_data.layout_only_images,
                key=lambda image: -_compute_clutter_score(layouts[image].categories),
            )
            self._sources += [
                (0.41 * bool(self._described_images), self._sample_simulated_cases),
                (0.23, self._generate_from_simulated_scene),
            ]

    def sample_batches(self, batch_size: int, rng: np.random.Generator) -> list[list[Sample]]:
        """Return `BATCHES_PER_POOL` batches of `batch_size` samples."""
        sample_count = BATCHES_PER_POOL * batch_size
        total_weight = sum(weight for weight, _ in self._sources)
        samples: list[Sample] = []
        while len(samples) < sample_count:
            for weight, source in self._sources:
                quota = int(np.ceil(sample_count * weight / total_weight))
                target_count = len(samples) + quota
                for _ in range(quota):
                    samples += source(rng)
                    if len(samples) >= target_count:
                        break
        samples = [samples[index] for index in rng.permutation(len(samples))[:sample_count]]
        # A noisy sort by word count removes most padding, and still mixes sources in each batch.
        order = np.argsort(
            [count_words(sample) for sample in samples] + rng.normal(0, 2.5, sample_count)
        )
        batches = rng.permutation(order.reshape(BATCHES_PER_POOL, batch_size))
        return [[samples[index] for index in batch] for batch in batches]

    def _sample_scene(self, image: str, rng: np.random.Generator) -> AnnotatedScene:
        return self._scenes[image][rng.integers(len(self._scenes[image]))]

    def _build_case_samples(
        self,
        scene: AnnotatedScene,
        cases: list[Case],
        outcome_weight: float,
        rng: np.random.Generator,
    ) -> Iterator[Sample]:
        if rng.random() < 0.1:
            scene = scene.with_random_distances(rng, log_distance_std=0.02)
        for case in cases:
            request = self._training_data.build_request(case)
            yield self._sample_builder(
                scene, request, outcome_weight * self._training_data.get_outcome_weight(case), rng
            )

    def _sample_real_cases(
        self, images: list[str], has_status: bool, rng: np.random.Generator
    ) -> Iterator[Sample]:
        image = images[rng.integers(len(images))]
        cases = [
            case
            for case in self._training_data.training_cases[image]
            if (case.expected_status is not None) == has_status
        ]
        sampled_cases = [
            cases[index] for index in rng.permutation(len(cases))[:_MAX_CASES_PER_SCENE]
        ]
        return self._build_case_samples(self._sample_scene(image, rng), sampled_cases, 1.0, rng)

    def _sample_simulated_cases(self, rng: np.random.Generator) -> Iterator[Sample]:
        image = self._described_images[rng.integers(len(self._described_images))]
        scene = simulate_described_scene(self._training_data, self._simulator, image, rng)
        cases = self._training_data.training_cases[image]
        sampled_cases = [
            cases[index] for index in rng.permutation(len(cases))[: 2 * _MAX_CASES_PER_SCENE]
        ]
        # An exemplar may not match its description. A nonzero outcome weight would teach the head
        # that "the X on the left" is present even if no cell resembles an X.
        return self._build_case_samples(scene, sampled_cases, 0.0, rng)

    def _build_generated_samples(
        self, scene: AnnotatedScene, rng: np.random.Generator
    ) -> Iterator[Sample]:
        return (
            self._sample_builder(*scene_and_request, 1.0, rng)
            for scene_and_request in generate_requests(self._training_data, scene, rng)
        )

    def _generate_from_real_scene(
        self, use_parts: bool, rng: np.random.Generator
    ) -> Iterator[Sample]:
        training_data = self._training_data
        scene = self._sample_scene(
            training_data.training_images[rng.integers(len(training_data.training_images))], rng
        )
        return self._build_generated_samples(
            scene.with_part_layout(training_data.vocabulary) if use_parts else scene, rng
        )

    def _generate_from_simulated_scene(self, rng: np.random.Generator) -> Iterator[Sample]:
        if rng.random() < 0.5:
            layout = self._simulator.generate_tabletop_layout(rng)
        else:
            image = self._images_by_clutter[int(len(self._images_by_clutter) * rng.random() ** 4)]
            layout = self._training_data.corpus.layouts[image]
        return self._build_generated_samples(self._simulator.simulate_scene(layout, rng), rng)


def _compute_clutter_score(categories: tuple[str, ...]) -> int:
    """Score a layout's similarity to a tabletop: many distinct categories, and few people."""
    return len(set(categories)) - min(categories.count("person"), 3)
