"""Running a job: the models take turns under one clock, and time that one leaves goes to the others."""

from __future__ import annotations

import dataclasses
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tilewright import api
from tilewright.base.text import show_duration
from tilewright.batch.job import BatchJob, Item, explain_failure
from tilewright.db.errors import LogError
from tilewright.db.location import Location
from tilewright.tuner.events import Event, Notice, PhaseStarted, Progress
from tilewright.tuner.report import Interrupted, Report

if TYPE_CHECKING:
    from tilewright.tuner.cluster.connection import Connection

# A model gets another turn only if that lasts this many times as long as it took to get to its first trial.
WORTHWHILE_TURN = 3

Status = Literal["settled", "tuned", "failed", "interrupted", "out of time", "not started"]


@dataclass(eq=False)
class BatchOutcome:
    """What became of an item, over all its turns."""

    item: Item
    turns: list[Report] = field(default_factory=list)
    error: str | None = None
    elapsed: float = 0.0
    preparing_seconds: float = 0.0

    @property
    def trials(self) -> int:
        return sum(turn.trials for turn in self.turns)

    @property
    def report(self) -> Report | None:
        """That of the last turn that stored its plans, which are what `compile` now finds."""
        confirmed = [turn for turn in self.turns if turn.results and all(each.confirmed for each in turn.results)]
        return confirmed[-1] if confirmed else None

    @property
    def status(self) -> Status:
        if self.error is not None:
            return "failed"
        if not self.turns:
            return "not started"
        if self.turns[-1].interrupted:
            return "interrupted"
        return "out of time" if self.report is None else "settled" if self.report.stopped == "settled" else "tuned"

    def as_dict(self) -> dict[str, Any]:
        totals = {"turns": len(self.turns), "trials": self.trials, "elapsed": self.elapsed}
        last = self.report or (self.turns[-1] if self.turns else None)
        found = {"speedup": self.report and self.report.speedup, "report": last and last.as_dict()}
        return self.item.as_dict() | {"status": self.status, "error": self.error} | totals | found


@dataclass(frozen=True)
class JobReport:
    log: str
    budget: float
    elapsed: float
    interrupted: bool
    outcomes: tuple[BatchOutcome, ...]

    @property
    def failed(self) -> list[str]:
        """The files of the models that this job left without a confirmed plan, or that broke."""
        paths = [str(each.item.path) for each in self.outcomes if each.error is not None or each.report is None]
        return list(dict.fromkeys(paths))

    def as_dict(self) -> dict[str, Any]:
        job = {"log": self.log, "budget": self.budget, "elapsed": self.elapsed, "interrupted": self.interrupted}
        return job | {"failed": self.failed, "models": [outcome.as_dict() for outcome in self.outcomes]}


def run_job(job: BatchJob, progress: Progress, cluster: Connection | None = None) -> JobReport:
    """Ctrl-C ends the job, and the report says so. The times of events count from the start of the whole job."""
    runner, log, interrupted = _Turns(job, progress, cluster), str(Location.of(job.db)), False
    try:
        runner.run()
    except KeyboardInterrupt:
        interrupted = True
    return JobReport(log, job.budget, runner.elapsed, interrupted, runner.outcomes)


class _Turns:
    def __init__(self, job: BatchJob, progress: Progress, cluster: Connection | None) -> None:
        self._job, self._progress, self._cluster, self._started = job, progress, cluster, time.monotonic()
        self.outcomes = tuple(BatchOutcome(item) for item in job.items)
        # In each setting, how many trials a kernel had when `force` reopened it. That happens once in a job.
        self._forgotten: defaultdict[object, dict[str, int]] = defaultdict(dict)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def run(self) -> None:
        for outcome in self.outcomes:  # A wrong path shows at once, and its share goes to every other model.
            try:
                outcome.item.load()
            except Exception as error:
                self._fail(outcome, error)
        waiting = [outcome for outcome in self.outcomes if outcome.error is None]
        while waiting:
            for position, outcome in enumerate(waiting):
                if (seconds := self._share(outcome, waiting[position:])) > 0:
                    self._take_turn(outcome, seconds)
            waiting = self._worth_another_turn([outcome for outcome in waiting if self._has_gain_left(outcome)])

    def _share(self, outcome: BatchOutcome, among: list[BatchOutcome]) -> float:
        return (self._job.budget - self.elapsed) * outcome.item.weight / sum(other.item.weight for other in among)

    def _has_gain_left(self, outcome: BatchOutcome) -> bool:
        if outcome.status == "tuned":
            return outcome.turns[-1].stopped == "budget" and outcome.trials != self._job.search.trials
        return outcome.status == "out of time"

    def _worth_another_turn(self, outcomes: list[BatchOutcome]) -> list[BatchOutcome]:
        """Where the time is too short for all, those with the least claim to it drop out."""

        def slack(outcome: BatchOutcome) -> float:
            return self._share(outcome, outcomes) - WORTHWHILE_TURN * outcome.preparing_seconds

        while outcomes and slack(neediest := min(outcomes, key=slack)) <= 0:
            outcomes.remove(neediest)
        return outcomes

    def _take_turn(self, outcome: BatchOutcome, seconds: float) -> None:
        item, start = outcome.item, self.elapsed
        outcome.preparing_seconds = seconds  # Unless it gets as far as searching.

        def tell(event: Event) -> None:
            if isinstance(event, PhaseStarted) and event.phase == "searching":
                outcome.preparing_seconds = self.elapsed - start
            self._progress(dataclasses.replace(event, elapsed=self.elapsed))

        tell(PhaseStarted(0, "tuning", f"{item}, for up to {show_duration(seconds)}"))
        try:
            outcome.turns.append(self._tune(outcome, seconds, tell))
        except Interrupted as interrupted:
            outcome.turns.append(interrupted.report)
            raise
        except Exception as error:
            if isinstance(error, LogError) and not any(other.turns for other in self.outcomes):
                raise  # No model is to blame, and all would fail alike.
            self._fail(outcome, error)
        finally:
            outcome.elapsed += self.elapsed - start

    def _tune(self, outcome: BatchOutcome, seconds: float, progress: Progress) -> Report:
        item, search = outcome.item, self._job.search
        if search.trials is not None:
            search = dataclasses.replace(search, trials=max(search.trials - outcome.trials, 1))
        loaded = item.load()
        return api.tune(
            item.path,
            db=self._job.db,
            name=item.log_name,
            budget=seconds,
            shapes=loaded.shapes,
            inputs=loaded.inputs,
            threads=item.threads,
            target=item.target,
            precision=item.precision,
            max_error=item.max_error,
            samples=loaded.samples,
            progress=progress,
            cluster=self._cluster,
            _forgotten=self._forgotten[loaded.target, item.threads],
            **dataclasses.asdict(search),
        )

    def _fail(self, outcome: BatchOutcome, error: Exception) -> None:
        outcome.error = explain_failure(error)
        self._progress(Notice(self.elapsed, f"{outcome.item} failed: {outcome.error.splitlines()[0]}"))
