"""Run `EngineBuilder` in a child process.

Export and compilation allocate gigabytes and never release them, so they must not run in the node's
process.
"""

import json
import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence

from ros_refexp.core.common.errors import ModelError, RefexpError
from ros_refexp.engines.backends.selection import select_backend
from ros_refexp.engines.common.graphs import GraphSpec
from ros_refexp.engines.compilation.builder import EngineBuilder

log = logging.getLogger("ros_refexp")


def build_in_subprocess(
    builder: EngineBuilder, graphs: Sequence[GraphSpec], backend_name: str | None
) -> None:
    """Build engines in a child process and relay its log. With no `backend_name`, only export."""
    start_time = time.monotonic()
    script = f"from {__name__} import run_child_process; run_child_process()"
    command = [sys.executable, "-c", script]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as stderr_file,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=stderr_file, env=environment
        ) as child,
    ):
        assert child.stdin is not None
        assert child.stdout is not None
        try:
            pickle.dump((builder, graphs, backend_name), child.stdin)
            child.stdin.flush()
            for level, message in map(json.loads, child.stdout):
                if level >= logging.ERROR:
                    raise ModelError(message)
                log.log(level, "%s", message)
            exit_status = child.wait()
        finally:
            child.kill()
        if exit_status:
            stderr_file.seek(0)
            raise ModelError(
                f"The engine build exited with status {exit_status}; it needs 3 GB of free memory. "
                f"Its last output:\n{stderr_file.read()[-2000:].decode(errors='replace')}"
            )
    log.info("Built in %.0f s and cached in %s", time.monotonic() - start_time, builder.cache)


def run_child_process() -> None:
    """Read the arguments of `build_in_subprocess` from standard input and run the build."""
    _forward_logs_to_parent()
    builder, graphs, backend_name = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        backend = select_backend(backend_name, threads=0)[0] if backend_name else None
        for graph in graphs:
            builder.compile_graph(graph, backend) if backend else builder.export_graph(graph)
    except RefexpError as error:
        log.error("%s", error)
    except ModuleNotFoundError as error:
        log.error(
            "Building engines needs %s: install the packages in requirements/runtime.txt.",
            error.name,
        )


def _forward_logs_to_parent() -> None:
    """Reserve standard output for JSON log records, and redirect other output to standard error."""

    class JsonFormatter(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return json.dumps([record.levelno, record.getMessage()])

    handler = logging.StreamHandler(os.fdopen(os.dup(1), "w"))
    handler.setFormatter(JsonFormatter())
    os.dup2(2, 1)
    log.addHandler(handler)
    log.setLevel(logging.INFO)


def _exit_with_parent() -> None:
    os.read(0, 1)  # It returns when the parent's end of the pipe closes.
    os._exit(1)
