"""Evaluate descriptions with a listener who does not know their targets.

Usage: python benchmarks/listening.py sheets DATA DESCRIPTIONS OUT KEY
       python benchmarks/listening.py score KEY PICKS

DESCRIPTIONS is what `descriptions.py --save` wrote. The listener sees the sheets in OUT and writes
PICKS: one line for each item, its number and then the number of a box, or 0 for none.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.boxes import (
    compute_areas,
    compute_centers,
    compute_iou,
    convert_to_corners,
)
from ros_refexp.core.common.jsonl import read_rows
from ros_refexp.training.datasets.corpus import Corpus
from ros_refexp.training.datasets.jsonl_reader import read_corpus

MAX_ITEMS_PER_SET = 68
"""The sample size for each set in DESCRIPTIONS."""
MAX_ITEMS_PER_IMAGE = 2
"""The maximum number of items that show the same image."""
MAX_BOXES_PER_ITEM = 8
"""The maximum number of boxes to choose from, including the target."""
TILE_SIZE_PX = (640, 470)
"""The width and height of an item's image area."""
CAPTION_HEIGHT_PX = 30
"""The height of the caption above the image."""
BOX_COLORS = (
    "#ff3030",
    "#30ff30",
    "#40b0ff",
    "#ffff00",
    "#ff50ff",
    "#00ffff",
    "#ff9900",
    "#ffffff",
)
"""The color of each numbered box."""
FONT = ImageFont.load_default(20)
"""The font of captions and box numbers."""


def select_boxes(target: Floats, image_path: Path, corpus: Corpus) -> Floats:
    """Return `target`, the labeled objects of its category, then others of similar size."""
    layout = corpus.layouts.get(str(int(image_path.stem))) if image_path.stem.isdecimal() else None
    case_boxes = [case.boxes for case in corpus.cases if Path(case.image).name == image_path.name]
    boxes = np.concatenate([target[None], *([layout.boxes] if layout else []), *case_boxes])
    categories = np.array(
        ["", *(layout.categories if layout else ()), *[""] * sum(map(len, case_boxes))]
    )
    is_target = compute_iou(target[None], boxes)[0] > 0.7
    is_same_category = np.isin(categories, categories[is_target & (categories != "")])
    distances = np.linalg.norm(compute_centers(boxes) - compute_centers(target), axis=1) / 300
    dissimilarities = (
        np.abs(np.log((compute_areas(boxes) + 1) / compute_areas(target)))
        + distances
        - 4 * is_same_category
    )
    kept_indices = [0]
    for row in np.argsort(dissimilarities):
        if (
            categories[row] != "crowd"
            and compute_iou(boxes[row, None], boxes[kept_indices]).max() < 0.6
        ):
            kept_indices.append(int(row))
    return boxes[kept_indices[:MAX_BOXES_PER_ITEM]]


def draw_item(image_path: Path, boxes: Floats, caption: str) -> Image.Image:
    """Draw an image with numbered `boxes`, below `caption`."""
    image = Image.open(image_path).convert("RGB")
    scale = min(TILE_SIZE_PX[0] / image.width, TILE_SIZE_PX[1] / image.height)
    tile = Image.new("RGB", (TILE_SIZE_PX[0], TILE_SIZE_PX[1] + CAPTION_HEIGHT_PX))
    tile.paste(image.resize([int(scale * side) for side in image.size]), (0, CAPTION_HEIGHT_PX))
    draw, tile_boxes = ImageDraw.Draw(tile), boxes * scale + [0, CAPTION_HEIGHT_PX] * 2
    draw.text((4, 4), caption, font=FONT)
    for box, color in zip(tile_boxes, BOX_COLORS, strict=False):
        draw.rectangle(box.tolist(), outline=color, width=2)
    label_positions: list[tuple[float, float]] = []
    for number, ((x, y, *_), color) in enumerate(zip(tile_boxes, BOX_COLORS, strict=False), 1):
        position = (x, max(y - 20, CAPTION_HEIGHT_PX))
        while any(np.abs(np.subtract(position, other)).max() < 16 for other in label_positions):
            position = (position[0] + 16, position[1])
        label_positions.append(position)
        draw.rectangle(draw.textbbox(position, str(number), FONT, stroke_width=2), fill="black")
        draw.text(position, str(number), color, FONT)
    return tile


