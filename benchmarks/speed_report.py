"""Turn the speed benchmark's samples into tables and a plot."""

import os
import platform
from pathlib import Path

import numpy as np
from speed_inputs import Samples
from speed_node import FRAME_PERIOD_KEY, LATENCY_KEY, MEMORY_KEY, REQUEST_KEY, STARTUP_KEY
from speed_peers import COMPILED_KEY, PIPELINE_KEY, STOCK_KEY
from speed_python import DESCRIBE_ALL_KEY, DESCRIBE_ONE_KEY, FINE_GRID_KEY, OVERHEAD_STAGES

FULL_HD = "1920x1080"
"""The image size at which overhead is reported."""


def format_report(samples: Samples, configuration: str) -> str:
    """Return Markdown tables of the performance targets and of every measurement."""
    core_count = len(os.sched_getaffinity(0))
    machine = f"{platform.machine()}, {core_count} cores, Python {platform.python_version()}."
    summary_rows = [_format_summary_row(name, values) for name, values in samples.items()]
    return "\n\n".join(
        [
            f"{machine} {configuration}",
            _format_table(
                ("Measure", "Measured", "Target on a CPU", "Met"), _build_target_rows(samples)
            ),
            _format_table(
                ("Measure, in ms unless it says", "Median", "95th percentile", "n"),
                sorted(summary_rows),
            ),
        ]
    )


def write_plot(samples: Samples, path: Path) -> None:
    """Write a bar chart of the median frame times and request latency to `path`."""
    from matplotlib.figure import Figure

    bars = {
        "Stock OWL-ViT: a frame, or new words": STOCK_KEY,
        "Compiled OWL-ViT: a frame": COMPILED_KEY,
        "ros_refexp node: a frame": FRAME_PERIOD_KEY,
        "ros_refexp node: new words": REQUEST_KEY.format("moving"),
    }
    times_ms = [1000 * np.median(samples[name]) for name in bars.values()]
    figure = Figure((7.5, 2.4), layout="constrained")
    axes = figure.subplots()
    bar_container = axes.barh(list(bars), times_ms, color=["0.65", "0.65", "#1565c0", "#1565c0"])
    axes.bar_label(bar_container, fmt="%.0f ms", padding=4)
    axes.set(
        xlabel="median milliseconds, 640x480 (shorter is better)", xlim=(0, 1.15 * max(times_ms))
    )
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _build_target_rows(samples: Samples) -> list[tuple[str, ...]]:
    def compute_median(name: str) -> float:
        return float(np.median(samples[name]))

    baseline_s = min(compute_median(STOCK_KEY), compute_median(COMPILED_KEY))

    def build_rate_row(title: str, name: str) -> tuple[str, ...]:
        ratio = baseline_s / compute_median(name)
        return (
            title,
            f"{1 / compute_median(name):.1f} a second, {ratio:.2f}x the peer",
            "4x",
            _format_verdict(ratio >= 4),
        )

    def build_fraction_row(title: str, duration_s: float, limit: float) -> tuple[str, ...]:
        measured = f"{1000 * duration_s:.0f} ms, {duration_s / baseline_s:.3f} of the peer's frame"
        return title, measured, f"{limit:g}", _format_verdict(duration_s <= limit * baseline_s)

    def build_limit_row(title: str, value: float, limit: float, unit: str) -> tuple[str, ...]:
        return title, f"{value:.1f} {unit}", f"{limit:g} {unit}", _format_verdict(value <= limit)

    request_times = samples[REQUEST_KEY.format("moving")]
    overhead_s = sum(compute_median(f"Python: {stage} {FULL_HD}") for stage in OVERHEAD_STAGES)
    latency_s = compute_median(LATENCY_KEY.format(FULL_HD))
    encode_s = compute_median(f"Python: see {FULL_HD}")
    return [
        ("The peer's frame", f"{1000 * baseline_s:.1f} ms", "", ""),
        build_rate_row("Frames encoded through the node, moving 640x480 video", FRAME_PERIOD_KEY),
        build_rate_row("Frames encoded through `see`", PIPELINE_KEY),
        build_fraction_row(
            "New words to `target`, median, moving video", float(np.median(request_times)), 0.05
        ),
        build_fraction_row(
            "The same, 95th percentile", float(np.percentile(request_times, 95)), 1.2
        ),
        build_fraction_row(
            "The same, median, still scene", compute_median(REQUEST_KEY.format("still")), 0.05
        ),
        ("Requests that take a closer look", f"{np.mean(samples[FINE_GRID_KEY]):.0f}%", "", ""),
        build_limit_row(
            "Overhead at 1080p: decode, resize, depth and pose", 1000 * overhead_s, 10, "ms"
        ),
        (
            "All that the node adds to `see` at 1080p, transport and tracking included",
            f"{1000 * (latency_s - encode_s):.0f} ms",
            *("", ""),
        ),
        build_limit_row(
            "Start to first answer, engines cached", compute_median(STARTUP_KEY), 5, "s"
        ),
        build_limit_row("Peak memory of the node", max(samples[MEMORY_KEY]), 1000, "MB"),
        build_fraction_row("Describe one object", compute_median(DESCRIBE_ONE_KEY), 0.2),
        build_fraction_row("Describe about 20 objects", compute_median(DESCRIBE_ALL_KEY), 2),
    ]


def _format_verdict(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def _format_summary_row(name: str, values: list[float]) -> tuple[str, ...]:
    if name == FINE_GRID_KEY:
        return name, f"{np.mean(values):.0f} (the mean)", "", str(len(values))
    scale = 1 if name.endswith(")") else 1000
    return name, *(f"{scale * v:.1f}" for v in np.percentile(values, [50, 95])), str(len(values))


def _format_table(heading: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ("---",) * len(heading), *rows])
