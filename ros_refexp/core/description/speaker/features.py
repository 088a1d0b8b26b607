"""The speaker's object representation from Yu et al. (2016): `[o, l, g, dv, dl]`."""

from dataclasses import dataclass

import numpy as np

from ros_refexp.core.common.arrays import Floats, Ints
from ros_refexp.core.common.boxes import (
    compute_areas,
    compute_centers,
    compute_intersections,
    normalize_boxes,
    scale_boxes,
)
from ros_refexp.core.description.speaker.config import Comparison, Context, SpeakerConfig
from ros_refexp.core.perception.scene import Cells, compute_pooling_weights
from ros_refexp.core.spatial.differences import (
    LOCATION_DIFFERENCE_DIM,
    compute_location_difference,
    compute_visual_difference,
)

_NEIGHBOR_COUNT = 5
"""The number of nearest comparison objects in the location difference `dl`."""


@dataclass(frozen=True, eq=False)
class ObjectFeatures:
    """The objects of one image as parallel arrays, one row for each object."""

    appearance: Floats
    """Pooled cell embeddings and color probabilities, instead of the paper's VGG features."""
    boxes: Floats
    """Corners in normalized coordinates."""
    categories: Ints

    @classmethod
    def from_cells(
        cls, boxes: Floats, categories: Ints, cells: Cells, image_size: tuple[int, int]
    ) -> "ObjectFeatures":
        """Pool the features of each of `boxes`, which are in pixels, from `cells`."""
        cell_indices, weights = compute_pooling_weights(boxes, cells)
        appearance = np.concatenate(
            [6 * cells.embeddings[cell_indices], 2 * cells.colors[cell_indices]], axis=-1
        )
        return cls(
            (weights * appearance).sum(axis=1), normalize_boxes(boxes, image_size), categories
        )

    def compute_comparison_mask(self, comparison: Comparison) -> Floats:
        """Return each object's comparison set, as `[N, N]` zeros and ones."""
        is_same_category = self.categories[:, None] == self.categories
        masks = {
            "none": is_same_category & ~is_same_category,
            "same": is_same_category,
            "different": ~is_same_category,
            "all": is_same_category | ~is_same_category,
        }
        return np.asarray(
            masks[comparison] & ~np.eye(len(is_same_category), dtype=bool), np.float32
        )

    def build_representation(self, config: SpeakerConfig) -> Floats:
        """Return the `[N, features]` input of the paper's equation 1."""
        appearance, boxes = self.appearance.astype(np.float32), self.boxes
        parts = [appearance, 6 * boxes - 3, 6 * compute_areas(boxes)[:, None] - 1]
        if config.context != "none":
            parts.append(self._compute_context_weights(config.context) @ appearance / 2)
        if config.comparison != "none":
            comparison_mask = self.compute_comparison_mask(config.comparison)
            parts += [
                3 * compute_visual_difference(appearance, comparison_mask),
                2 * self._compute_neighbor_offsets(comparison_mask),
            ]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def _compute_context_weights(self, context: Context) -> Floats:
        """Return `[N, N]` weights, proportional to each object's area in each context window."""
        if context == "global":
            windows = np.tile(np.array([0, 0, 1, 1], np.float32), (len(self.boxes), 1))
        else:
            windows = scale_boxes(self.boxes, float(context.removeprefix("scale")))
        intersections = compute_intersections(windows, self.boxes) + 1e-9
        return np.asarray(intersections / intersections.sum(axis=1, keepdims=True))

    def _compute_neighbor_offsets(self, comparison_mask: Floats) -> Floats:
        """Return the location differences to the nearest comparison objects, zero-padded."""
        centers = compute_centers(self.boxes)
        distances = np.linalg.norm(centers[:, None] - centers, axis=-1) + 9 * (1 - comparison_mask)
        neighbor_indices = np.argsort(distances, axis=1, kind="stable")[:, :_NEIGHBOR_COUNT, None]
        # tanh bounds the offsets: a small object's neighbor can be 100 box widths away.
        differences = np.tanh(np.concatenate(compute_location_difference(self.boxes), axis=-1) / 2)
        padded = np.zeros(
            (len(comparison_mask), _NEIGHBOR_COUNT, LOCATION_DIFFERENCE_DIM), np.float32
        )
        padded[:, : len(comparison_mask)] = np.take_along_axis(
            differences * comparison_mask[..., None], neighbor_indices, 1
        )
        return padded.reshape(len(comparison_mask), -1)
