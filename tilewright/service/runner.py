"""Works through the queue, oldest first. Jobs run side by side only on distinct workers."""

from __future__ import annotations

import functools
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from tilewright.base.options import JOB_KEYWORDS
from tilewright.base.text import printable, show_duration
from tilewright.db.errors import LogError
from tilewright.db.job_queue import OPEN, JobQueue, Json, Submission
from tilewright.db.location import Location
from tilewright.service.attempt import JobProcess
from tilewright.service.errors import LOGGER
from tilewright.service.fleet import Fleet, share_workers
from tilewright.service.job_process import JobOrder
from tilewright.service.messages import EVERY_TARGET, JobRequest
from tilewright.service.metrics import Metrics
from tilewright.service.story import Story
from tilewright.service.uploads import Uploads
from tilewright.tuner.cluster.settings import Cluster

KEPT_FOR = timedelta(days=30)  # Uploads since their last use, and events since the end of their job.
MOST_ATTEMPTS = 20  # A job that takes the whole machine down must not do so for ever.

_TICK_SECONDS = 0.25
_HEARTBEAT_SECONDS = 2.0  # A kill loses no more of a job's elapsed time.
_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 3.0, 300.0
_GLANCE_SECONDS = 1.0  # Within this, an idle service takes its lock back from a database that has restarted.
_TIDYING_SECONDS = 3600.0
_OVERTIME_SHARE, _OVERTIME_SECONDS = 0.25, 300.0  # Beyond its budget, before a job counts as hung.
_PASSED_ON = {"shapes", *JOB_KEYWORDS}


@dataclass(frozen=True)
class _Assignment:
    """A job has a thread of its own, through all its attempts."""

    target: str | None
    thread: threading.Thread
    woken: threading.Event = field(default_factory=threading.Event)


