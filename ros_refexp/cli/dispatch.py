"""Parse the command line, call the subcommand's handler, and log its errors."""

import logging
import shlex
import sys
from collections.abc import Sequence

from ros_refexp.cli.arguments import build_parser
from ros_refexp.cli.commands import build_config, logger
from ros_refexp.pipeline import Options, RefexpError


def run_command(argv: Sequence[str]) -> int:
    """Run the subcommand in `argv`, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    arguments.command = shlex.join(["refexp", *argv])
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log_handler = logging.StreamHandler()
    logger.addHandler(log_handler)
    logger.setLevel(logging.INFO)
    try:
        return int(arguments.handler(arguments, build_config(Options, arguments)))
    except (RefexpError, OSError) as error:
        logger.error("refexp: %s", error)
        return 1
    except ModuleNotFoundError as error:
        remedy = "install it with pip"
        if arguments.subcommand == "train" or error.name in ("torch", "transformers"):
            remedy = 'install the train extra, with pip install ".[train]" in the checkout'
        logger.error("refexp: %s needs %s: %s", arguments.subcommand, error.name, remedy)
        return 1
    finally:
        logger.removeHandler(log_handler)
