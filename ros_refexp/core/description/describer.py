"""Describe objects: compose true phrases, rank them, and verify the best with the grounder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import SAME_OBJECT_IOU, Box, compute_iou
from ros_refexp.core.common.errors import InputError
from ros_refexp.core.common.results import Answer, Description
from ros_refexp.core.description.generation import Phrase, compose_phrases
from ros_refexp.core.description.ranking import rank_phrases
from ros_refexp.core.description.scene_context import DistanceCallback, SceneContext
from ros_refexp.core.description.speaker.inference import Speaker
from ros_refexp.core.grounding.decision import MIN_FOUND_CONFIDENCE, SKIP_FINE_GRID_CONFIDENCE
from ros_refexp.core.language.mirroring import swap_left_right
from ros_refexp.core.perception.detection import detect_objects
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells, Scene

_MIN_SUCCESS_PROBABILITY = 0.15
"""A phrase with a lower `success_probability` is never verified, and so never unambiguous."""
_MAX_COARSE_ATTEMPTS = 3
"""The number of top phrases to verify on the coarse grid, before the slower fine-grid pass."""
_MIN_COARSE_SUCCESS_PROBABILITY = 0.4
"""The minimum `success_probability` of a phrase that is verified on the coarse grid."""
_MAX_FINE_ATTEMPTS = 10
"""The number of phrases to verify on the fine grid when describing one box."""
_MAX_FINE_ATTEMPTS_PER_OBJECT = 3
"""The number of phrases to verify for each object when describing all objects."""
_IOU_MARGIN = 0.02
"""Added to `SAME_OBJECT_IOU` in verification, because the caller's box is rounded to pixels."""
_MIN_OWNER_IOU = 0.9
"""A verified phrase is reused only for a box with this IoU to the box that first received it."""


class DescriberCallbacks(NamedTuple):
    """The pipeline's operations, bound to one frame."""

    ground: Callable[[str, bool], Answer]
    """Grounds a phrase. The second argument allows a fine-grid pass.

    It takes text and not a `Command`, because a listener parses the phrase, and may misread it.
    """
    encode_fine_grid: Callable[[], Cells] | None = None
    get_distances: DistanceCallback | None = None


@dataclass
class _SceneCache:
    """The results that are reused between calls for one scene."""

    contexts: dict[tuple[bool, bool], SceneContext] = field(default_factory=dict)
    """Keyed by whether the context has fine-grid cells, and whether it has distances."""
    phrase_owners: dict[str, Box] = field(default_factory=dict)
    """The box that each verified phrase was first returned for."""


