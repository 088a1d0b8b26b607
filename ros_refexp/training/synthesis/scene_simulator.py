"""Simulate the encoder's cells for a layout that has no image file.

An exemplar is the set of cells that one object produced in a real image, including duplicates,
parts and misses. Each object of the layout is given an exemplar of its category and similar size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import (
    apply_nms,
    compute_areas,
    compute_containment,
    compute_intersections,
    compute_iou,
    compute_sizes,
    normalize_boxes,
    scale_boxes,
)
from ros_refexp.core.perception.scene import Cells
from ros_refexp.training.datasets.annotated_scene import AnnotatedScene
from ros_refexp.training.datasets.categories import SUPPORT_CATEGORIES
from ros_refexp.training.datasets.corpus import Layout

_MAX_CELLS_PER_EXEMPLAR = 12
"""Cells stored for each object of a real scene."""
_MAX_BACKGROUND_CELLS = 24
"""Cells stored for each real scene that belong to no object."""
_MAX_OBJECTS = 24
"""Only this many of a layout's largest objects, and the described ones, are simulated."""


class ObjectDescription(NamedTuple):
    """The attributes of an object, taken from its referring expressions."""

    phrase_embeddings: Floats
    """`[P, 512]` text embeddings of its names, appearance, garments and parts."""
    color_mask: Floats
    """`[len(COLORS)]` 1 for each color that the expressions mention."""


