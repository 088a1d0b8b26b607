"""The subcommands and flags of `refexp`."""

from argparse import ArgumentParser
from pathlib import Path

from ros_refexp.cli import commands
from ros_refexp.core.description.speaker.config import SPEAKER_VARIANTS
from ros_refexp.core.grounding.checkpoint import HEAD_CONFIGS
from ros_refexp.engines.backends.selection import BACKENDS
from ros_refexp.training.settings import LOSS_NAMES, TrainingConfig

MODEL_NAMES = ("grounder", "speaker", "namer", "tagger")
"""The choices of `--model`. Each but the first is also a checkpoint flag."""


def build_parser() -> ArgumentParser:
    """Return the parser. Each subcommand sets `handler` to its function in `commands`."""
    parser = ArgumentParser("refexp", description="Find objects by words, and words for objects.")
    subparsers = parser.add_subparsers(dest="subcommand", required=True)
    for name, help_text, configure_subparser in (
        ("ground", "find the object that each text refers to", _configure_ground),
        ("describe", "describe one object of an image, or all", _configure_describe),
        ("build", "download the model and compile its engines", _configure_build),
        ("doctor", "diagnose this machine and its topics", _configure_doctor),
        ("train", "fine-tune the model, or train a new one", _configure_train),
        ("evaluate", "score the model on labelled cases", _configure_evaluate),
    ):
        subparser = subparsers.add_parser(
            name, help=help_text, description=f"{help_text.capitalize()}."
        )
        configure_subparser(subparser)
        _add_model_arguments(subparser)
    return parser


def _add_model_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--weights", type=Path, metavar="FILE", help="a checkpoint from `refexp train`")
    for model in MODEL_NAMES[1:]:
        add(f"--{model}", type=Path, metavar="FILE", help=f"from `refexp train --model {model}`")
    add("--encoder", type=Path, metavar="DIR", help="OWL-ViT, instead of the download")
    add("--cache", type=Path, metavar="DIR", help="the engine cache directory")
    add("--backend", choices=BACKENDS, help="default: auto")
    add("--threads", type=int, metavar="N", help="default: by the number of cores")
    add("--no-closer-look", dest="closer_look", action="store_false", help="coarse grid only")
    add("--facing", action="store_true", help="swap left and right, for a person facing the robot")
    add("--vocabulary", action="append", metavar="NAME", help="an additional object label")


def _add_input_arguments(parser: ArgumentParser, fields: str) -> None:
    add = parser.add_argument
    add("image", type=Path, nargs="?", metavar="IMAGE")
    add("--cases", type=Path, metavar="FILE", help=f"JSON Lines of {fields}, instead of IMAGE")
    add("--json", action="store_true", help="print one JSON object per line")
    add("--save", type=Path, metavar="FILE", help="draw the answers")


def _configure_ground(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_ground)
    _add_input_arguments(parser, "`image` and `text`")
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument("--attention", action="store_true", help="with --save, show the attention")


def _configure_describe(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_describe)
    _add_input_arguments(parser, "`image` and `bbox`")
    parser.add_argument("--box", type=int, nargs=4, metavar=("X", "Y", "W", "H"))


def _configure_build(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_build)
    help_text = "fill --cache with graphs, for a robot that has no network"
    parser.add_argument("--export-only", action="store_true", help=help_text)


def _configure_doctor(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_doctor)
    parser.add_argument("--node", default="", help="such as /refexp; default: all that are running")


def _add_dataset_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, nargs="+", metavar="DATA", help="JSON Lines, or a `refer` refs(*).p")
    add("--photos", type=Path, action="append", default=[], metavar="DIR", help="may be repeated")
    add("--instances", type=Path, metavar="FILE", help="JSON Lines of each image's objects")


def _configure_train(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_train)
    _add_dataset_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the output directory")
    add("--model", choices=MODEL_NAMES, default=MODEL_NAMES[0], help="default: %(default)s")
    add("--variant", choices=SPEAKER_VARIANTS, default="visdif+mmi+tie", help="of the speaker")
    add(
        "--head",
        choices=HEAD_CONFIGS,
        help="train this head from scratch; default: fine-tune --weights",
    )
    add("--width", type=int, help="the new head's width")
    add("--losses", nargs="+", choices=LOSS_NAMES, help="default: all")
    add("--colours", type=Path, metavar="FILE", help="training labels for the color classifier")
    add("--tune-encoder", action="store_true", help="also train the image encoder; needs a GPU")
    add("--steps", type=int, help=f"default: {TrainingConfig.steps}")
    add("--batch-size", type=int, help=f"for each process; default: {TrainingConfig.batch_size}")
    add("--learning-rate", type=float, help="default: 2e-3 for a new head, else 2e-4")
    add("--check-every", type=int, metavar="STEPS", help=f"default: {TrainingConfig.check_every}")
    add("--patience", type=int, metavar="CHECKS", help=f"default: {TrainingConfig.patience}")
    add("--seed", type=int, help=f"default: {TrainingConfig.seed}")
    add("--resume", action="store_true", help="resume from the last validation in --out")


def _configure_evaluate(parser: ArgumentParser) -> None:
    parser.set_defaults(handler=commands.run_evaluate)
    _add_dataset_arguments(parser)
    add = parser.add_argument
    add("--split", action="append", help="such as testA, or dev; default: all held-out splits")
    add("--mirror", action="store_true", help="also mirror each image and swap left and right")
    add("--report", type=Path, metavar="DIR", help="write the metrics and an image of failures")
    add("--json", action="store_true", help="print the metrics as JSON")