class Describer:
    """Finds the shortest true phrase that the grounder resolves to a given object."""

    def __init__(
        self,
        classifier: ObjectClassifier,
        embed_phrases: Callable[[Sequence[str]], Floats],
        facing: bool = False,
        speaker_path: Path | None = None,
    ) -> None:
        self._classifier, self._embed_phrases, self._facing = classifier, embed_phrases, facing
        self._speaker = Speaker.load(speaker_path)
        self._scene_caches: WeakKeyDictionary[Scene, _SceneCache] = WeakKeyDictionary()

    def describe(
        self, scene: Scene, callbacks: DescriberCallbacks, box: Box | None = None
    ) -> list[Description]:
        """Describe `box`, or every object if it is None. Raises `InputError` for an invalid box."""
        if box is None:
            corners = detect_objects(scene.cells, scene.size, self._classifier).cells.boxes
            boxes = [Box.from_corners(row) for row in corners]
            return self._describe_on_fine_grid(
                boxes, scene, callbacks, _MAX_FINE_ATTEMPTS_PER_OBJECT
            )
        box = clip_box(box, scene.size)
        phrases = self._generate_ranked_phrases(
            box, self._get_context(scene, callbacks, use_fine_grid=False)
        )
        min_probability = max(
            _MIN_COARSE_SUCCESS_PROBABILITY, 0.75 * phrases[0].success_probability
        )
        coarse_phrases = [
            phrase
            for phrase in phrases[:_MAX_COARSE_ATTEMPTS]
            if phrase.success_probability >= min_probability
        ]
        self._prefetch_embeddings(coarse_phrases)
        if description := self._verify_phrases(
            box, coarse_phrases, scene, callbacks, use_fine_grid=False
        ):
            return [description]
        return self._describe_on_fine_grid([box], scene, callbacks, _MAX_FINE_ATTEMPTS)

    def _describe_on_fine_grid(
        self, boxes: list[Box], scene: Scene, callbacks: DescriberCallbacks, max_attempts: int
    ) -> list[Description]:
        """Describe each box with both grids' cells. An unverified phrase is marked ambiguous."""
        rankings = [
            self._generate_ranked_phrases(
                box, self._get_context(scene, callbacks, use_fine_grid=True)
            )
            for box in boxes
        ]
        plausible_phrases = [
            [
                phrase
                for phrase in ranking
                if phrase.success_probability >= _MIN_SUCCESS_PROBABILITY
            ][:max_attempts]
            for ranking in rankings
        ]
        self._prefetch_embeddings([phrase for phrases in plausible_phrases for phrase in phrases])
        descriptions = []
        for box, (best, *_), phrases in zip(boxes, rankings, plausible_phrases, strict=True):
            fallback = Description(
                box, best.noun, best.text, False, min(best.success_probability, 0.5)
            )
            descriptions.append(
                self._verify_phrases(box, phrases, scene, callbacks, use_fine_grid=True) or fallback
            )
        return descriptions

    def _prefetch_embeddings(self, phrases: list[Phrase]) -> None:
        """Fill the embedding cache in one batch, which takes little longer than one text."""
        self._embed_phrases([text for phrase in phrases for text in phrase.embedding_texts])

    def _get_context(
        self, scene: Scene, callbacks: DescriberCallbacks, use_fine_grid: bool
    ) -> SceneContext:
        contexts = self._scene_caches.setdefault(scene, _SceneCache()).contexts
        encode_fine_grid = callbacks.encode_fine_grid if use_fine_grid else None
        key = encode_fine_grid is not None, callbacks.get_distances is not None
        if key not in contexts:
            cells = (
                Cells.concatenate([scene.cells, encode_fine_grid()])
                if encode_fine_grid
                else scene.cells
            )
            contexts[key] = SceneContext(
                cells, scene.size, self._classifier, callbacks.get_distances
            )
        return contexts[key]

    def _generate_ranked_phrases(self, box: Box, context: SceneContext) -> list[Phrase]:
        """Return the distinct phrases for a box, best first."""
        beliefs = context.get_beliefs_for_target(box.corners)
        best = rank_phrases(compose_phrases(beliefs, context), beliefs, context, self._speaker)
        if self._facing:
            return [phrase._replace(text=swap_left_right(phrase.text)) for phrase in best]
        return best

    def _verify_phrases(
        self,
        box: Box,
        phrases: list[Phrase],
        scene: Scene,
        callbacks: DescriberCallbacks,
        use_fine_grid: bool,
    ) -> Description | None:
        """Return the first phrase that grounds to `box` and is not assigned to another object."""
        phrase_owners = self._scene_caches[scene].phrase_owners
        for phrase in phrases:
            owner = phrase_owners.get(phrase.text, box)
            if _compute_box_iou(owner, box) < _MIN_OWNER_IOU:
                continue
            # A fine-grid pass can change any answer below `SKIP_FINE_GRID_CONFIDENCE`.
            confidence = _get_confidence_for_box(callbacks.ground(phrase.text, use_fine_grid), box)
            if confidence >= (MIN_FOUND_CONFIDENCE if use_fine_grid else SKIP_FINE_GRID_CONFIDENCE):
                phrase_owners[phrase.text] = owner
                return Description(box, phrase.noun, phrase.text, True, confidence)
        return None


def _compute_box_iou(first: Box, second: Box) -> float:
    return float(compute_iou(first.corners[None], second.corners[None])[0, 0])


def _get_confidence_for_box(answer: Answer, box: Box) -> float:
    """Return `answer.confidence` if the answer is FOUND at `box`, else 0."""
    is_match = (
        answer.box is not None
        and _compute_box_iou(answer.box, box) >= SAME_OBJECT_IOU + _IOU_MARGIN
    )
    return answer.confidence if is_match else 0.0


def clip_box(box: Box, image_size: tuple[int, int]) -> Box:
    """Clip `box` to the image. A detector's boxes often extend slightly past the edge."""
    x, y, width, height = box
    if not (width > 0 and height > 0):
        raise InputError(f"the box {list(box)} has no size: give x, y, width and height in pixels")
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + width, image_size[0]), min(y + height, image_size[1])
    if not (left < right and top < bottom):
        raise InputError(
            f"the box {list(box)} lies outside the {image_size[0]}x{image_size[1]} image: "
            "give x, y, width and height in its pixels"
        )
    return Box.from_corners(np.array([left, top, right, bottom], np.float32))
