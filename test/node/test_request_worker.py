"""Job ordering and cancellation in `RequestWorker`."""

from threading import Event

import pytest

from ros_refexp.core.common.results import Status
from ros_refexp.ros.common.diagnostics import Diagnostics
from ros_refexp.ros.common.job import Job
from ros_refexp.ros.requests.request_worker import RequestWorker


class BlockedWorker:
    """A worker whose first job, a query, blocks until `release_and_close` is called."""

    def __init__(self):
        self.worker, self.responses = RequestWorker(Diagnostics()), []
        started, self._released = Event(), Event()
        self.submit_job("running", False, lambda: started.set() or self._released.wait())
        started.wait()

    def submit_job(self, name, changes_target, compute=lambda: None):
        def execute(job):
            compute()
            job.claim()
            self.responses.append(name)

        self.worker.submit(
            Job(execute, lambda status, _: self.responses.append(status), changes_target)
        )

    def release_and_close(self):
        self._released.set()
        self.worker.close()
        return self.responses


def test_worker_runs_target_jobs_before_queries_and_rejects_a_job_that_raises():
    blocked_worker = BlockedWorker()
    blocked_worker.submit_job("query", False)
    blocked_worker.submit_job("failing", True, lambda: 1 / 0)
    blocked_worker.submit_job("target", True)
    assert blocked_worker.release_and_close() == ["running", Status.NO_IMAGE, "target", "query"]


@pytest.mark.parametrize(
    ("include_queries", "expected"),
    [(True, [Status.NOT_FOUND] * 3), (False, [Status.NOT_FOUND, "running", "query"])],
)
def test_rejected_pending_jobs_respond_exactly_once(include_queries, expected):
    blocked_worker = BlockedWorker()
    blocked_worker.submit_job("query", False)
    blocked_worker.submit_job("target", True)
    for job in blocked_worker.worker.take_pending_jobs(include_queries):
        job.reject(Status.NOT_FOUND, "cancelled")
    assert blocked_worker.release_and_close() == expected