class Runner:
    """`changes` grows with every write to the queue, so that those who follow a job need not poll the database."""

    def __init__(
        self, queue: JobQueue, uploads: Uploads, log: Location, cluster: Cluster | None, metrics: Metrics
    ) -> None:
        self._queue, self._uploads, self._log, self._cluster, self._metrics = queue, uploads, log, cluster, metrics
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="runner", daemon=True)
        self._under_way: dict[str, _Assignment] = {}
        self.changes = 0

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        """A job has been added or cancelled."""
        self.changes += 1
        self._woken.set()
        for assignment in list(self._under_way.values()):
            assignment.woken.set()

    def stop(self) -> None:
        """Running jobs stay in the queue, for the next service to resume."""
        self._stopping.set()
        self.wake()

    def close(self) -> None:
        self.stop()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        has_news, tidy_at = True, 0.0
        while not self.is_stopping:
            try:
                self._queue.require_hold()
                if time.monotonic() > tidy_at:
                    self._forget_old()
                    tidy_at = time.monotonic() + _TIDYING_SECONDS
                if has_news:
                    self._woken.clear()
                    self._assign()
                has_news = self.is_stopping or self._woken.wait(_GLANCE_SECONDS)
            except Exception as error:  # The log may be back soon.
                _complain(error)
                has_news = not self._stopping.wait(_RETRY_SECONDS)
        for assignment in list(self._under_way.values()):
            assignment.thread.join()

    def _assign(self) -> None:
        """A job starts unless an older one needs one of its workers, so none waits for ever."""
        claim = functools.cache(Fleet(self._cluster).claim)
        started = dict(self._under_way)
        ahead = [assignment.target for assignment in started.values()]
        for submission in reversed(self._queue.newest(OPEN)):
            uid, target = submission.uid, submission.request["target"]
            if uid in started:
                continue
            if submission.cancelling or not any(share_workers(claim(target), claim(other)) for other in ahead):
                thread = threading.Thread(target=self._see_through, args=[uid], name=f"job {uid}", daemon=True)
                self._under_way[uid] = _Assignment(target, thread)
                thread.start()
            ahead.append(target)

    def _see_through(self, uid: str) -> None:
        rest = _RETRY_SECONDS
        while not self.is_stopping:
            try:
                submission = self._queue.start(uid)
                if submission is None or self._run(submission):
                    break
            except Exception as error:  # If the job is the cause, its attempts run out.
                _complain(error)
            self._rest(uid, rest)
            # Ever longer, or a disk that is full for a minute would use up all attempts of the job.
            rest = min(2 * rest, _LONGEST_RETRY_SECONDS)
        del self._under_way[uid]
        self.wake()

    def _rest(self, uid: str, seconds: float) -> None:
        woken = self._under_way[uid].woken
        if not self.is_stopping:
            woken.wait(seconds)
            woken.clear()

    def _forget_old(self) -> None:
        needed = {digest for each in self._queue.newest(OPEN) for digest in JobRequest(**each.request).uploads}
        self._uploads.forget(KEPT_FOR, needed)
        self._queue.forget_events(KEPT_FOR)

    def _run(self, submission: Submission) -> bool:
        """One attempt. Returns whether the job has ended."""
        uid, request = submission.uid, JobRequest(**submission.request)
        story = Story(*self._queue.events(uid))
        LOGGER.info("job %s (%s): attempt %d", uid, printable(request.name), submission.attempts)
        outcome = self._obstacle(submission, request) or self._attempt(submission, request, story)
        status = outcome["status"]
        if status != "finished" and self._queue.get(uid).cancelling:
            status, outcome = "cancelled", {"reports": outcome.get("reports", [])}
        if status == "interrupted" or (status == "failed" and self.is_stopping):
            self._queue.advance(uid, [], **story.progress)
            return False
        conclusion = story.conclusion(outcome.get("reports", []))
        self._queue.end(uid, status, **conclusion, error=outcome.get("error"), remedy=outcome.get("remedy"))
        LOGGER.info("job %s: %s %s", uid, status, printable(outcome.get("error", "")))
        return True

    def _obstacle(self, submission: Submission, request: JobRequest) -> Json | None:
        if submission.attempts > MOST_ATTEMPTS:
            error = f"the job was cut short {MOST_ATTEMPTS} times, for reasons that the service's output gives"
        elif not all(map(self._uploads.find, request.uploads)):
            error = "the job's uploads are no longer in the service's folder"
        else:
            return None
        return {"status": "failed", "error": error, "remedy": "submit it again; the log keeps its trials"}

    def _attempt(self, submission: Submission, request: JobRequest, story: Story) -> Json:
        text = f"The job was cut short, and resumes for up to {show_duration(story.budget_left)}."
        notices = [{"type": "notice", "elapsed": 0, "text": text, "target": ""}] if submission.attempts > 1 else []
        self._record(submission.uid, story, notices)
        with (
            self._uploads.laid_out(request.files) as folder,
            closing(JobProcess(self._order(submission.uid, request, folder, story), self._uploads.lock)) as process,
        ):
            outcome = self._follow(submission.uid, process, story)
        if "error" in outcome:  # The client knows the files by their own names.
            stored = self._uploads.path(request.model).parent
            outcome["error"] = outcome["error"].replace(f"{folder}/", "").replace(f"{stored}/", "")
        return outcome

    def _order(self, uid: str, request: JobRequest, folder: Path, story: Story) -> JobOrder:
        options = request.model_dump(include=_PASSED_ON)
        options |= {"db": self._log.address, "budget": story.budget_left, "name": request.name, "submission": uid}
        options["target"] = None if request.target == EVERY_TARGET else request.target
        # The workers of an earlier attempt's target may not have rejoined yet.
        targets = [*story.earlier_targets, EVERY_TARGET] if request.target == EVERY_TARGET else []
        inputs = self._uploads.path(request.inputs) if request.inputs else None
        samples = [self._uploads.path(digest) for digest in request.samples]
        longest = story.budget_left * (1 + _OVERTIME_SHARE) + _OVERTIME_SECONDS
        return JobOrder(
            folder / request.model_file, inputs, self._cluster, targets, options, story.trials_done, longest, samples
        )

    def _follow(self, uid: str, process: JobProcess, story: Story) -> Json:
        recorded, woken = time.monotonic(), self._under_way[uid].woken
        while True:
            if woken.is_set() or self.is_stopping:
                woken.clear()
                if self.is_stopping or self._queue.get(uid).cancelling:
                    process.stop()
            messages = process.read(_TICK_SECONDS)
            if messages or time.monotonic() - recorded > _HEARTBEAT_SECONDS:
                self._record(uid, story, messages)
                recorded = time.monotonic()
            if messages and messages[-1]["type"] == "end":
                return messages[-1]

    def _record(self, uid: str, story: Story, messages: list[Json]) -> None:
        events = story.follow(messages)
        self._queue.advance(uid, events, **story.progress)
        self.changes += 1
        for event in events:
            if event["type"] == "trial":
                self._metrics.trials.labels(event["status"]).inc()


def _complain(error: Exception) -> None:
    LOGGER.error("the queue is held up: %s", error, exc_info=not isinstance(error, LogError | OSError))
