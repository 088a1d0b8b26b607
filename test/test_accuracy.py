"""The metrics in docs/accuracy.md, measured again on this machine's backend."""

import json
import re
from pathlib import Path

import pytest

from ros_refexp.cli import main
from ros_refexp.training.datasets.jsonl_reader import read_corpus
from ros_refexp.training.evaluation.metrics import compute_metrics
from ros_refexp.training.evaluation.runner import run_cases, select_cases

ACCURACY_PAGE = (Path(__file__).parents[1] / "docs" / "accuracy.md").read_text(encoding="utf-8")
TABLETOP_METRIC_NAMES = {
    "Best guess right": "best guess right",
    **{
        f"by {kind}": f"best guess right: {kind}"
        for kind in ("name", "colour", "position", "relation", "size")
    },
    "FOUND answers that are right": "FOUND answers that are right",
    "One object meant: FOUND and right": "found cases: FOUND and right",
    "Ambiguous, and called AMBIGUOUS": "ambiguous cases called AMBIGUOUS",
    "Absent, and called NOT_FOUND": "not_found cases called NOT_FOUND",
    "Mirrored photo and words give the mirrored guess": "mirrored case gives the mirrored guess",
    "The same, of the FOUND answers": "mirrored case gives the mirrored guess: FOUND answers",
}
REFCOCO_SOURCES = {
    "RefCOCO, all": "refcoco",
    "RefCOCO+, all": "refcocoplus",
    "RefCOCOg (UMD), all": "refcocog",
}
REFCOCO_IMAGE_STRIDE = 8


def read_published_metrics(heading):
    """Return `{label: (percent, low, high)}` for the table under `heading`."""
    section = ACCURACY_PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    row_pattern = r"^\| (.+?) \| [\d,]+ \| \**([\d.]+)\** \| (\d+) to (\d+) \|"
    rows = re.findall(row_pattern, section, re.MULTILINE)
    return {label: tuple(map(float, numbers)) for label, *numbers in rows}


def test_accuracy_page_rows_match_known_metrics():
    assert read_published_metrics("Requests to a robot").keys() == TABLETOP_METRIC_NAMES.keys()
    assert read_published_metrics("RefCOCO").keys() >= REFCOCO_SOURCES.keys()


def test_tabletop_metrics_are_within_published_intervals(data_directory, capsys):
    assert (
        main(["evaluate", str(data_directory / "tabletop" / "cases.jsonl"), "--mirror", "--json"])
        == 0
    )
    measured = {
        metric["measure"]: metric["percent"] for metric in json.loads(capsys.readouterr().out)
    }
    outliers = {
        label: percent
        for label, (_, low, high) in read_published_metrics("Requests to a robot").items()
        if not low <= round(percent := measured[TABLETOP_METRIC_NAMES[label]]) <= high
    }
    assert outliers == {}


@pytest.fixture(scope="module")
def refcoco_sample_metrics(data_directory, pipeline):
    """The whole set takes too long for CI, so this scores a fixed sample of its images."""
    paths = [data_directory / f"{source}.jsonl.gz" for source in REFCOCO_SOURCES.values()]
    corpus = read_corpus(paths, [data_directory / "photos"], None)
    cases = select_cases(corpus, None)
    images = set(sorted({case.image for case in cases})[::REFCOCO_IMAGE_STRIDE])
    results = run_cases(pipeline, corpus, [case for case in cases if case.image in images])
    return {
        metric.source: metric
        for metric in compute_metrics(results)
        if metric.measure == "best guess right"
    }


@pytest.mark.parametrize(("label", "source"), REFCOCO_SOURCES.items())
def test_published_refcoco_accuracy_is_within_sample_interval(
    refcoco_sample_metrics, label, source
):
    low, high = refcoco_sample_metrics[source].interval
    assert low <= read_published_metrics("RefCOCO")[label][0] <= high
