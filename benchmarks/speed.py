"""Time every feature side by side with OWL-ViT, and print tables in Markdown.

    python benchmarks/speed.py [--cases cases.jsonl] [--plot speed.png]

Each round times the baselines, the Python API, the command line and a newly started node, so that
drift in the machine's speed affects them equally. Run it on an otherwise idle machine.
"""

import argparse
import json
import logging
import sys
from collections import defaultdict
from pathlib import Path

from speed_inputs import SIZES, Samples, read_requests
from speed_node import time_node
from speed_peers import Baselines
from speed_python import time_cli, time_python
from speed_report import format_report, write_plot

from ros_refexp.engines.backends.selection import BACKENDS
from ros_refexp.pipeline import Options, Pipeline
from ros_refexp.ros.testing.node_process import init_isolated_ros


def main() -> None:
    """Run the rounds, and print the report."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_argument = parser.add_argument
    add_argument(
        "--cases", type=Path, help="requests, as for `refexp evaluate`; default: a few built in"
    )
    add_argument("--backend", choices=BACKENDS, default="auto")
    add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    add_argument("--quick", action="store_true", help="run one round, two sizes and two images")
    add_argument("--plot", type=Path, metavar="IMAGE", help="plot the comparison")
    add_argument("--samples", type=Path, metavar="FILE", help="write every measurement as JSON")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.WARNING)

    round_count, sizes, image_requests = arguments.rounds, SIZES, read_requests(arguments.cases)
    if arguments.quick:
        round_count, sizes, image_requests = 1, SIZES[1:3], image_requests[:2]
    samples: Samples = defaultdict(list)
    with Pipeline(Options(backend=arguments.backend)) as pipeline, init_isolated_ros():
        baselines = Baselines(pipeline, arguments.backend)
        for round_index in range(round_count):
            print(f"Round {round_index + 1} of {round_count}", file=sys.stderr)
            subset = image_requests[round_index::round_count] or image_requests
            baselines.time_frames(samples)
            time_python(samples, pipeline, sizes, subset)
            time_cli(samples, arguments.backend, sizes)
            baselines.time_frames(samples)
            time_node(samples, arguments.backend, sizes, subset)
            if arguments.samples:
                arguments.samples.write_text(json.dumps(samples))
    print(format_report(samples, f"We run on {pipeline.backend}. {baselines.summary}"))
    if arguments.plot:
        write_plot(samples, arguments.plot)


if __name__ == "__main__":
    main()
