import pytest

from ros_refexp.core.language.mirroring import swap_left_right


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the left cup", "the right cup"),
        ("the rightmost one left of the bowl", "the leftmost one right of the bowl"),
        ("the cup right next to the bowl", "the cup right next to the bowl"),
        ("the cup on the right behind the bowl", "the cup on the left behind the bowl"),
        ("the bright leftovers", "the bright leftovers"),
    ],
)
def test_swap_left_right_swaps_only_words_that_denote_a_side(text, expected):
    assert swap_left_right(text) == expected
    assert swap_left_right(expected) == text
