"""Drawing answers, for any text and any image shape."""

import numpy as np
import pytest
from PIL import ImageFont

from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.results import Answer, Candidate, Status
from ros_refexp.core.visualization import (
    GREEN,
    BoxAnnotation,
    draw_annotations,
    draw_answers,
    draw_attention,
    draw_descriptions,
)


def make_answer(status, box):
    return Answer(status, "because", 0.5, (Candidate(box, "cup", 0.5),))


def test_draw_answers_draws_box_only_when_found():
    image, box = np.zeros((380, 400, 3), np.uint8), Box(100, 100, 50, 50)
    figure = draw_answers(image, [("the cup", make_answer(Status.FOUND, box))])
    assert tuple(figure[250, 200]) == GREEN
    assert not draw_answers(image, [("the cup", make_answer(Status.NOT_FOUND, box))])[:, :800].any()
    assert not image.any()


@pytest.mark.parametrize("shape", [(1, 1), (2, 4000), (4000, 2)])
@pytest.mark.parametrize("text", ["", "{0} %s\n\u6c34 \U0001f600", "x" * 1000])
def test_draw_answers_with_any_text_and_shape_has_bounded_width(shape, text):
    image = np.zeros((*shape, 3), np.uint8)
    figure = draw_answers(image, [(text, make_answer(Status.FOUND, Box(0, 0, 1, 1)))])
    assert figure.shape[1] < 2100
    assert draw_descriptions(image, []).shape[1] == figure.shape[1]


def test_draw_attention_dims_all_but_attended_box():
    boxes = np.array([[0, 0, 20, 20], [60, 60, 80, 80]], np.float32)
    dimmed = draw_attention(np.full((80, 80, 3), 200, np.uint8), boxes, np.array([0.0, 1.0]))
    assert dimmed[10, 10, 0] < 50 < 190 < dimmed[70, 70, 0]


@pytest.mark.parametrize(
    "draw_text",
    [
        lambda image, text: draw_annotations(image, [BoxAnnotation(Box(10, 50, 20, 20), text)]),
        lambda image, text: draw_answers(
            image, [(text, make_answer(Status.FOUND, Box(0, 0, 1, 1)))]
        ),
    ],
    ids=["caption", "legend"],
)
def test_draw_text_with_accented_letter_uses_its_own_glyph(draw_text):
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("DejaVu Sans is not installed")
    image = np.zeros((100, 200, 3), np.uint8)
    composed = draw_text(image, "jalape\u00f1o")
    assert np.array_equal(draw_text(image, "jalapen\u0303o"), composed)
    for other_text in ("jalapeno", "jalape\u00e9o", "jalape\u6c34o"):
        assert not np.array_equal(draw_text(image, other_text), composed)
