"""What clients do with jobs."""

from __future__ import annotations

import asyncio
import builtins
import time
from dataclasses import asdict
from typing import get_args

from starlette.concurrency import run_in_threadpool

from tilewright.compiler.arguments import budget_seconds
from tilewright.db.account import Account, Speedup
from tilewright.db.job_queue import OPEN, JobQueue, Json, State, Submission
from tilewright.service.errors import RefusalError
from tilewright.service.fleet import Fleet
from tilewright.service.messages import JobEvent, JobEvents, JobRequest, QueuedJob
from tilewright.service.runner import Runner
from tilewright.service.uploads import Uploads

MOST_EVENTS = 1000  # In one answer.

_GLANCE_SECONDS = 0.2


class Jobs:
    def __init__(self, queue: JobQueue, uploads: Uploads, fleet: Fleet, runner: Runner) -> None:
        self._queue, self._uploads, self._fleet, self._runner = queue, uploads, fleet, runner

    def submit(self, request: JobRequest) -> QueuedJob:
        """The model itself is first opened by the job's own process."""
        target = self._fleet.target_for(request.target)
        for digest in sorted(request.uploads):
            if self._uploads.find(digest) is None:
                raise RefusalError(422, f"there is no upload with the digest {digest}", "POST /v1/uploads first")
        submission = self._queue.add(request.model_dump() | {"target": target})
        self._runner.wake()
        return _job(submission)

    def get(self, uid: str) -> QueuedJob:
        return _job(self._queue.get(uid))

    def list(self, status: State | None = None, limit: int = 100) -> builtins.list[QueuedJob]:
        """Newest first, without their reports."""
        return [_job(each) for each in self._queue.newest([status] if status else get_args(State), limit)]

    def check_health(self) -> None:
        self._queue.require_hold()
        self.list(limit=1)

    def counts(self) -> dict[str, int]:
        return self._queue.counts()

    def cancel(self, uid: str) -> QueuedJob:
        submission = self._queue.cancel(uid)
        self._runner.wake()
        if submission.status not in (*OPEN, "cancelled"):
            raise RefusalError(409, f"job {uid} has {submission.status} already")
        return _job(submission)

    def events(self, uid: str, after: int = 0) -> builtins.list[Json]:
        return self._queue.events(uid, after)[1]

    async def follow(self, uid: str, after: int, wait: float) -> JobEvents:
        """Returns as soon as there is an event or the job has ended. It holds no thread while it waits."""
        deadline = time.monotonic() + wait

        def may_wait() -> bool:
            return time.monotonic() < deadline and not self._runner.is_stopping

        while True:
            seen = self._runner.changes
            submission, events = await run_in_threadpool(self._queue.events, uid, after, MOST_EVENTS)
            if events or submission.status not in OPEN or not may_wait():
                return JobEvents(events=[JobEvent(**event) for event in events], job=_job(submission))
            await asyncio.sleep(_GLANCE_SECONDS)
            while self._runner.changes == seen and may_wait():
                await asyncio.sleep(_GLANCE_SECONDS)


def _job(submission: Submission) -> QueuedJob:
    name, budget = submission.request["name"], budget_seconds(submission.request["budget"])
    speedup = Speedup.of(submission.speedup, submission.speedup_low, submission.speedup_high)
    account = Account(name, submission.status, submission.trials, speedup)
    return QueuedJob(id=submission.uid, name=name, budget=budget, **asdict(submission) | account.as_dict())
