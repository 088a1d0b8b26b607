"""Rates, latencies and recent warnings, for `/diagnostics` and the log."""

import logging
import re
from collections import deque
from statistics import median
from threading import Lock
from time import monotonic

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

_WINDOW_S = 5.0
"""The window for rates and latencies, and the time for which a warning is reported."""
_RATE_KEYS = ("frames received", "frames taken up", "frames encoded", "depth received", "requests")
"""The events that are reported as a total and a rate."""
_LATENCY_KEYS = ("frame latency", "request latency")
"""The events that are reported as a median duration."""

_log = logging.getLogger(__name__)


class Diagnostics:
    """Collects events and warnings. Thread-safe."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._events: dict[str, deque[tuple[float, float]]] = {
            name: deque(maxlen=2048) for name in _RATE_KEYS + _LATENCY_KEYS
        }
        self._totals = dict.fromkeys(_RATE_KEYS + _LATENCY_KEYS, 0)
        self._warnings: dict[str, tuple[float, str]] = {}
        self._logged_patterns: deque[str] = deque(maxlen=64)

    def record_event(self, name: str, duration_s: float = 0.0) -> None:
        """Record one event under the key `name`. A latency event has a `duration_s`."""
        with self._lock:
            self._events[name].append((monotonic(), duration_s))
            self._totals[name] += 1

    def report_warning(self, source: str, message: str, error: Exception | None = None) -> None:
        """Set the warning of `source`. Each text is logged once, with the traceback of `error`."""
        pattern = re.sub(r"\d+", "", message)  # Texts that differ only in numbers count as one.
        with self._lock:
            self._warnings[source] = monotonic(), message
            if pattern not in self._logged_patterns:
                self._logged_patterns.append(pattern)
                _log.warning(message, exc_info=error)

    def get_warning(self, source: str) -> str:
        """Return the warning of `source`, or "" if it has none or it has expired."""
        timestamp, message = self._warnings.get(source, (0.0, ""))
        return message if monotonic() - timestamp < _WINDOW_S else ""

    def build_status(
        self, name: str, error: str, warning: str, extra_values: dict[str, str]
    ) -> DiagnosticStatus:
        """Return the status. Its message is `error` or else the recent warnings and `warning`."""
        now = monotonic()
        with self._lock:
            durations = {
                key: [duration_s for timestamp, duration_s in events if now - timestamp < _WINDOW_S]
                for key, events in self._events.items()
            }
            recent_warnings = [self.get_warning(source) for source in self._warnings]
        values = dict(extra_values)
        for key in _RATE_KEYS:
            values[key] = str(self._totals[key])
            values[f"{key} (Hz)"] = f"{len(durations[key]) / _WINDOW_S:.1f}"
        for key in _LATENCY_KEYS:
            values[f"{key} (ms)"] = f"{1000 * median(durations[key]):.0f}" if durations[key] else ""
        warning_text = "; ".join(filter(None, [*recent_warnings, warning]))
        level = DiagnosticStatus.WARN if warning_text else DiagnosticStatus.OK
        return DiagnosticStatus(
            level=DiagnosticStatus.ERROR if error else level,
            name=name,
            hardware_id=name,
            message=error or warning_text or "running",
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
