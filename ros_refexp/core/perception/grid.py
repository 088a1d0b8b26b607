"""Split an image into the encoder's patches.

A grid is a fixed number of cells, in the row and column layout nearest to the image's aspect ratio.
The graph takes a flat list of patches and the layout's index, so one static engine fits any camera.
"""

from dataclasses import dataclass
from math import log

import numpy as np

from ros_refexp.core.common.arrays import Image
from ros_refexp.core.common.images import resize_image

PATCH_SIZE_PX = 32
"""The side of one square patch."""


@dataclass(frozen=True)
class Grid:
    """The `(rows, columns)` layouts that have one cell count."""

    name: str
    layouts: tuple[tuple[int, int], ...]

    def __len__(self) -> int:
        rows, columns = self.layouts[0]
        return rows * columns

    def extract_patches(self, image: Image) -> tuple[Image, int]:
        """Return the `[cells, PATCH_SIZE_PX**2 * 3]` patches and the index of their layout."""
        height, width = image.shape[:2]
        distortions = [
            abs(log(width * rows / (height * columns))) for rows, columns in self.layouts
        ]
        layout_index = int(np.argmin(distortions))
        rows, columns = self.layouts[layout_index]
        resized = resize_image(image, columns * PATCH_SIZE_PX, rows * PATCH_SIZE_PX)
        tiles = resized.reshape(rows, PATCH_SIZE_PX, columns, -1)
        return tiles.swapaxes(1, 2).reshape(len(self), -1), layout_index


COARSE_GRID = Grid("coarse", ((15, 20), (20, 15), (12, 25), (25, 12)))
"""300 cells, on which every scene is encoded."""
FINE_GRID = Grid("fine", ((24, 30), (30, 24), (20, 36), (36, 20)))
"""720 cells, for requests that the coarse grid leaves uncertain."""
