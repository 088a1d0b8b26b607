"""Draw boxes, answers, descriptions and attention maps on images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle
from textwrap import shorten, wrap

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box, compute_centers, compute_sizes
from ros_refexp.core.common.results import Answer, Description, Status
from ros_refexp.core.common.text import compose_accents

Color = tuple[int, int, int]

GREEN = (61, 220, 132)
"""The default annotation color, in RGB."""
AMBER = (255, 193, 7)
"""The color of a secondary or uncertain annotation."""
GRAY = (176, 182, 190)
"""The color of a legend entry that has no box."""
_PALETTE = (GREEN, (66, 180, 255), AMBER, (255, 120, 190), (178, 150, 255), (64, 224, 224))
"""The colors of successive legend entries."""
_DARK_COLOR = (24, 27, 32)
"""The legend's background, and text on a colored background."""
_LIGHT_COLOR = (240, 242, 245)
"""Title text in the legend."""
_CUBOID_EDGES = [
    (corner, corner | bit) for corner in range(8) for bit in (1, 2, 4) if not corner & bit
]
"""Pairs of a cuboid's corner indices, where each bit of an index is one axis."""

_FIGURE_HEIGHT_PX = 760
"""The height to which a figure's image is scaled, unless its aspect ratio exceeds 2."""
_LEGEND_WIDTH_PX = 520
"""The legend's width, margins included."""
_MARGIN_PX = 24
"""The legend's top, left and bottom margin."""
_TEXT_LEFT_PX = _MARGIN_PX + 44
"""The x coordinate of legend text, to the right of the entry's number."""
_TITLE_FONT_SIZE_PX = 21
"""The font size of `LegendEntry.title`."""
_DETAIL_FONT_SIZE_PX = 16
"""The font size of `LegendEntry.detail`."""


@dataclass(frozen=True)
class BoxAnnotation:
    """A box with a caption."""

    box: Box
    caption: str
    color: Color = GREEN


@dataclass(frozen=True, eq=False)
class LegendEntry:
    """One numbered item of a figure's legend, and its boxes."""

    title: str
    detail: str
    boxes: Sequence[Box] = ()
    cuboid: Floats | None = None
    """`[8, 2]` pixel coordinates of a 3D box's corners."""


