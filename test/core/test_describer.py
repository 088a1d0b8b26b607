"""`Pipeline.describe` and `Pipeline.objects`, with the shipped weights on real images."""

import numpy as np
import pytest
import skimage.data

from ros_refexp.core.common.boxes import Box, compute_iou
from ros_refexp.core.common.results import Answer, Candidate, Status
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.description.describer import DescriberCallbacks
from ros_refexp.core.description.generation import Phrase
from ros_refexp.core.description.ranking import rank_phrases
from ros_refexp.core.description.scene_context import SceneContext
from ros_refexp.core.description.speaker.inference import Speaker
from ros_refexp.core.perception.detection import detect_objects
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Scene
from ros_refexp.pipeline import InputError

MOTORCYCLE = Box(95, 75, 592, 378)
LEFT_CAT = Box(20, 130, 270, 225)
RIGHT_CAT = Box(350, 130, 270, 225)


@pytest.fixture(scope="module")
def garage_scene(pipeline, garage_image):
    return pipeline.see(garage_image)


@pytest.fixture(scope="module")
def cats_scene(pipeline):
    image = np.full((480, 640, 3), 200, np.uint8)
    cat = skimage.data.chelsea()[:, 40:400][np.arange(225) * 4 // 3][:, np.arange(270) * 4 // 3]
    for x, y, width, height in (LEFT_CAT, RIGHT_CAT):
        image[y : y + height, x : x + width] = cat
    return pipeline.see(image)


def compute_box_iou(first, second):
    return compute_iou(first.corners[None], second.corners[None])[0, 0]


def copy_scene(scene):
    """Return an equal scene for which the describer has cached nothing."""
    return Scene(scene.image, scene.cells, scene.fine_cells)


def test_describe_box_returns_label_in_phrase(pipeline, garage_scene):
    (description,) = pipeline.describe(garage_scene, MOTORCYCLE)
    assert description.unambiguous
    assert description.label == "motorcycle"
    assert "motorcycle" in description.expression


def test_describe_identical_objects_uses_position(pipeline, cats_scene):
    for box, side in ((LEFT_CAT, "left"), (RIGHT_CAT, "right")):
        (description,) = pipeline.describe(cats_scene, box)
        assert description.unambiguous
        assert "cat" in description.expression
        assert side in description.expression


def test_describe_all_objects_unambiguous_phrases_are_distinct_and_ground_back(
    pipeline, garage_scene
):
    descriptions = pipeline.describe(garage_scene)
    unambiguous = [description for description in descriptions if description.unambiguous]
    assert len(descriptions) == len(pipeline.objects(garage_scene))
    assert len({description.expression for description in unambiguous}) == len(unambiguous) > 0
    for description in unambiguous:
        answer = pipeline.ground(garage_scene, description.expression)
        assert answer.status is Status.FOUND
        assert compute_box_iou(answer.box, description.box) >= 0.5


@pytest.mark.parametrize(
    ("status", "box"), [(Status.AMBIGUOUS, LEFT_CAT), (Status.FOUND, RIGHT_CAT)]
)
def test_describe_grounder_does_not_find_box_returns_ambiguous(pipeline, cats_scene, status, box):
    callbacks = DescriberCallbacks(
        lambda *_: Answer(status, "", 0.99, (Candidate(box, "cat", 0.99),))
    )
    (description,) = pipeline._describer.describe(copy_scene(cats_scene), callbacks, LEFT_CAT)
    assert not description.unambiguous
    assert "cat" in description.expression


def test_describe_overlapping_boxes_do_not_share_phrase(pipeline, garage_scene):
    scene, shifted = copy_scene(garage_scene), MOTORCYCLE._replace(x=140, width=547, height=340)
    (first,), (second,) = (pipeline.describe(scene, box) for box in (MOTORCYCLE, shifted))
    assert first.unambiguous
    assert not second.unambiguous or second.expression != first.expression
    assert pipeline.describe(scene, MOTORCYCLE) == [first]


def test_rank_phrases_equal_probabilities_uses_speaker_scores(pipeline, cats_scene):
    context, speaker = (
        SceneContext(cats_scene.cells, cats_scene.size, pipeline._object_classifier, None),
        Speaker.load(),
    )
    texts = ["the cat on the left", "the cat on the right"]
    phrases = [Phrase(text, "cat", 0.5, ()) for text in texts]
    for box, text in zip((LEFT_CAT, RIGHT_CAT), texts, strict=True):
        assert (
            rank_phrases(phrases, context.get_beliefs_for_target(box.corners), context, speaker)[
                0
            ].text
            == text
        )


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        *((box, "no size") for box in ((10, 10, 0, 5), (10, 10, 5, -1))),
        *((box, "outside the 741x500 image") for box in ((741, 0, 9, 9), (-20, -20, 20, 20))),
    ],
)
def test_describe_invalid_box_raises_input_error_with_cause(pipeline, garage_scene, box, cause):
    with pytest.raises(InputError, match=cause):
        pipeline.describe(garage_scene, Box(*box))


def test_describe_box_past_edge_is_clipped(pipeline, garage_scene):
    assert pipeline.describe(garage_scene, Box(700, 450, 99, 99))[0].box == Box(700, 450, 41, 50)


def test_describe_blank_image_returns_no_unambiguous_description(pipeline):
    scene = pipeline.see(np.full((480, 640, 3), 128, np.uint8))
    assert pipeline.describe(scene) == []
    assert not pipeline.describe(scene, Box(100, 100, 1, 1))[0].unambiguous


def test_objects_lists_each_object_once_without_parts(pipeline, garage_scene, cats_scene):
    objects = pipeline.objects(cats_scene)
    assert objects.labels.count("cat") == 2
    assert (
        compute_iou(np.stack([LEFT_CAT.corners, RIGHT_CAT.corners]), objects.cells.boxes).max(1)
        > 0.5
    ).all()
    objects = pipeline.objects(garage_scene)
    assert objects.labels[0] == "motorcycle"
    assert not {"wheel", "tire", "seat", "headlight", "floor", "wall"} & set(objects.labels)
    assert (np.triu(compute_iou(objects.cells.boxes, objects.cells.boxes), 1) < 0.5).all()


def test_objects_person_is_listed_without_parts_or_clothing(pipeline):
    objects = pipeline.objects(pipeline.see(skimage.data.astronaut()))
    assert (objects.labels[0], objects.person_mask[0]) == ("person", True)
    assert not {"woman", "face", "hair", "jacket", "suit"} & set(objects.labels)


def test_object_classifier_user_name_matches_only_that_object(pipeline, cats_scene):
    vocabulary = Vocabulary.load(["espresso cup"])
    classifier = ObjectClassifier(vocabulary, pipeline._engines.embed_phrases(vocabulary.names))
    cup = np.array([[170.0, 18, 412, 308]])
    assert classifier.classify_boxes(cup, pipeline.see(skimage.data.coffee()).cells)[0][0, -1] > 0.2
    assert (
        "espresso cup" not in detect_objects(cats_scene.cells, cats_scene.size, classifier).labels
    )
