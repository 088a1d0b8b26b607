"""The visual and location differences of Yu et al. (2016), between pairs of objects.

The functions use only operations common to NumPy arrays and torch tensors, so they accept either.
"""

from typing import Any, TypeVar, cast

Array = TypeVar("Array", bound=Any)
LOCATION_DIFFERENCE_DIM = 5
"""Four corner offsets and one area ratio."""


def compute_visual_difference(features: Array, comparison_weights: Array) -> Array:
    """Average the unit vectors from the `[..., N, D]` features of each compared object j to i's.

    `comparison_weights[..., i, j]` is the membership of j in the comparison set of i, in 0 to 1.
    """
    dot_products = features @ features.swapaxes(-1, -2)
    squared_norms = (features * features).sum(-1)
    distances = (squared_norms[..., None] + squared_norms[..., None, :] - 2 * dot_products).clip(
        min=1e-2
    ) ** 0.5
    weights = comparison_weights / (distances * comparison_weights.sum(-1)[..., None].clip(min=1))
    return cast("Array", weights.sum(-1)[..., None] * features - weights @ features)


def compute_location_difference(boxes: Array) -> tuple[Array, Array]:
    """Return box j's `[..., N, N, 4]` corner offsets in units of box i, and their area ratio."""
    sizes = (boxes[..., 2:] - boxes[..., :2]).clip(min=1e-2)
    areas = sizes[..., :1] * sizes[..., 1:]
    offsets = boxes[..., None, :, :] - boxes[..., None, :]
    return offsets / sizes[..., None, [0, 1, 0, 1]], areas[..., None, :, :] / areas[..., None, :]
