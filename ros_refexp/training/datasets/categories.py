"""Alternative names of the COCO categories, and the support and container categories."""

_ALTERNATIVE_NAMES = {
    "person": "man, woman, guy, lady, kid",
    "cup": "mug, coffee cup, coffee mug, glass, drinking glass, paper cup, plastic cup, teacup",
    "wine glass": "glass, wineglass, champagne glass, goblet",
    "bottle": "water bottle, wine bottle, beer bottle, soda bottle, plastic bottle, jar, can",
    "bowl": "dish, container, mixing bowl, salad bowl",
    "vase": "flower vase, pot",
    "tv": "television, monitor, screen, computer monitor",
    "laptop": "laptop computer, computer, notebook computer",
    "mouse": "computer mouse",
    "keyboard": "computer keyboard",
    "remote": "remote control, tv remote, controller, game controller",
    "cell phone": "phone, mobile phone, smartphone, cellphone, telephone",
    "book": "notebook, magazine, paperback",
    "couch": "sofa",
    "chair": "armchair, office chair, stool, seat",
    "dining table": "table, desk",
    "potted plant": "plant, houseplant, flower pot, flowers",
    "refrigerator": "fridge",
    "oven": "stove",
    "microwave": "microwave oven",
    "teddy bear": "teddy, stuffed animal, plush toy, toy, doll",
    "donut": "doughnut, pastry",
    "cake": "cupcake, piece of cake, dessert, muffin",
    "pizza": "slice of pizza, pizza slice",
    "sandwich": "burger, hamburger, bread",
    "hot dog": "hotdog, sausage",
    "orange": "tangerine, lemon",
    "handbag": "bag, purse",
    "backpack": "bag, rucksack",
    "suitcase": "luggage, bag",
    "sports ball": "ball, tennis ball, football",
    "scissors": "pair of scissors",
    "clock": "alarm clock, wall clock",
    "hair drier": "hair dryer",
    "bicycle": "bike",
    "motorcycle": "motorbike, bike, scooter",
    "car": "van",
    "tennis racket": "racket",
    "baseball bat": "bat",
}
"""Comma-separated synonyms and subtypes of each category."""
_NAMES_BY_CATEGORY = {
    category: (category, *names.split(", ")) for category, names in _ALTERNATIVE_NAMES.items()
}
"""Each category name, followed by its alternative names."""

SUPPORT_CATEGORIES = frozenset(
    ("dining table", "table", "desk", "couch", "bed", "chair", "shelf", "bench")
)
"""Categories on which other objects rest."""
CONTAINER_CATEGORIES = frozenset(
    ("bowl", "cup", "vase", "basket", "box", "sink", "pot", "pan", "bin")
)
"""Categories for which the relation "on" is worded as "in"."""


def get_category_names(category: str) -> tuple[str, ...]:
    """Return `category`, followed by the alternative names that apply to some of its objects."""
    return _NAMES_BY_CATEGORY.get(category, (category,))
