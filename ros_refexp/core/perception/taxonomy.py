"""Relations between object names: hypernyms, families and confusable groups."""

import numpy as np

from ros_refexp.core.common.arrays import Floats
from ros_refexp.core.common.vocabulary import NameKind, Vocabulary

PERSON_LABEL = "person"
"""The only label given to people."""
GENERIC_LABEL = "object"
"""The label of an object that has no probable name."""
_HYPONYMS = {
    "cup": "mug, teacup, paper cup",
    "glass": "wine glass",
    "bottle": "water bottle, wine bottle, beer bottle, spray bottle, baby bottle, pill bottle, "
    "shampoo, perfume, thermos, soap dispenser",
    "box": "cereal box, tissue box, cardboard box, juice box, carton, milk carton, package, "
    "toolbox, crate",
    "carton": "milk carton, juice box",
    "bag": "backpack, handbag, plastic bag, paper bag, bag of chips",
    "can": "paint can, tin",
    "plate": "saucer",
    "book": "notebook, magazine, binder",
    "table": "desk, nightstand",
    "chair": "stool",
    "toy": "teddy bear, doll, toy car, figurine",
    "ball": "tennis ball",
    "cake": "cupcake",
    "sandwich": "hamburger",
    "pen": "marker",
    "car": "van",
    "sign": "stop sign",
    "picture": "poster",
    "shirt": "t-shirt",
    "jacket": "coat, suit",
    "glasses": "sunglasses",
    "shoe": "boot, slipper",
}
"""The specific names that each general name also applies to."""
CONFUSABLE_GROUPS = (
    "cup, glass, jar",
    "bottle, jar, can",
    "bowl, plate, container",
    "box, packet, container, book",
    "tv, monitor, computer, laptop",
    "cell phone, telephone",
    "remote, game controller",
    "oven, stove",
    "chair, couch, bench",
    "cake, muffin, pie, donut",
    "sandwich, hot dog, bread",
    "car, truck",
    "motorcycle, scooter",
    "vase, potted plant, flowers",
    "bag, suitcase",
)
"""Groups of names that people confuse with each other."""
NAME_FAMILIES = {
    "container": "bottle, box, can, jar, jug, pitcher, container, tub, cup, bowl, packet, bucket",
    "utensil": "fork, knife, spoon, chopsticks, spatula, ladle, whisk, tongs",
    "dish": "plate, bowl, tray",
    "screen": "tv, monitor, screen, laptop, tablet, computer",
    "device": "cell phone, telephone, remote, game controller, game console, mouse, camera, "
    "calculator, radio, speaker, router, tablet, printer",
    "appliance": "microwave, oven, stove, toaster, blender, coffee maker, mixer, refrigerator, "
    "dishwasher, washing machine, kettle",
    "fruit": "apple, banana, orange, lemon, lime, pear, peach, plum, grapes, strawberry, mango",
    "food": "bread, bagel, croissant, sandwich, hot dog, pizza, cake, muffin, donut, cookie, pie, "
    "pancake, cheese, sausage, meat, french fries, salad, pasta, rice, potato, carrot, broccoli",
    "seat": "chair, couch, bench",
    "vehicle": "car, truck, bus, train, motorcycle, scooter",
    "animal": "cat, dog, bird, horse, cow, sheep, elephant, bear, zebra, giraffe",
}
"""The members of each general term that is used when the specific name is uncertain."""


def build_hypernym_matrix(vocabulary: Vocabulary) -> Floats:
    """Return `[names, names]`: 1 where the row's name applies to the column's object."""
    indices = {name: index for index, name in enumerate(vocabulary.names)}
    matrix = np.eye(len(indices), dtype=np.float32)
    for hypernym, hyponyms in _HYPONYMS.items():
        matrix[indices[hypernym], [indices[name] for name in hyponyms.split(", ")]] = 1
    is_person = vocabulary.kinds == NameKind.PERSON
    matrix[is_person] = 0  # Age and sex are unreliable, and never reported.
    matrix[indices[PERSON_LABEL]] = is_person
    return matrix
