"""Decode the image encoder's raw output into cells with labels and colors."""

from dataclasses import dataclass
from typing import NamedTuple

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import denormalize_boxes
from ros_refexp.core.perception.color_classifier import ColorClassifier
from ros_refexp.core.perception.scene import Cells, compute_class_logits


class ImageEncoderOutput(NamedTuple):
    """One row for each cell. `boxes` are normalized corners."""

    embeddings: Floats
    shift: Floats
    scale: Floats
    boxes: Floats


@dataclass(frozen=True, eq=False)
class CellDecoder:
    """Assigns each cell its top label and color probabilities, in training and in inference."""

    name_embeddings: Floats
    """The vocabulary's text embeddings."""
    color_classifier: ColorClassifier

    def __call__(
        self, output: ImageEncoderOutput, histograms: Floats, size: tuple[int, int]
    ) -> Cells:
        """Decode the cells of an image of `size`, (width, height) in pixels."""
        logits = compute_class_logits(
            output.embeddings, output.shift, output.scale, self.name_embeddings
        )
        return Cells(
            embeddings=output.embeddings,
            shift=output.shift,
            scale=output.scale,
            boxes=denormalize_boxes(output.boxes, size),
            objectness=logits.max(axis=1),
            labels=logits.argmax(axis=1),
            colors=self.color_classifier(output.embeddings, histograms),
        )
