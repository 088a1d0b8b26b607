"""The Python API: encode a frame, ground text in the scene, and describe its objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock

from ros_refexp.core.command import Command, Intent
from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.common.boxes import Box
from ros_refexp.core.common.errors import InputError, ModelError, RefexpError
from ros_refexp.core.common.exposure import TOO_DARK_MESSAGE, is_too_dark
from ros_refexp.core.common.images import read_image, validate_image
from ros_refexp.core.common.results import Answer, Candidate, Description, Status
from ros_refexp.core.common.rotation import ImageRotation, round_rotation
from ros_refexp.core.common.vocabulary import Vocabulary
from ros_refexp.core.description.describer import Describer, DescriberCallbacks, clip_box
from ros_refexp.core.grounding import checkpoint
from ros_refexp.core.grounding.checkpoint import CALIBRATION_KEY, COLOR_CLASSIFIER_KEY
from ros_refexp.core.grounding.grounding_service import GroundingService
from ros_refexp.core.grounding.query import MAX_WORDS, get_content_words
from ros_refexp.core.language.parser import Parser
from ros_refexp.core.perception.cell_decoder import CellDecoder, ImageEncoderOutput
from ros_refexp.core.perception.color_classifier import ColorClassifier, compute_color_histograms
from ros_refexp.core.perception.detection import detect_objects
from ros_refexp.core.perception.grid import COARSE_GRID, FINE_GRID, Grid
from ros_refexp.core.perception.object_classifier import ObjectClassifier
from ros_refexp.core.perception.scene import Cells, Objects, Scene
from ros_refexp.core.spatial.box_depth import estimate_box_depths
from ros_refexp.engines.engine_set import EngineSet

__all__ = [
    "Answer",
    "Box",
    "Candidate",
    "Description",
    "InputError",
    "ModelError",
    "Options",
    "Pipeline",
    "RefexpError",
    "Scene",
    "Status",
    "read_image",
]

NON_REQUEST_MESSAGES = {
    Intent.STOP: "That is a call to stop, not a request for an object.",
    Intent.FORBID: "That says what not to do, so it names no target.",
    Intent.NO_OBJECT: "That command names no object to act on.",
    Intent.TALK: "That is not a request for an object.",
}
"""The spoken reply for each intent that has no target."""


@dataclass(frozen=True)
class Options:
    """Model and runtime options. The node's parameters and the CLI's flags have the same names."""

    weights: Path | None = None
    """A checkpoint from `refexp train`. None selects the shipped one."""
    speaker: Path | None = None
    namer: Path | None = None
    tagger: Path | None = None
    """`speaker`, `namer` and `tagger` are checkpoints from `refexp train --model`."""
    encoder: Path | None = None
    """A directory with OWL-ViT. None downloads the pinned revision."""
    cache: Path | None = None
    backend: str = "auto"
    threads: int = 0
    closer_look: bool = True
    """Use the fine grid when the coarse grid's result is uncertain."""
    facing: bool = False
    """Swap left and right, for a person who faces the robot."""
    vocabulary: tuple[str, ...] = ()
    """Additional names for object labels."""