def draw_sheets(
    data_directory: Path, descriptions_path: Path, output_directory: Path, key_path: Path
) -> None:
    """Draw a random sample of the unambiguous phrases, four to a sheet."""
    files = [data_directory / "tabletop" / "cases.jsonl"]
    corpus, rng = (
        read_corpus(files, [], data_directory / "instances.jsonl.gz"),
        np.random.default_rng(0),
    )
    rows = [row.fields for row in read_rows(descriptions_path) if row.fields["unambiguous"]]
    items: list[dict[str, Any]] = []
    tiles, item_counts = [], Counter[str]()
    for row in (rows[index] for index in rng.permutation(len(rows))):
        if (
            item_counts[row["set"]] == MAX_ITEMS_PER_SET
            or item_counts[row["image"]] == MAX_ITEMS_PER_IMAGE
        ):
            continue
        boxes = select_boxes(
            convert_to_corners(np.array(row["box"], float)), Path(row["image"]), corpus
        )
        if len(boxes) > 1:
            item_counts.update([row["set"], row["image"]])
            order = rng.permutation(len(boxes))
            items.append(row | {"answer": int(order.argmin()) + 1, "choices": len(boxes)})
            caption = f"Item {len(items)}: {row['expression']}"
            tiles.append(draw_item(Path(row["image"]), boxes[order], caption))
    output_directory.mkdir(parents=True, exist_ok=True)
    width, height = tiles[0].size
    for start in range(0, len(tiles), 4):
        sheet = Image.new("RGB", (2 * width + 8, 2 * height))
        for tile_index, tile in enumerate(tiles[start : start + 4]):
            sheet.paste(tile, (tile_index % 2 * (width + 8), tile_index // 2 * height))
        sheet.save(output_directory / f"sheet{start // 4 + 1:02}.png", compress_level=1)
    key_path.write_text("".join(json.dumps(item) + "\n" for item in items))


def score_selections(key_path: Path, selections_path: Path) -> None:
    """Print the listener's accuracy on each set, and the accuracy of random selection."""
    selections = dict(np.loadtxt(selections_path, int, usecols=(0, 1)).tolist())
    items = [row.fields | {"pick": selections[row.line_number]} for row in read_rows(key_path)]
    for name in dict.fromkeys(item["set"] for item in items):
        set_items = [item for item in items if item["set"] == name]
        correct_count = sum(item["pick"] == item["answer"] for item in set_items)
        chance_accuracy = np.mean([1 / item["choices"] for item in set_items])
        accuracies = f"{correct_count / len(set_items):.1%}; by chance {chance_accuracy:.0%}"
        print(f"{name}: {correct_count} of {len(set_items)}, {accuracies}")


def main() -> None:
    """Draw the sheets, or score the listener's selections."""
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    sheets_parser = subparsers.add_parser("sheets")
    sheets_parser.set_defaults(function=draw_sheets)
    sheets_parser.add_argument("data_directory", metavar="DATA", type=Path)
    sheets_parser.add_argument("descriptions_path", metavar="DESCRIPTIONS", type=Path)
    sheets_parser.add_argument("output_directory", metavar="OUT", type=Path)
    sheets_parser.add_argument("key_path", metavar="KEY", type=Path)
    score_parser = subparsers.add_parser("score")
    score_parser.set_defaults(function=score_selections)
    score_parser.add_argument("key_path", metavar="KEY", type=Path)
    score_parser.add_argument("selections_path", metavar="PICKS", type=Path)
    arguments = vars(parser.parse_args())
    arguments.pop("function")(**arguments)


if __name__ == "__main__":
    main()
