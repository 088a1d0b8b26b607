"""The encoder's output for one frame, independent of any text: cells, scenes and objects."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from ros_refexp.core.common.arrays import Bools, Floats, Image, Ints, apply_softmax
from ros_refexp.core.common.boxes import compute_iou
from ros_refexp.core.common.rotation import ImageRotation

_POOLED_CELL_COUNT = 4
"""The number of cells whose features are averaged for an arbitrary box."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The encoder's grid as parallel arrays. Every cell proposes one box."""

    embeddings: Floats
    """`[N, 512]` unit vectors, in the text encoder's embedding space."""
    shift: Floats
    scale: Floats
    """`[N]` each: they convert a cosine similarity to a detection logit."""
    boxes: Floats
    """`[N, 4]` corners in source pixels."""
    objectness: Floats
    """`[N]` logit of the cell's top name in the vocabulary."""
    labels: Ints
    """`[N]` index of that name."""
    colors: Floats
    """`[N, len(COLORS)]` probability that a person would name each color."""

    def __post_init__(self) -> None:
        lengths = {name: len(column) for name, column in vars(self).items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"the fields of Cells must have equal lengths, not {lengths}")

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, indices: Ints | Bools) -> "Cells":
        return Cells(**{name: column[indices] for name, column in vars(self).items()})

    @classmethod
    def concatenate(cls, parts: Sequence["Cells"]) -> "Cells":
        """Concatenate `parts` along the cell axis."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*map(np.concatenate, columns))

    def rotate(self, rotation: ImageRotation) -> "Cells":
        """Return the same cells with their boxes rotated."""
        return replace(self, boxes=rotation.rotate_corners(self.boxes))

    def match_phrases(self, phrases: Floats) -> Floats:
        """Return the `[N, P]` detection logits of `[P, 512]` phrase embeddings."""
        return compute_class_logits(self.embeddings, self.shift, self.scale, phrases)


def compute_class_logits(
    embeddings: Floats, shift: Floats, scale: Floats, phrases: Floats
) -> Floats:
    """Apply OWL-ViT's class head."""
    return (embeddings @ phrases.T + shift[:, None]) * scale[:, None]


@dataclass(eq=False)
class Scene:
    """One encoded frame, shared by grounding, description and tracking."""

    image: Image
    cells: Cells
    fine_cells: Cells | None = None
    """The cells of the fine grid, cached once a request has needed them."""
    rotation: int = 0
    """Degrees clockwise by which `image` was rotated for the encoder: 0, 90, 180 or 270."""
    rotated_scene: "Scene | None" = None
    """The scene in the pixels of the rotated image. None if `rotation` is 0."""

    @property
    def upright(self) -> "Scene":
        """The scene in which left, right, top and bottom have their spoken meaning."""
        return self.rotated_scene or self

    @property
    def to_upright(self) -> ImageRotation:
        """The rotation from this scene's pixels to those of `upright`."""
        return ImageRotation(self.rotation, self.size)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.image.shape[1], self.image.shape[0]


@dataclass(frozen=True, eq=False)
class Objects:
    """The distinct objects of a scene, by descending score."""

    cells: Cells
    labels: tuple[str, ...]
    scores: Floats
    """`[N]` in 0 to 1."""
    person_mask: Bools
    """`[N]`, true for a person."""

    def __len__(self) -> int:
        return len(self.cells)


def compute_pooling_weights(boxes: Floats, cells: Cells) -> tuple[Ints, Floats]:
    """Return the `[N, K]` indices of the best cells for each box, and `[N, K, 1]` weights."""
    scores = 10 * compute_iou(boxes, cells.boxes) + 0.7 * cells.objectness.clip(min=-6)
    indices = np.argsort(-scores, axis=1)[:, :_POOLED_CELL_COUNT]
    return indices, apply_softmax(np.take_along_axis(scores, indices, axis=1))[..., None]
