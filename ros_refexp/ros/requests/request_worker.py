"""The request thread. Every submitted job gets exactly one response."""

from collections import deque
from threading import Condition, Thread
from time import monotonic

from ros_refexp.core.common.errors import InputError, ModelError
from ros_refexp.core.common.results import Status
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.job import Job, JobCancelledError
from ros_refexp.ros.common.limits import QUEUE_DEPTH, NoImageError


class RequestWorker:
    """Runs jobs one at a time. Jobs with `changes_target` have their own queue, and priority."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._target_jobs: deque[Job] = deque()
        self._query_jobs: deque[Job] = deque()
        self._running_job: Job | None = None
        self._condition, self._is_closing = Condition(), False
        self._thread = Thread(target=self._run, name="requests", daemon=True)
        self._thread.start()

    @property
    def queued_count(self) -> int:
        """The total length of both queues."""
        return len(self._target_jobs) + len(self._query_jobs)

    def submit(self, job: Job) -> None:
        """Queue `job`, or reject it at once if its queue is full."""
        self._diagnostics.record_event("requests")
        queue = self._target_jobs if job.changes_target else self._query_jobs
        with self._condition:
            if len(queue) < QUEUE_DEPTH:
                queue.append(job)
                self._condition.notify()
                return
        reason = f"{QUEUE_DEPTH} requests are waiting, which is the limit: lower the request rate"
        self._diagnostics.report_warning("requests", reason)
        job.reject(Status.BAD_REQUEST, reason)

    def take_pending_jobs(self, include_queries: bool = True) -> list[Job]:
        """Dequeue and return the pending jobs, the running one first. The caller rejects them."""
        with self._condition:
            running_job = self._running_job
            jobs = (
                [running_job]
                if running_job and (running_job.changes_target or include_queries)
                else []
            )
            for queue in [self._target_jobs, *[self._query_jobs] * include_queries]:
                jobs += queue
                queue.clear()
        return jobs

    def close(self) -> None:
        """Finish the queued jobs, and stop the thread."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()

    def _wait_for_job(self) -> Job | None:
        with self._condition:
            self._running_job = None
            self._condition.wait_for(lambda: self.queued_count or self._is_closing)
            if self.queued_count:
                self._running_job = (self._target_jobs or self._query_jobs).popleft()
            return self._running_job

    def _run(self) -> None:
        while job := self._wait_for_job():
            try:
                self._execute_job(job)
            except Exception as error:
                self._diagnostics.report_warning(
                    "requests", f"a response was not sent: {error!r}", error
                )
            self._diagnostics.record_event("request latency", monotonic() - job.arrival_time)

    def _execute_job(self, job: Job) -> None:
        try:
            job.execute(job)
        except JobCancelledError:
            pass
        except InputError as error:
            job.reject(Status.BAD_REQUEST, str(error))
        except (NoImageError, ModelError) as error:
            job.reject(Status.NO_IMAGE, str(error))
        except Exception as error:
            reason = f"internal error, please report it: {error!r}"
            self._diagnostics.report_warning("requests", reason, error)
            job.reject(Status.NO_IMAGE, reason)
