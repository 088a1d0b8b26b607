"""Select labeled cases and run them through the pipeline."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, compute_iou
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer, Status
from ros_refexp.core.language.mirroring import swap_left_right
from ros_refexp.pipeline import Pipeline, read_image
from ros_refexp.training.datasets.corpus import DEV_SPLIT, TRAIN_SPLIT, Case, Corpus, group_by_image
from ros_refexp.training.progress import track_progress

logger = logging.getLogger("ros_refexp")


@dataclass(frozen=True)
class CaseResult:
    """A case and its answer."""

    case: Case
    answer: Answer
    is_mirror_consistent: bool | None = None
    """Whether the mirrored case's top candidate mirrors this one's. None if it was not run."""

    @property
    def expected_status(self) -> Status:
        """The labeled status, FOUND by default."""
        return Status.FOUND if self.case.expected_status is None else self.case.expected_status

    @property
    def is_top_candidate_correct(self) -> bool:
        """Whether the case has a single referent, and the top candidate matches it."""
        return self.expected_status is Status.FOUND and _has_matching_box(
            _get_top_box(self.answer), self.case.boxes
        )

    @property
    def is_correct(self) -> bool:
        """Whether the status is the expected one and, for FOUND, the target is correct."""
        is_status_correct = self.answer.status is self.expected_status
        return is_status_correct and (
            self.is_top_candidate_correct or self.expected_status is not Status.FOUND
        )


def _get_top_box(answer: Answer) -> Floats:
    """Return the top candidate's corners as `[1, 4]`, or `[0, 4]` if there is no candidate."""
    return np.array([candidate.box.corners for candidate in answer.candidates[:1]]).reshape(-1, 4)


def _has_matching_box(boxes: Floats, other_boxes: Floats) -> bool:
    return bool((compute_iou(boxes, other_boxes) >= SAME_OBJECT_IOU).any())


def select_cases(corpus: Corpus, splits: Sequence[str] | None) -> list[Case]:
    """Return the cases of `splits` that have an image file. `dev` is the validation split.

    By default, take each file's held-out splits, or the whole of a file that has none.
    """
    if splits:
        validation_images = corpus.select_validation_images() if DEV_SPLIT in splits else set()
        cases = [
            case for case in corpus.cases if case.split in splits or case.image in validation_images
        ]
    else:
        sources_with_splits = {case.source for case in corpus.cases if case.split != TRAIN_SPLIT}
        cases = [
            case
            for case in corpus.cases
            if case.split != TRAIN_SPLIT or case.source not in sources_with_splits
        ]
    missing_image_counts = Counter(
        case.source for case in cases if case.image not in corpus.image_paths
    )
    for source, count in missing_image_counts.items():
        logger.info("%s: skipping %d cases that have no image file", source, count)
    if len(cases) == missing_image_counts.total():
        raise InputError(
            "no case of the selected splits has an image file: check --split and --photos"
        )
    return [case for case in cases if case.image in corpus.image_paths]


def run_cases(
    pipeline: Pipeline, corpus: Corpus, cases: Sequence[Case], mirror: bool = False
) -> list[CaseResult]:
    """Ground each case, encoding each image once. With `mirror`, also run its mirror image."""
    results = []
    for image_key, image_cases in track_progress(
        group_by_image(cases).items(), "Evaluating photos"
    ):
        image = read_image(corpus.image_paths[image_key])
        scene = pipeline.see(image)
        mirrored_scene = pipeline.see(np.ascontiguousarray(image[:, ::-1])) if mirror else None
        for case in image_cases:
            answer, is_mirror_consistent = pipeline.ground(scene, case.text), None
            if mirrored_scene and case.expected_status in (None, Status.FOUND):
                mirrored_box = _get_top_box(
                    pipeline.ground(mirrored_scene, swap_left_right(case.text))
                )
                mirrored_box[:, ::2] = image.shape[1] - mirrored_box[:, 2::-2]
                is_mirror_consistent = _has_matching_box(_get_top_box(answer), mirrored_box)
            results.append(CaseResult(case, answer, is_mirror_consistent))
    return results
