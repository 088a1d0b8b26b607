"""Accuracy metrics with confidence intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from math import sqrt
from pathlib import Path
from typing import Any

from ros_refexp.core.common.results import Status
from ros_refexp.core.language.mirroring import swap_left_right
from ros_refexp.core.language.parser import Parser
from ros_refexp.pipeline import Options
from ros_refexp.training.datasets.corpus import TRAIN_SPLIT
from ros_refexp.training.evaluation.runner import CaseResult
from ros_refexp.training.language import huric

_Z_SCORE_95 = 1.96
"""Standard normal quantile of a two-sided 95% interval."""


@dataclass(frozen=True)
class Metric:
    """The number of `hits` among a source's `cases` for one `measure`. Fields are JSON keys."""

    source: str
    measure: str
    hits: int
    cases: int

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval of `hits / cases`, in percent."""
        center = self.hits + _Z_SCORE_95**2 / 2
        half_width = _Z_SCORE_95 * sqrt(
            self.hits * (1 - self.hits / self.cases) + _Z_SCORE_95**2 / 4
        )
        scale = 100 / (self.cases + _Z_SCORE_95**2)
        return (center - half_width) * scale, (center + half_width) * scale

    def to_record(self) -> dict[str, Any]:
        """Return the fields, the percentage and the interval as a JSON-serializable dict."""
        return asdict(self) | {"percent": 100 * self.hits / self.cases, "interval": self.interval}


def _evaluate_measures(result: CaseResult) -> Iterator[tuple[str, bool]]:
    """Yield the name of each measure that applies to `result`, and whether it is a hit."""
    case, status = result.case, result.answer.status
    if result.expected_status is Status.FOUND:
        yield "best guess right", result.is_top_candidate_correct
        for group in filter(None, (case.kind, "" if case.split == TRAIN_SPLIT else case.split)):
            yield f"best guess right: {group}", result.is_top_candidate_correct
        yield "found cases: FOUND and right", result.is_correct
        yield "found cases: took a closer look", result.answer.used_fine_grid
    else:
        yield (
            f"{result.expected_status.name.lower()} cases called {result.expected_status.name}",
            result.is_correct,
        )
    if status is Status.FOUND:
        yield "FOUND answers that are right", result.is_correct
    if result.is_mirror_consistent is not None:
        yield "mirrored case gives the mirrored guess", result.is_mirror_consistent
        if status is Status.FOUND:
            yield (
                "mirrored case gives the mirrored guess: FOUND answers",
                result.is_mirror_consistent,
            )
        if swap_left_right(case.text) != case.text:
            yield (
                "mirrored case gives the mirrored guess: with left or right",
                result.is_mirror_consistent,
            )


def compute_metrics(results: Sequence[CaseResult]) -> list[Metric]:
    """Aggregate `results` into one metric per source and measure, sorted by both."""
    outcomes: dict[tuple[str, str], list[bool]] = {}
    for result in results:
        for name, is_hit in _evaluate_measures(result):
            outcomes.setdefault((result.case.source, name), []).append(is_hit)
    sorted_keys = sorted(outcomes, key=lambda key: (key[0], key[1].lower()))
    return [Metric(*key, sum(outcomes[key]), len(outcomes[key])) for key in sorted_keys]


def compute_parser_metric(path: Path, options: Options) -> Metric:
    """Score the parser on the held-out half of a HuRIC file."""
    failed_sentences, command_count = huric.evaluate_parser(path, Parser(options.tagger))
    return Metric(
        path.stem,
        "the Theme's head noun is the target's",
        command_count - len(failed_sentences),
        command_count,
    )
