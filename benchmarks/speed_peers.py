"""The speed benchmark's baselines: OWL-ViT at its native 768x768, stock and compiled."""

import tempfile
from pathlib import Path
from time import sleep

import onnx
import torch
import transformers
from speed_inputs import VGA, Samples, get_video, record_time

from ros_refexp.core.common.arrays import Floats, Image
from ros_refexp.core.perception.cell_decoder import ImageEncoderOutput
from ros_refexp.core.perception.grid import Grid
from ros_refexp.core.perception.scene import compute_class_logits
from ros_refexp.engines.backends.selection import select_backend
from ros_refexp.engines.common.graphs import ONNX_FILENAME, GraphSpec
from ros_refexp.engines.common.interfaces import build_image_inputs
from ros_refexp.engines.common.pretrained import find_encoder
from ros_refexp.engines.compilation.owlvit_graphs import build_image_graph, read_owlvit
from ros_refexp.nets.owlvit import TextEncoder, load_owlvit
from ros_refexp.pipeline import Pipeline
from ros_refexp.ros.images import to_rgb

STOCK_KEY = "peer: stock OWL-ViT, a frame"
"""The sample key of the transformers implementation."""
COMPILED_KEY = "peer: compiled OWL-ViT, a frame"
"""The sample key of the compiled image encoder."""
PIPELINE_KEY = "Python: see 640x480, between the peers"
"""The sample key of `Pipeline.see`, timed together with the baselines."""
NATIVE_GRID = Grid("native", ((24, 24),))
"""OWL-ViT's patch grid at 768x768."""
QUERY_TEXTS = ["a motorcycle"]
"""The text queries of both baselines."""


class Baselines:
    """Both baselines, each from an RGB array to logits and boxes.

    The compiled one is NanoOWL's recipe: the image encoder in the backend's fastest
    floating-point precision, and the text embedded beforehand.
    """

    def __init__(self, pipeline: Pipeline, backend: str) -> None:
        transformers.logging.disable_progress_bar()
        self._pipeline, encoder_directory = pipeline, find_encoder(None)
        self._processor = transformers.OwlViTProcessor.from_pretrained(encoder_directory)
        owlvit = load_owlvit(encoder_directory).requires_grad_(False)
        tokens = self._processor(text=QUERY_TEXTS, return_tensors="pt")["input_ids"]
        self._text_embeddings = TextEncoder(owlvit)(tokens).numpy()

        inference_backend, graph = (
            select_backend(backend, threads=0)[0],
            GraphSpec("peer", "image", ""),
        )
        precision = next(p for p in inference_backend.get_precisions(graph) if p != "int8")
        with tempfile.TemporaryDirectory() as temporary:
            (engine_directory := Path(temporary) / "engine").mkdir()
            onnx.save(
                build_image_graph(read_owlvit(encoder_directory), NATIVE_GRID),
                engine_directory / ONNX_FILENAME,
            )
            inference_backend.compile_engine(graph, engine_directory, precision, engine_directory)
            self._runner = inference_backend.load_engine(graph, precision, engine_directory)

        self._device = "cuda" if backend != "cpu" and torch.cuda.is_available() else "cpu"
        self._owlvit = owlvit.to(self._device)
        self.summary = (
            f"The stock peer is transformers {transformers.__version__} in fp32 on "
            f"{self._device}; the compiled peer is the same runtime as ours in {precision}."
        )

    def time_frames(self, samples: Samples) -> None:
        """Time both baselines and `see` on the same frames, each after one warm-up frame."""
        frames = [to_rgb(messages.image) for messages in get_video(VGA)]
        for name, detect, frame_count in (
            (STOCK_KEY, self._run_stock, 2),
            (COMPILED_KEY, self._run_compiled, 5),
            (PIPELINE_KEY, self._pipeline.see, 7),
        ):
            sleep(0.2)  # The previous runtime's threads busy-wait briefly.
            detect(frames[0])
            for frame in frames[1 : 1 + frame_count]:
                with record_time(samples, name):
                    detect(frame)

    def _run_stock(self, image: Image) -> tuple[Floats, Floats]:
        inputs = self._processor(text=[QUERY_TEXTS], images=image, return_tensors="pt")
        with torch.inference_mode():
            outputs = self._owlvit(**inputs.to(self._device))
        return outputs.logits.cpu().numpy(), outputs.pred_boxes.cpu().numpy()

    def _run_compiled(self, image: Image) -> tuple[Floats, Floats]:
        outputs = self._runner.run(build_image_inputs(image, NATIVE_GRID))
        *cells, boxes = (outputs[name][0] for name in ImageEncoderOutput._fields)
        return compute_class_logits(*cells, self._text_embeddings), boxes
