"""Derive the object classifier's training labels from annotated images.

Annotations are coarser than the vocabulary. COCO's "cup" may be a mug or a glass, and an object
without a box may be anything outside its 80 categories. Each label is therefore a set of allowed
names, with a log prior for each.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats
from ros_refexp.core.common.boxes import apply_nms, compute_containment, compute_iou
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary
from ros_refexp.core.perception.scene import Cells
from ros_refexp.core.perception.taxonomy import build_hypernym_matrix
from ros_refexp.training.datasets.categories import get_category_names
from ros_refexp.training.datasets.corpus import Case, Layout

_MAX_UNANNOTATED_CELLS = 14
"""Maximum number of cells per image that are labeled as unannotated objects."""
_MIN_OBJECTNESS_LOGIT = -3.0
"""Objectness above which a cell that matches no box counts as an unannotated object."""
_REQUEST_WEIGHT = 4.0
"""Sample weight of a cell that a robot request names."""
_ANNOTATED_WEIGHT = 1.0
"""Sample weight of a cell that matches an annotated box."""
_UNANNOTATED_WEIGHT = 0.5
"""Sample weight of a cell that matches no annotated box."""
_PRIMARY_NAME_LOGIT = 1.5
"""Log prior added to a category's primary name."""
_NAME_FREQUENCY_SCALE = 0.6
"""Log prior per unit of log(1 + number of images whose cases use a name)."""


class LabeledImage(NamedTuple):
    """An image's decoded cells and its annotations."""

    cells: Cells
    layout: Layout | None
    case_nouns: list[tuple[Case, str]]
    """The cases that have a referent, each with its target noun."""


class LabeledCells(NamedTuple):
    """Cells with their `[cells, names]` log priors and `[cells]` sample weights."""

    cells: Cells
    name_log_priors: Floats
    weights: Floats


class CellLabeler:
    """Computes the names that an image's annotations allow for each of its cells."""

    def __init__(self, vocabulary: Vocabulary, images: Sequence[LabeledImage]) -> None:
        self._hypernym_matrix, self._names = (
            build_hypernym_matrix(vocabulary),
            np.array(vocabulary.names),
        )
        name_counts = Counter(
            name
            for image in images
            for name in {self._find_vocabulary_name(noun) for _, noun in image.case_nouns}
        )
        frequency_logits = _NAME_FREQUENCY_SCALE * np.log1p(
            [name_counts[name] for name in vocabulary.names]
        )
        self._base_log_priors = np.where(
            vocabulary.kinds == NameKind.THING, frequency_logits, 2 * _NAME_FREQUENCY_SCALE
        )
        categories = {
            category for image in images if image.layout for category in image.layout.categories
        }
        self._category_log_priors = {
            category: self._compute_log_priors(get_category_names(category))
            for category in categories
        }
        # Books and chairs are often unannotated, so a missing box is no evidence for them.
        is_exhaustive_category = np.isin(self._names, sorted(categories - {"book", "chair"}))
        self.is_always_annotated: Bools = (
            self._hypernym_matrix[is_exhaustive_category].sum(axis=0) > 0
        )
        """`[names]` mask of the names whose instances all have a box."""
        self._unannotated_log_priors = np.where(
            self.is_always_annotated, -np.inf, self._base_log_priors
        )

    def __call__(self, image: LabeledImage) -> Iterator[LabeledCells]:
        """Yield the cells with a high IoU with one annotated box, or a low IoU with all."""
        cells = image.cells[apply_nms(image.cells.boxes, image.cells.objectness, 0.7)]
        for case, noun in image.case_nouns:
            name = self._find_vocabulary_name(noun)
            # RefCOCO's "blue shirt" refers to a person.
            if name and (
                case.expected_status is not None or name in get_category_names(case.category)
            ):
                referent_cells = cells[compute_iou(cells.boxes, case.boxes).max(axis=1) > 0.55]
                weight = _ANNOTATED_WEIGHT / 2 if case.expected_status is None else _REQUEST_WEIGHT
                yield _label_cells(referent_cells, self._compute_log_priors([name]), weight)
        if (layout := image.layout) is None:
            return
        ious = compute_iou(cells.boxes, layout.boxes)
        for index, category in enumerate(layout.categories):
            yield _label_cells(
                cells[ious[:, index] > 0.65], self._category_log_priors[category], _ANNOTATED_WEIGHT
            )
        crowd_boxes = layout.boxes[[category == "crowd" for category in layout.categories]]
        is_unannotated = (ious.max(axis=1, initial=0) < 0.25) & (
            cells.objectness > _MIN_OBJECTNESS_LOGIT
        )
        is_unannotated &= compute_containment(cells.boxes, crowd_boxes).max(axis=1, initial=0) < 0.5
        yield _label_cells(
            cells[np.flatnonzero(is_unannotated)[:_MAX_UNANNOTATED_CELLS]],
            self._unannotated_log_priors,
            _UNANNOTATED_WEIGHT,
        )

    def _find_vocabulary_name(self, noun: str) -> str:
        """Return the longest vocabulary name that ends `noun`, or "": "coffee cup" gives "cup"."""
        words = noun.partition(" of ")[0].split()
        suffixes = (" ".join(words[start:]) for start in range(len(words)))
        return next((suffix for suffix in suffixes if suffix in self._names), "")

    def _compute_log_priors(self, names: Sequence[str]) -> Floats:
        """Return log priors that allow only `names` and their hyponyms, and favor `names[0]`."""
        is_allowed = self._hypernym_matrix[np.isin(self._names, names)].any(axis=0)
        return np.where(
            is_allowed,
            self._base_log_priors + _PRIMARY_NAME_LOGIT * (self._names == names[0]),
            -np.inf,
        )


def _label_cells(cells: Cells, name_log_priors: Floats, weight: float) -> LabeledCells:
    """Assign one label to all `cells`. A label that allows no vocabulary name gets weight 0."""
    weights = np.full(len(cells), weight * np.isfinite(name_log_priors).any(), np.float32)
    return LabeledCells(
        cells, np.tile(name_log_priors.clip(min=-50).astype(np.float32), (len(cells), 1)), weights
    )
