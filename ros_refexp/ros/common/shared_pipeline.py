"""The pipeline, shared by the two workers and reloaded after an engine fault."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition, Event
from time import monotonic

from ros_refexp.core.common.errors import ModelError
from ros_refexp.pipeline import Options, Pipeline
from ros_refexp.ros.common import allocator
from ros_refexp.ros.common.limits import NoImageError

_RELOAD_PERIOD_S = 5.0
"""The minimum time between two attempts to reload the engines."""

_log = logging.getLogger(__name__)


class SharedPipeline:
    """Counts the pipeline's users, so that it is closed or replaced only when it has none.

    No lock is held while the pipeline runs. Acquisitions must not be nested.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._condition = Condition()
        self._user_count = 0
        self._is_closed = False
        self._next_reload_time = 0.0
        self._request_idle = Event()
        self._request_idle.set()
        self.fault = ""
        """The last engine error, until the engines have been reloaded."""
        self.pipeline = Pipeline(options)

    @contextmanager
    def acquire_for_encoding(self) -> Iterator[Pipeline]:
        """Acquire the pipeline to encode an image."""
        if self.fault:
            self._reload_pipeline()
        with self._condition:
            if self._is_closed:
                raise NoImageError("the node has been cleaned up")
            if self.fault:
                raise ModelError(self.fault)
            self._user_count += 1
        try:
            yield self.pipeline
        except ModelError as error:
            self.fault = f"engine fault, so the engines are being loaded again: {error}"
            _log.error(self.fault)
            raise ModelError(self.fault) from error
        finally:
            self._release_pipeline()

    @contextmanager
    def acquire_for_request(self) -> Iterator[Pipeline]:
        """Acquire the pipeline to parse, ground or describe. For the request thread only."""
        self._request_idle.clear()
        try:
            with self.acquire_for_encoding() as pipeline:
                yield pipeline
        finally:
            self._request_idle.set()

    def wait_for_request(self, timeout: float) -> None:
        """Block until the active request ends or `timeout` expires, so that it has all cores."""
        self._request_idle.wait(timeout)

    def close(self) -> None:
        """Free the engines now or, if they are in use, when their last user ends."""
        with self._condition:
            self._is_closed = True
            self._user_count += 1
        self._release_pipeline()

    def _release_pipeline(self) -> None:
        with self._condition:
            self._user_count -= 1
            is_last_user = self._is_closed and not self._user_count
            self._condition.notify_all()
        if is_last_user:
            self.pipeline.close()
            allocator.trim_heap()

    def _reload_pipeline(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: not (self.fault and self._user_count))
            if not self.fault or self._is_closed or monotonic() < self._next_reload_time:
                return
            self._user_count += 1
        try:
            self.pipeline.close()
            self.pipeline, self.fault = Pipeline(self._options), ""
            _log.info("recovered from the engine fault")
        except ModelError as error:
            self.fault = f"engine fault, and the engines will not load again: {error}"
            _log.error(self.fault)
        finally:
            self._next_reload_time = monotonic() + _RELOAD_PERIOD_S
            self._release_pipeline()
