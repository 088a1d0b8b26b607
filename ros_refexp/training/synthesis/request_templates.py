"""Text templates for generated requests.

Uppercase tokens are slots: `N` is the target, `L` and `M` are landmarks, `C` is a color, `X` an
excluded color, `K` an ordinal, `S` the side counted from, and `V` and `H` are a corner's vertical
and horizontal sides.
"""

from collections.abc import Sequence

import numpy as np

from ros_refexp.core.command import Command, Intent, Role

TaggedWords = list[tuple[str, Role]]
"""A sequence of words, each with its role."""


def _format_side_templates(side: str) -> str:
    return (
        f"{side} N|{side} N|N on {side}|N on {side}|{side}most N|{side}most N|N on far {side}|"
        f"N to {side}|N on {side} side|{side} most N|far {side} N|N at {side}|{side} hand N|"
        f"N furthest to {side}|N farthest {side}|N that is on {side}|N on my {side}|"
        f"N on your {side}|first N from {side}|N on {side} hand side|N at {side} end|"
        f"N on {side} side of picture|N all way on {side}|N at {side} edge|first N on {side}"
    )


def _format_side_relation_templates(side: str) -> str:
    return (
        f"N {side} of L|N to {side} of L|N to {side} of L|N on {side} of L|N just {side} of L|"
        f"N on {side} side of L|N that is to {side} of L|N directly {side} of L"
    )


_TEMPLATE_STRINGS = {
    "left": _format_side_templates("left"),
    "right": _format_side_templates("right"),
    "top": "top N|N at top|upper N|topmost N|highest N|N on top|uppermost N|higher N|N up top",
    "bottom": "bottom N|N at bottom|lower N|lowest N|N on bottom|bottommost N",
    "near": "nearest N|closest N|front N|N in front|N at front|N closest to me|N nearest to me|"
    "N in foreground|closer N|nearer N|N closest to camera|N nearest to you|frontmost N|near N|"
    "N in front of me|N nearest camera|N closest to us|N closest to you",
    "far": "farthest N|furthest N|back N|N at back|N in back|N in background|rear N|far N|"
    "N farthest from me|N furthest away|N farthest away|N further back|N at rear|farther N|"
    "N furthest from camera|N in distance|N farthest from you|N behind",
    "big": "big N|bigger N|biggest N|large N|larger N|largest N|huge N",
    "small": "small N|smaller N|smallest N|little N|tiny N",
    "tall": "tall N|taller N|tallest N",
    "short": "short N|shorter N|shortest N",
    "middle": "middle N|N in middle|N in middle|center N|N in center|centre N|N in centre|"
    "central N",
    "corner": "V H N|N at V H|N in V H corner|N on V H|N in V H|N at V on H",
    "ordinal": "K N from S|K N from S|N K from S|K from S N|N that is K from S|K N on S",
    "next to": "N next to L|N next to L|N beside L|N near L|N by L|N close to L|N right next to L|"
    "N that is next to L|N sitting next to L|N alongside L|N adjacent to L|N standing beside L|"
    "N lying near L|N which is near L|N touching L",
    "closest to": "N closest to L|N nearest L|N nearest to L|closest N to L|N closer to L",
    "farthest from": "N farthest from L|N furthest from L|N farther from L|N furthest away from L",
    "left of": _format_side_relation_templates("left"),
    "right of": _format_side_relation_templates("right"),
    "behind": "N behind L|N behind L|N that is behind L|N just behind L|N in back of L|N beyond L",
    "in front of": "N in front of L|N in front of L|N that is in front of L|N just in front of L",
    "above": "N above L|N over L|N just above L",
    "below": "N below L|N under L|N beneath L|N underneath L",
    "on": "N on L|N on L|N on top of L|N sitting on L|N lying on L|N resting on L|N that is on L",
    "in": "N in L|N inside L|N that is in L",
    "held": "N held by L|N L is holding|N that L is holding|N L has|N in hand of L",
    "holding": "N with L|N with L in it|N with L on it|N holding L",
    "between": "N between L and M|N in between L and M|N that is between L and M",
    "not": "N not X one|N that is not X|N but not X one|N that isn't X|N other than X one|"
    "N which is not X|N except X one",
    "plain": "N",
    "color": "C N|C N|C N|C N|C N|C N|C N|N that is C",
}
"""The `|`-separated templates of each meaning. A repeated template is sampled more often."""
_TEMPLATES = {
    meaning: [template.split() for template in templates.split("|")]
    for meaning, templates in _TEMPLATE_STRINGS.items()
}
"""The tokenized templates of each meaning."""
ORDINAL_WORDS = (("second", "2nd"), ("third", "3rd"), ("fourth", "4th"), ("fifth", "5th"))
"""The spellings of each ordinal, from second upward."""
LANDMARK_QUALIFIERS = {
    "left": ("left", "leftmost"),
    "right": ("right", "rightmost"),
    "near": ("near", "front", "nearest"),
    "far": ("far", "back"),
    "big": ("big", "large"),
    "small": ("small", "little"),
}
"""For each ranking scale, the adjectives that disambiguate a landmark."""
TEMPLATE_WORDS = frozenset(
    {
        word
        for templates in _TEMPLATES.values()
        for template in templates
        for word in template
        if word.islower()
    }
    | {word for spellings in ORDINAL_WORDS for word in spellings}
)
"""Every literal word of the templates and ordinals."""


def tag_words(text: str, role: Role = Role.OTHER) -> TaggedWords:
    """Split `text` into words, and tag each with `role`."""
    return [(word, role) for word in text.split()]


def fill_template(meaning: str, rng: np.random.Generator, **slots: TaggedWords) -> TaggedWords:
    """Sample a template for `meaning`, and substitute `slots` into it."""
    templates = _TEMPLATES[meaning]
    template = templates[rng.integers(len(templates))]
    return [
        tagged_word for token in template for tagged_word in slots.get(token, [(token, Role.OTHER)])
    ]


def build_command(words: Sequence[tuple[str, Role]]) -> Command:
    """Return the FIND command that the parser would produce for `words`."""
    return Command(Intent.FIND, tuple(word for word, _ in words), tuple(role for _, role in words))
