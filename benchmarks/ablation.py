"""Repeat SSG's loss ablation with the paper's head architecture, in short runs.

Pass the RefCOCO files, `--photos` and `--instances`, as for `refexp train`.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ros_refexp.pipeline import Options, Pipeline, Scene, read_image
from ros_refexp.training.datasets.corpus import Case
from ros_refexp.training.datasets.jsonl_reader import read_corpus
from ros_refexp.training.evaluation.runner import CaseResult, select_cases
from ros_refexp.training.grounder.trainer import fit_grounder
from ros_refexp.training.settings import TrainingConfig
from ros_refexp.training.training_data import prepare_training_data

TEST_SPLITS = [
    (source, split) for source in ("refcoco", "refcocoplus") for split in ("testA", "testB")
]
"""The (source, split) of each table column."""
PUBLISHED_ACCURACIES = {
    ("loc",): (72.9, 64.0, 23.0, 16.5),
    ("loc", "conf"): (73.4, 64.4, 58.2, 43.6),
    ("loc", "conf", "att"): (75.2, 65.8, 61.4, 46.5),
    ("loc", "conf", "att", "attr"): (76.5, 67.5, 62.1, 49.3),
}
"""Accuracy in percent on `TEST_SPLITS` for each set of losses: Chen et al. 2018, table 1."""


def measure_accuracy(pipeline: Pipeline, scenes: dict[str, Scene], cases: list[Case]) -> float:
    """Return the fraction of `cases` whose top candidate is correct."""
    results = [CaseResult(case, pipeline.ground(scenes[case.image], case.text)) for case in cases]
    return float(np.mean([result.is_top_candidate_correct for result in results]))


def main() -> None:
    """Train one head for each set of losses, and print its accuracy beside the paper's."""
    parser = argparse.ArgumentParser(description="Repeat SSG's loss ablation.")
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--photos", type=Path, action="append", default=[])
    parser.add_argument("--instances", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--width", type=int, default=64)
    arguments = parser.parse_args()

    corpus = read_corpus(arguments.data, arguments.photos, arguments.instances)
    options = Options(closer_look=False)
    training_data = prepare_training_data(corpus, options)
    cases = select_cases(corpus, ["testA", "testB"])
    cases_by_split = [
        [case for case in cases if (case.source, case.split) == column] for column in TEST_SPLITS
    ]
    with Pipeline(options) as default_pipeline:
        scenes = {
            image: default_pipeline.see(read_image(corpus.image_paths[image]))
            for image in {case.image for case in cases}
        }

    column_titles = (
        f"{' '.join(name)} ({len(split_cases)})"
        for name, split_cases in zip(TEST_SPLITS, cases_by_split, strict=True)
    )
    print("| Losses |", " | ".join(column_titles), "|\n" + "|---" * 5 + "|")
    for losses, published_accuracies in PUBLISHED_ACCURACIES.items():
        with TemporaryDirectory() as output_directory:
            steps = arguments.steps
            config = TrainingConfig(
                Path(output_directory), "paper", arguments.width, losses, steps=steps
            )
            weights_path = fit_grounder(training_data, replace(config, check_every=steps), options)
            with Pipeline(replace(options, weights=weights_path)) as pipeline:
                accuracies = [
                    measure_accuracy(pipeline, scenes, split_cases)
                    for split_cases in cases_by_split
                ]
        table_cells = (
            f"{100 * accuracy:.1f} ({published_accuracy})"
            for accuracy, published_accuracy in zip(accuracies, published_accuracies, strict=True)
        )
        print("|", " + ".join(losses), "|", " | ".join(table_cells), "|", flush=True)


if __name__ == "__main__":
    main()
