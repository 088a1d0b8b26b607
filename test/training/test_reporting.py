"""Tests of Markdown reports and progress output."""

import html
import io
import sys
from itertools import count

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ros_refexp.training import progress
from ros_refexp.training.evaluation.metrics import Metric
from ros_refexp.training.evaluation.report import format_markdown_table

MARKUP_FRAGMENTS = [
    "|",
    "\\",
    "`",
    "*",
    "_",
    "<b>",
    "&amp;",
    "[a](b)",
    "![a](b)",
    "~~",
    "a",
    "http://a.b",
]


@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1).map("".join))
@example("left|right")
@example("<script>alert(1)</script>")
def test_format_markdown_table_with_markup_renders_literal_text(text):
    renderer = pytest.importorskip("markdown_it").MarkdownIt("js-default", {"html": True})
    rendered = renderer.render(format_markdown_table([Metric(text, text, 1, 2)]))
    assert rendered.count(f"<td>{html.escape(text, quote=False)}</td>") == 2
    assert "<td>50.0</td>" in rendered


def test_format_markdown_table_escapes_control_characters_and_surrogates():
    table = format_markdown_table([Metric("set", "a\nb\x1b[2J\ud800", 1, 2)])
    assert [line.isprintable() for line in table.splitlines()] == [True] * 3


def test_track_progress_on_pipe_prints_one_line_per_interval(monkeypatch, capsys):
    monkeypatch.setattr(progress, "monotonic", count().__next__)
    items = range(int(3.5 * progress.LINE_INTERVAL_S))
    assert list(progress.track_progress(items, "Training", lambda: "loss=1")) == list(items)
    output = capsys.readouterr().err
    assert "\r" not in output
    assert [" 30/105 " in line for line in output.splitlines()] == [True, False, False]
    assert output.count("loss=1") == 3


def test_track_progress_on_terminal_draws_bar(monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_BAR_DELAY_S", 0)
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    assert list(progress.track_progress(range(3), "Training")) == [0, 1, 2]
    assert "\rTraining:" in terminal.getvalue()
