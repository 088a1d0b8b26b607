"""The constants of OWL-ViT that its weights file does not hold."""

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.perception.grid import PATCH_SIZE_PX, Grid

NATIVE_GRID_SIZE = 24
"""The row and column count of the grid that the encoder was trained on."""
PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
"""CLIP's RGB mean, for pixel values in 0 to 1."""
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
"""CLIP's RGB standard deviation, for pixel values in 0 to 1."""


def expand_to_patch(channel_values: tuple[float, float, float]) -> Floats:
    """Scale RGB statistics to 0 to 255, and repeat them for each pixel of a flattened patch."""
    return 255 * np.tile(np.array(channel_values, np.float32), PATCH_SIZE_PX * PATCH_SIZE_PX)


def compute_box_priors(grid: Grid) -> Floats:
    """Return `[layouts, cells, 4]` logits of center and size, which the box head's output offsets.

    OWL-ViT's formula (a cell's bottom-right corner and its size) holds only on its native grid:
    the head subtracts half a native cell, and predicts sizes partly in units of native cells.
    """
    priors = []
    for rows, columns in grid.layouts:
        counts = np.array([columns, rows])
        indices = np.indices((rows, columns)).reshape(2, -1).T[:, ::-1]
        centers = (indices + 0.5) / counts + 0.5 / NATIVE_GRID_SIZE
        sizes = np.broadcast_to(counts**-0.75 * NATIVE_GRID_SIZE**-0.25, centers.shape)
        priors.append(np.hstack([centers, sizes]))
    prior = np.minimum(priors, 1)
    return np.asarray(np.log(prior + 1e-4) - np.log(1 - prior + 1e-4), np.float32)
