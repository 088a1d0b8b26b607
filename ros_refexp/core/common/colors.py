"""The basic colors, their synonyms, and which ones are easily confused."""

COLORS = (
    *("black", "grey", "white", "red", "orange", "yellow", "green", "blue", "purple", "pink"),
    *("brown", "clear", "silver"),
)
"""The color classifier's classes. Their order indexes its trained weights."""
COLOR_WORDS = {color: color for color in COLORS} | {
    **dict.fromkeys(("gray", "charcoal"), "grey"),
    **dict.fromkeys(("cream", "ivory"), "white"),
    **dict.fromkeys(("maroon", "burgundy", "crimson", "reddish"), "red"),
    **dict.fromkeys(("gold", "golden", "yellowish"), "yellow"),
    **dict.fromkeys(("olive", "greenish"), "green"),
    **dict.fromkeys(("navy", "teal", "turquoise", "cyan", "aqua", "bluish"), "blue"),
    **dict.fromkeys(("violet", "lavender", "lilac"), "purple"),
    **dict.fromkeys(("magenta", "pinkish"), "pink"),
    **dict.fromkeys(("tan", "beige", "khaki", "brownish"), "brown"),
    **dict.fromkeys(("transparent", "translucent"), "clear"),
    **dict.fromkeys(("steel", "stainless", "chrome", "metallic"), "silver"),
}
"""The basic color of each color word."""
SIMILAR_COLORS = (
    frozenset(("grey", "silver", "white", "clear")),
    frozenset(("grey", "black")),
    frozenset(("red", "orange", "pink")),
    frozenset(("orange", "yellow", "brown")),
    frozenset(("purple", "pink")),
)
"""Groups of basic colors that people confuse with each other."""