class SceneSimulator:
    """Composes scenes from the exemplars and background cells of real scenes."""

    def __init__(self, scenes: Sequence[AnnotatedScene]) -> None:
        exemplar_cells, shapes, self._backgrounds = [], [], []
        categories: list[str] = []
        self._scene_indices: list[int] = []
        for scene_index, scene in enumerate(scenes):
            cells = scene.cells[apply_nms(scene.cells.boxes, scene.cells.objectness, 0.75)]
            layout = scene.layout
            object_indices = _assign_cells_to_objects(cells.boxes, layout)
            image_box = np.array([0, 0, *layout.size], np.float32)
            background = cells[np.flatnonzero(object_indices < 0)[:_MAX_BACKGROUND_CELLS]]
            self._backgrounds.append(
                replace(background, boxes=_convert_to_relative(background.boxes, image_box))
            )
            for index, box in enumerate(layout.boxes):
                object_cells = cells[
                    np.flatnonzero(object_indices == index)[:_MAX_CELLS_PER_EXEMPLAR]
                ]
                exemplar_cells.append(
                    replace(object_cells, boxes=_convert_to_relative(object_cells.boxes, box))
                )
            shapes.append(_compute_shape_features(layout))
            categories += layout.categories
            self._scene_indices += [scene_index] * len(layout.boxes)
        self._cells = Cells.concatenate(exemplar_cells)
        self._cell_offsets = np.cumsum([0, *map(len, exemplar_cells)])
        self._is_whole_object = (
            compute_iou(self._cells.boxes, np.array([[0, 0, 1, 1]], np.float32))[:, 0] > 0.5
        )
        all_categories, all_shapes = np.array(categories), np.concatenate(shapes)
        self._exemplars_by_category = {
            category: np.flatnonzero(all_categories == category)
            for category in sorted(set(categories))
        }
        self._shapes_by_category = {
            category: all_shapes[exemplars]
            for category, exemplars in self._exemplars_by_category.items()
        }
        log_areas = all_shapes[:, :2].sum(axis=1)
        is_tabletop_object = (log_areas > -5.5) & (log_areas < -2.5) & (all_categories != "person")
        self._tabletop_categories = all_categories[is_tabletop_object]
        self._tabletop_shapes = all_shapes[is_tabletop_object]

    def simulate_scene(
        self,
        layout: Layout,
        rng: np.random.Generator,
        descriptions: Mapping[int, ObjectDescription] | None = None,
    ) -> AnnotatedScene:
        """Simulate `layout`. Objects indexed in `descriptions` get the best-matching exemplar."""
        descriptions = descriptions or {}
        largest_indices = np.argsort(-compute_areas(layout.boxes))[:_MAX_OBJECTS]
        shapes, exemplar_by_object = _compute_shape_features(layout), {}
        for index in sorted({*largest_indices.tolist(), *descriptions}):
            if layout.categories[index] in self._exemplars_by_category:
                candidate_count = int(rng.choice([8, 24, 48])) if index in descriptions else 1
                candidates = self._sample_similar_exemplars(
                    layout.categories[index], shapes[index], candidate_count, rng
                )
                exemplar_by_object[index] = self._select_exemplar(
                    candidates, descriptions.get(index), rng
                )

        exemplars = np.array(list(exemplar_by_object.values()), int)
        cell_indices, owner_indices = self._gather_cell_indices(exemplars)
        cells = self._cells[cell_indices]
        cells = replace(
            cells,
            boxes=_convert_to_absolute(
                cells.boxes, layout.boxes[list(exemplar_by_object)][owner_indices]
            ),
        )
        background_index = self._scene_indices[rng.choice(exemplars)] if exemplar_by_object else 0
        image_box = np.array([[0, 0, *layout.size]], np.float32)
        background = self._backgrounds[background_index]
        background = replace(background, boxes=_convert_to_absolute(background.boxes, image_box))
        whole_object_cells = cells[self._is_whole_object[cell_indices]]
        merged_cells = _sample_merged_detection(whole_object_cells, rng)
        merged_cells += _sample_merged_detection(whole_object_cells, rng)
        cells = Cells.concatenate([cells, background, *merged_cells])
        return AnnotatedScene(
            replace(cells, boxes=cells.boxes.clip(0, np.tile(image_box[0, 2:], 2))), layout
        )

    def generate_tabletop_layout(self, rng: np.random.Generator) -> Layout:
        """Return a random tabletop layout: 2 to 6 small objects, each repeated 1 to 5 times."""
        size = np.array([640, 480], np.float32)
        exemplar_count = len(self._tabletop_categories)
        indices = rng.integers(exemplar_count, size=rng.integers(2, 7) * bool(exemplar_count))
        indices = np.repeat(indices, rng.choice([1, 1, 1, 2, 2, 3, 4, 5], len(indices)))
        log_scales = rng.uniform(-0.1, 0.6) + rng.normal(0, 0.15, (len(indices), 1))
        box_sizes = np.exp(self._tabletop_shapes[indices, :2] + log_scales).clip(max=0.6) * size
        spread = rng.uniform([0.2, 0.1], 1)
        positions = (1 - spread) * rng.random(2) + spread * rng.random((len(indices), 2))
        top_left = positions * (size - box_sizes)
        boxes = np.concatenate([top_left, top_left + box_sizes], axis=1).astype(np.float32)
        kept_indices = apply_nms(boxes, rng.random(len(boxes)), rng.uniform(0.1, 0.35))
        return Layout(
            (640, 480),
            tuple(self._tabletop_categories[indices[kept_indices]].tolist()),
            boxes[kept_indices],
        )

    def _sample_similar_exemplars(
        self, category: str, shape: Floats, count: int, rng: np.random.Generator
    ) -> Ints:
        """Sample `count` exemplars of `category` whose shape features are close to `shape`."""
        exemplars = self._exemplars_by_category[category]
        shapes = self._shapes_by_category[category]
        sampled_indices = rng.integers(len(exemplars), size=24 + 8 * count)
        shape_distances = np.abs(shapes[sampled_indices] - shape).sum(axis=1) + 0.4 * rng.random(
            len(sampled_indices)
        )
        return exemplars[sampled_indices[np.argsort(shape_distances)[:count]]]

    def _gather_cell_indices(self, exemplars: Ints) -> tuple[Ints, Ints]:
        """Return the indices of the cells of `exemplars`, and each one's index into `exemplars`."""
        counts = self._cell_offsets[exemplars + 1] - self._cell_offsets[exemplars]
        owner_indices = np.repeat(np.arange(len(exemplars)), counts)
        local_indices = np.arange(len(owner_indices)) - (np.cumsum(counts) - counts)[owner_indices]
        return self._cell_offsets[exemplars][owner_indices] + local_indices, owner_indices

    def _select_exemplar(
        self, candidates: Ints, description: ObjectDescription | None, rng: np.random.Generator
    ) -> int:
        """Sample the candidate that best matches `description`, or take the first without one."""
        if description is None:
            return int(candidates[0])
        cell_indices, owner_indices = self._gather_cell_indices(candidates)
        cells = self._cells[cell_indices]
        logits = cells.match_phrases(description.phrase_embeddings).clip(max=-1)
        color_scores = np.log(cells.colors + 0.03)[:, description.color_mask > 0] + np.minimum(
            cells.objectness[:, None] + 3, 0
        )
        max_scores = np.full(
            (len(candidates), logits.shape[1] + color_scores.shape[1]), -9, np.float32
        )
        np.maximum.at(
            max_scores, owner_indices, np.concatenate([logits, 1.5 * color_scores], axis=1)
        )
        scores = max_scores.sum(axis=1) / np.sqrt(max(max_scores.shape[1], 1))
        return int(candidates[np.argmax(scores + 0.5 * rng.gumbel(size=len(candidates)))])


