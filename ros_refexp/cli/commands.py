"""The handler of each `refexp` subcommand. Each returns the exit status."""

import json
import logging
from argparse import Namespace
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ros_refexp.cli import batch
from ros_refexp.core.common.images import write_image
from ros_refexp.core.common.results import JsonRecord, serialize_answer, serialize_description
from ros_refexp.core.description.speaker.config import SPEAKER_VARIANTS
from ros_refexp.core.grounding.checkpoint import DEFAULT_GROUNDER_PATH
from ros_refexp.engines.engine_set import export_graphs
from ros_refexp.interrupts import defer_interrupts
from ros_refexp.pipeline import Box, InputError, Options, Pipeline, read_image
from ros_refexp.training.settings import TrainingConfig, check_model_options

ConfigT = TypeVar("ConfigT", Options, TrainingConfig)

logger = logging.getLogger("ros_refexp")


def build_config(config_type: type[ConfigT], arguments: Namespace) -> ConfigT:
    """Build `config_type` from the flags that were given; other fields keep their defaults."""
    flag_values = {
        field.name: getattr(arguments, field.name, None) for field in fields(config_type)
    }
    values = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in flag_values.items()
        if value is not None
    }
    return config_type(**values)  # type: ignore[arg-type]


def _print_records(records: Iterable[JsonRecord], as_json: bool) -> int:
    exit_status = 0
    for record in records:
        print(json.dumps(record) if as_json else batch.format_record(record), flush=True)
        if "error" in record:
            logger.error("refexp: %s", record["error"])
            exit_status = 1
    return exit_status


def _validate_input_arguments(
    arguments: Namespace, has_required_arguments: bool, usage: str
) -> None:
    if not (
        bool(arguments.cases) ^ bool(arguments.image)
        and (arguments.cases or has_required_arguments)
    ):
        raise InputError(f"give either {usage} or --cases FILE")
    if arguments.cases and arguments.save:
        raise InputError("--save draws one image, so it cannot be combined with --cases")


def run_ground(arguments: Namespace, options: Options) -> int:
    """Ground each text in the image, or each row of `--cases`."""
    _validate_input_arguments(arguments, bool(arguments.texts), "IMAGE TEXT...")
    if arguments.cases:
        return _print_records(
            batch.ground_cases(Pipeline(options), arguments.cases), arguments.json
        )
    image, pipeline = read_image(arguments.image), Pipeline(options)
    commands = [pipeline.parse(text) for text in arguments.texts]
    scene = pipeline.see(image)
    answers = [pipeline.ground(scene, command) for command in commands]
    _print_records(map(serialize_answer, answers), arguments.json)
    if arguments.save:
        from ros_refexp.core.visualization import draw_answers, draw_attention

        attention_maps = [answer.attention for answer in answers if answer.attention is not None]
        if arguments.attention and attention_maps:
            attention = np.concatenate(attention_maps)
            image = draw_attention(image, attention[:, :4], attention[:, 4])
        text_answers = list(zip(arguments.texts, answers, strict=True))
        write_image(arguments.save, draw_answers(image, text_answers))
    return 0


def run_describe(arguments: Namespace, options: Options) -> int:
    """Describe one object or all in the image, or each row of `--cases`."""
    _validate_input_arguments(arguments, True, "IMAGE")
    if arguments.cases:
        return _print_records(
            batch.describe_cases(Pipeline(options), arguments.cases), arguments.json
        )
    image, pipeline = read_image(arguments.image), Pipeline(options)
    descriptions = pipeline.describe(pipeline.see(image), arguments.box and Box(*arguments.box))
    _print_records(map(serialize_description, descriptions), arguments.json)
    if not descriptions:
        logger.info("I see no objects in %s.", arguments.image)
    if arguments.save:
        from ros_refexp.core.visualization import draw_descriptions

        write_image(arguments.save, draw_descriptions(image, descriptions))
    return 0


def run_build(arguments: Namespace, options: Options) -> int:
    """Compile the engines ahead of their first use."""
    if arguments.export_only:
        checkpoint_path = options.weights or DEFAULT_GROUNDER_PATH
        print(export_graphs(checkpoint_path, options.encoder, options.cache))
    else:
        print(Pipeline(options).backend)
    return 0


def run_doctor(arguments: Namespace, options: Options) -> int:
    """Diagnose this machine and its topics."""
    with defer_interrupts():
        from ros_refexp.ros.doctor import report

    return report.run_doctor(options, arguments.node)


def run_train(arguments: Namespace, options: Options) -> int:
    """Train the model that `--model` selects, and print the path of its checkpoint."""
    config = build_config(TrainingConfig, arguments)
    check_model_options(arguments.model, options)
    with defer_interrupts():
        import torch

        from ros_refexp.training.datasets.jsonl_reader import read_corpus
        from ros_refexp.training.grounder.trainer import train_grounder
        from ros_refexp.training.language.trainer import train_tagger
        from ros_refexp.training.namer.trainer import train_namer
        from ros_refexp.training.speaker.trainer import train_speaker

    if options.threads > 0:
        torch.set_num_threads(options.threads)
    load_corpus = partial(read_corpus, arguments.data, arguments.photos, arguments.instances)
    trainers: dict[str, Callable[[], Path]] = {
        "grounder": lambda: train_grounder(load_corpus(), config, options),
        "speaker": lambda: train_speaker(
            load_corpus(), config, options, SPEAKER_VARIANTS[arguments.variant]
        ),
        "namer": lambda: train_namer(load_corpus(), config.out, options),
        "tagger": lambda: train_tagger(arguments.data, config),
    }
    print(trainers[arguments.model]())
    return 0


def run_evaluate(arguments: Namespace, options: Options) -> int:
    """Score the pipeline on labeled cases."""
    from ros_refexp.training.datasets.jsonl_reader import read_corpus
    from ros_refexp.training.evaluation.metrics import compute_metrics, compute_parser_metric
    from ros_refexp.training.evaluation.report import format_markdown_table, write_report
    from ros_refexp.training.evaluation.runner import run_cases, select_cases
    from ros_refexp.training.language.huric import is_huric_file

    huric_paths = list(filter(is_huric_file, arguments.data))
    metrics = [compute_parser_metric(path, options) for path in huric_paths]
    if case_paths := [path for path in arguments.data if path not in huric_paths]:
        corpus = read_corpus(case_paths, arguments.photos, arguments.instances)
        cases, pipeline = select_cases(corpus, arguments.split), Pipeline(options)
        results = run_cases(pipeline, corpus, cases, arguments.mirror)
        metrics += compute_metrics(results)
        if arguments.report:
            write_report(arguments.report, pipeline.backend, corpus, results)
    if arguments.json:
        print(json.dumps([metric.to_record() for metric in metrics]))
    else:
        print(format_markdown_table(metrics))
    return 0