class Pipeline:
    """The loaded models. One thread may call `see` while another calls the other methods."""

    def __init__(self, options: Options | None = None) -> None:
        self.options = options = options or Options()
        checkpoint_path = (options.weights or checkpoint.DEFAULT_GROUNDER_PATH).expanduser()
        metadata, tensors = checkpoint.read_checkpoint(
            checkpoint_path, COLOR_CLASSIFIER_KEY, CALIBRATION_KEY
        )
        self.vocabulary = Vocabulary.load(options.vocabulary)
        self._parser = Parser(options.tagger)
        self._engines = engines = EngineSet(
            checkpoint_path, options.encoder, options.cache, options.backend, options.threads
        )
        self.backend = engines.summary
        """One line that names the inference backend and why it was selected."""
        name_embeddings = engines.embed_phrases(self.vocabulary.names)
        self._cell_decoder = CellDecoder(
            name_embeddings, ColorClassifier(tensors[COLOR_CLASSIFIER_KEY])
        )
        self._object_classifier = ObjectClassifier(self.vocabulary, name_embeddings, options.namer)
        self._describer = Describer(
            self._object_classifier, engines.embed_phrases, options.facing, options.speaker
        )
        self._grounding_service = GroundingService(
            metadata,
            tensors[CALIBRATION_KEY],
            self._object_classifier,
            engines.embed_phrases,
            engines.run_grounder,
            options.facing,
        )
        self._fine_grid_lock = Lock()

    def __enter__(self) -> "Pipeline":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the engines."""
        self._engines.close()

    def see(self, image: Image, rotation: float = 0) -> Scene:
        """Encode an RGB image. The scene keeps the array, so do not write to it afterwards.

        `rotation` is the clockwise angle in degrees that makes the image upright, and is rounded
        to a multiple of 90. All boxes and depth images stay in the pixels of `image`.
        """
        validate_image(image)
        to_upright = ImageRotation(round_rotation(rotation), (image.shape[1], image.shape[0]))
        if not to_upright.angle_deg:
            return Scene(image, self._encode_cells(image, COARSE_GRID))
        upright = self.see(to_upright.rotate_image(image))
        cells = upright.cells.rotate(to_upright.inverse)
        return Scene(image, cells, rotation=to_upright.angle_deg, rotated_scene=upright)

    def look_closer(self, scene: Scene) -> Cells:
        """Encode `scene` on the fine grid, once. An early call changes only the latency."""
        if scene.rotated_scene:
            return self.look_closer(scene.rotated_scene).rotate(scene.to_upright.inverse)
        with self._fine_grid_lock:
            if scene.fine_cells is None:
                scene.fine_cells = self._encode_cells(scene.image, FINE_GRID)
            return scene.fine_cells

    def objects(self, scene: Scene) -> Objects:
        """Return the distinct objects of `scene`, by descending score."""
        objects = detect_objects(scene.upright.cells, scene.upright.size, self._object_classifier)
        return replace(objects, cells=objects.cells.rotate(scene.to_upright.inverse))

    def parse(self, text: str) -> Command:
        """Parse an utterance. Raises `InputError` if `text` is empty or too long."""
        command = self._parser.parse(text)
        if command.intent is Intent.FIND and len(get_content_words(command)) > MAX_WORDS:
            raise InputError(f"the description is over {MAX_WORDS} words long: say it more briefly")
        return command

    def ground(
        self,
        scene: Scene,
        text: str | Command,
        depth: Floats | None = None,
        among: Sequence[Box] | None = None,
        look_closer: bool = True,
    ) -> Answer:
        """Find the object that `text` refers to. Text that requests no object is a BAD_REQUEST.

        `depth` is in meters and aligned with the image, at any resolution; 0 is an invalid pixel.
        `among` restricts the candidates to those boxes.
        """
        if depth is not None and (depth.ndim != 2 or not depth.size):
            raise InputError(f"depth must have shape (height, width), not {depth.shape}")
        try:
            command = self.parse(text) if isinstance(text, str) else text
        except InputError as error:
            return Answer(Status.BAD_REQUEST, str(error))
        if command.intent is not Intent.FIND:
            return Answer(Status.BAD_REQUEST, NON_REQUEST_MESSAGES[command.intent])
        if is_too_dark(scene.image):
            return Answer(Status.NO_IMAGE, TOO_DARK_MESSAGE, goal_text=command.goal_text)
        to_upright = scene.to_upright
        answer = self._grounding_service.ground_command(
            scene.upright,
            command,
            None if depth is None else to_upright.rotate_image(depth),
            among and [to_upright.rotate_box(box) for box in among],
            self.look_closer if look_closer and self.options.closer_look else None,
        )
        return to_upright.inverse.rotate_answer(answer)

    def describe(
        self, scene: Scene, box: Box | None = None, depth: Floats | None = None
    ) -> list[Description]:
        """Generate an unambiguous expression for the object in `box`, or for every object."""
        if is_too_dark(scene.image):
            raise InputError(TOO_DARK_MESSAGE)
        upright, to_upright = scene.upright, scene.to_upright
        box = box and to_upright.rotate_box(clip_box(box, scene.size))
        depth = None if depth is None else to_upright.rotate_image(depth)

        def ground_text(text: str, look_closer: bool) -> Answer:
            return self.ground(upright, text, depth, look_closer=look_closer)

        estimate_depths = (
            None if depth is None else partial(estimate_box_depths, depth, size=upright.size)
        )
        encode_fine_grid = partial(self.look_closer, upright) if self.options.closer_look else None
        callbacks = DescriberCallbacks(ground_text, encode_fine_grid, estimate_depths)
        return [
            replace(description, box=to_upright.inverse.rotate_box(description.box))
            for description in self._describer.describe(upright, callbacks, box)
        ]

    def _encode_cells(self, image: Image, grid: Grid) -> Cells:
        output = ImageEncoderOutput(*self._engines.encode_image(image, grid))
        size = image.shape[1], image.shape[0]
        return self._cell_decoder(output, compute_color_histograms(image, output.boxes), size)