def _assign_cells_to_objects(boxes: Floats, layout: Layout) -> Ints:
    """Return each cell's object index: by highest IoU, else the smallest container, else -1."""
    if not len(layout.boxes):
        return np.full(len(boxes), -1)
    ious = compute_iou(boxes, layout.boxes)
    is_contained = (compute_containment(boxes, layout.boxes) > 0.85) & ~np.isin(
        layout.categories, list(SUPPORT_CATEGORIES)
    )
    container_indices = np.where(
        is_contained.any(axis=1),
        (is_contained / (compute_areas(layout.boxes) + 1)).argmax(axis=1),
        -1,
    )
    return np.where(ious.max(axis=1) > 0.35, ious.argmax(axis=1), container_indices)


def _compute_shape_features(layout: Layout) -> Floats:
    """Return `[objects, 4]`: log width, log height, and truncation at a side and at the top."""
    normalized_boxes = normalize_boxes(layout.boxes, layout.size)
    is_truncated = np.stack(
        [
            (normalized_boxes[:, 0] < 0.01) | (normalized_boxes[:, 2] > 0.99),
            normalized_boxes[:, 1] < 0.01,
        ],
        axis=1,
    )
    return np.concatenate(
        [np.log(compute_sizes(normalized_boxes) + 1e-3), 0.3 * is_truncated], axis=1
    )


def _convert_to_relative(boxes: Floats, reference_box: Floats) -> Floats:
    """Express `boxes` as fractions of `reference_box`."""
    origin, size = reference_box[:2], compute_sizes(reference_box) + 1e-3
    relative_boxes: Floats = (boxes - np.tile(origin, 2)) / np.tile(size, 2)
    return relative_boxes


def _convert_to_absolute(boxes: Floats, reference_boxes: Floats) -> Floats:
    """Convert `boxes` from fractions of `reference_boxes` to pixels."""
    return boxes * np.tile(compute_sizes(reference_boxes), 2) + np.tile(reference_boxes[:, :2], 2)


def _sample_merged_detection(whole_object_cells: Cells, rng: np.random.Generator) -> list[Cells]:
    """Randomly return a cell whose box spans two neighbors, a common encoder error in clutter."""
    if len(whole_object_cells) < 2 or rng.random() < 0.4:
        return []
    cell = whole_object_cells[rng.integers(len(whole_object_cells), size=1)]
    boxes, is_similar = whole_object_cells.boxes, whole_object_cells.labels == cell.labels
    is_similar |= whole_object_cells.embeddings @ cell.embeddings[0] > 0.7
    is_adjacent = compute_intersections(scale_boxes(cell.boxes, 1.2), boxes)[0] > 0
    is_nested = (
        np.maximum(
            compute_containment(cell.boxes, boxes)[0], compute_containment(boxes, cell.boxes)[:, 0]
        )
        > 0.7
    )
    if not len(neighbors := np.flatnonzero(is_similar & is_adjacent & ~is_nested)):
        return []
    box_pair = np.stack([cell.boxes[0], boxes[rng.choice(neighbors)]])
    union_box = np.concatenate([box_pair[:, :2].min(axis=0), box_pair[:, 2:].max(axis=0)])[None]
    logit_penalty = np.float32(rng.uniform(-1.2, 1.2))
    shift, objectness = cell.shift - logit_penalty / cell.scale, cell.objectness - logit_penalty
    return [replace(cell, boxes=union_box, shift=shift, objectness=objectness)]