def draw_annotations(image: Image, annotations: Sequence[BoxAnnotation]) -> Image:
    """Return a copy of `image` with `annotations` drawn in order."""
    canvas = PIL.Image.fromarray(image)
    draw, font_size = ImageDraw.Draw(canvas), max(12, max(canvas.size) // 52)
    for annotation in annotations:
        draw.rounded_rectangle(
            annotation.box.corners.tolist(), font_size // 4, None, annotation.color, font_size // 6
        )
    caption_spans: list[tuple[float, float, float]] = []
    for annotation in annotations:
        caption = shorten(compose_accents(annotation.caption), 60, placeholder="...")
        width, height = (
            draw.textlength(caption, _load_font(font_size)) + 0.8 * font_size,
            1.35 * font_size,
        )
        left, top = (
            max(min(annotation.box.x, canvas.width - width), 0),
            max(annotation.box.y - height, 0),
        )
        for x, y, right in caption_spans:  # Shift coinciding captions to the right.
            if abs(x - left) < font_size and abs(y - top) < font_size:
                left = right
        caption_spans.append((left, top, left + width))
        draw.rounded_rectangle(
            (left, top, left + width, top + height), font_size // 4, annotation.color
        )
        draw.text(
            (left + width / 2, top + height / 2), caption, _DARK_COLOR, _load_font(font_size), "mm"
        )
    return np.array(canvas)


def draw_figure(image: Image, entries: Sequence[LegendEntry]) -> Image:
    """Return the image with numbered boxes, and a legend beside it."""
    scale = _FIGURE_HEIGHT_PX / max(image.shape[0], image.shape[1] / 2)
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    scaled_image = np.array(PIL.Image.fromarray(image).resize((size[0], size[1])))
    colors = [color if entry.boxes else GRAY for entry, color in zip(entries, cycle(_PALETTE))]
    annotations = []
    for number, (entry, color) in enumerate(zip(entries, colors, strict=True), start=1):
        annotations += [
            BoxAnnotation(Box.from_corners(box.corners * scale), str(number), color)
            for box in entry.boxes
        ]
        if entry.cuboid is not None:
            edges = np.rint(entry.cuboid * scale).astype(np.int32)[_CUBOID_EDGES]
            cv2.polylines(scaled_image, list(edges), False, color, 1, cv2.LINE_AA)
    legend = _draw_legend(entries, colors)
    figure = PIL.Image.new(
        "RGB", (size[0] + legend.width, max(size[1], legend.height)), _DARK_COLOR
    )
    figure.paste(PIL.Image.fromarray(draw_annotations(scaled_image, annotations)))
    figure.paste(legend, (size[0], 0))
    return np.array(figure)


def draw_answers(image: Image, answers: Sequence[tuple[str, Answer]]) -> Image:
    """Return a figure of texts and their answers. AMBIGUOUS answers show every candidate."""
    entries = []
    for text, answer in answers:
        box_count = {Status.FOUND: 1, Status.AMBIGUOUS: len(answer.candidates)}.get(
            answer.status, 0
        )
        detail = f"{answer.status.name} ({answer.confidence:.2f}): {answer.message}"
        boxes = [candidate.box for candidate in answer.candidates[:box_count]]
        entries.append(LegendEntry(text, detail, boxes))
    return draw_figure(image, entries)


def draw_descriptions(image: Image, descriptions: Sequence[Description]) -> Image:
    """Return a figure of objects and their expressions."""
    entries = [
        LegendEntry(
            description.expression,
            "" if description.unambiguous else "may fit others too",
            [description.box],
        )
        for description in descriptions
    ]
    return draw_figure(image, entries)


def draw_attention(image: Image, boxes: Floats, weights: Floats) -> Image:
    """Scale the brightness of `image` by a heatmap: one Gaussian per box, with `[N]` weights."""
    height, width = image.shape[:2]
    centers, sigmas = compute_centers(boxes), np.maximum(compute_sizes(boxes) / 2.5, 1)
    x_weights = np.exp(-0.5 * ((np.arange(width) - centers[:, :1]) / sigmas[:, :1]) ** 2)
    y_weights = np.exp(-0.5 * ((np.arange(height) - centers[:, 1:]) / sigmas[:, 1:]) ** 2)
    heatmap = (y_weights * weights[:, None]).T @ x_weights
    return np.asarray(image * (0.2 + 0.8 * heatmap / (heatmap.max() + 1e-9))[..., None], np.uint8)


def _draw_legend(entries: Sequence[LegendEntry], colors: Sequence[Color]) -> PIL.Image.Image:
    blocks = [
        [
            (line, _TITLE_FONT_SIZE_PX, _LIGHT_COLOR)
            for line in _wrap_text(entry.title, _TITLE_FONT_SIZE_PX, 3) or [""]
        ]
        + [
            (line, _DETAIL_FONT_SIZE_PX, color)
            for line in _wrap_text(entry.detail, _DETAIL_FONT_SIZE_PX, 4)
        ]
        for entry, color in zip(entries, colors, strict=True)
    ]
    block_spacing, line_spacing = 18, 5
    height = sum(
        block_spacing + sum(font_size + line_spacing for _, font_size, _ in block)
        for block in blocks
    )
    legend = PIL.Image.new(
        "RGB", (_LEGEND_WIDTH_PX, height + 2 * _MARGIN_PX - block_spacing), _DARK_COLOR
    )
    draw, y = ImageDraw.Draw(legend), _MARGIN_PX
    for number, (block, color) in enumerate(zip(blocks, colors, strict=True), start=1):
        draw.rounded_rectangle((_MARGIN_PX, y, _MARGIN_PX + 30, y + 28), 5, color)
        draw.text(
            (_MARGIN_PX + 15, y + 14),
            str(number),
            _DARK_COLOR,
            _load_font(_TITLE_FONT_SIZE_PX - 2),
            "mm",
        )
        for line, font_size, text_color in block:
            draw.text((_TEXT_LEFT_PX, y), line, text_color, _load_font(font_size))
            y += font_size + line_spacing
        y += block_spacing
    return legend


def _wrap_text(text: str, font_size: int, max_lines: int) -> list[str]:
    """Wrap `text` at the largest column count whose lines fit the legend's width."""
    for column_count in range(56, 8, -2):
        lines = wrap(compose_accents(text), column_count, max_lines=max_lines)
        if all(
            _load_font(font_size).getlength(line) < _LEGEND_WIDTH_PX - _TEXT_LEFT_PX - 8
            for line in lines
        ):
            break
    return lines


@lru_cache(maxsize=8)
def _load_font(font_size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype(
            "DejaVuSans.ttf", font_size
        )  # Pillow searches the system's fonts.
    except OSError:
        return ImageFont.load_default(font_size)  # It has no accented letters.
