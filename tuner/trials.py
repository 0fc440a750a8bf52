"""The search's main loop: ask for a batch of candidates, have them measured, and log each outcome as it comes."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence

from tilewright.compiler.ir.printer import show_loops
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.db.rows import Trial
from tilewright.db.writer import JobLog
from tilewright.tuner.budget import Budget
from tilewright.tuner.contention import Watch
from tilewright.tuner.events import Progress, TrialFinished
from tilewright.tuner.meter import Duplicate, Failure, Meter, Order, UntimeableError
from tilewright.tuner.race import Result, cautious_ratio
from tilewright.tuner.report import Stop
from tilewright.tuner.search import BATCH, Search
from tilewright.tuner.task import Candidate, Task

LAST_TRIAL_SECONDS = 0.5  # How far a trial may run past the end of the search.
SAME_CODE = "not timed: the same code as an earlier trial's"


class Trials:
    def __init__(self, meter: Meter, log: JobLog, budget: Budget, watch: Watch, progress: Progress, width: int) -> None:
        """The meter compiles `width` schedules at once."""
        self._batch = width * math.ceil(BATCH / width)
        self._meter, self._log, self._budget, self._watch, self._progress = meter, log, budget, watch, progress
        self._tasks: Sequence[Task] = ()
        self._done: dict[tuple[Task, Schedule], Trial] = {}
        self.count = self.failures = 0
        self.notes: list[str] = []

    def run(self, search: Search, weight_bytes: Mapping[Task, int], end: float, most: int | None) -> Stop:
        """Until `end` seconds of the budget have elapsed, `most` trials have run, or the search has had enough."""
        self._tasks = list(weight_bytes)
        while self.count != most:
            batch = search.next_batch(self._batch if most is None else min(self._batch, most - self.count))
            if batch is None:
                return "settled"
            if self._budget.elapsed >= end:
                return "budget"
            try:
                self._try(batch.task, batch.candidates, weight_bytes[batch.task], end + LAST_TRIAL_SECONDS)
            except UntimeableError as error:
                batch.task.closed = True
                self.notes.append(f"{batch.task.description} cannot be timed by itself: {error}")
        return "trials"

    def _try(self, task: Task, candidates: Sequence[Candidate], weight_bytes: int, end: float) -> None:
        schedules = tuple(candidate.schedule for candidate in candidates)
        order = Order(task.kernel, task.default.schedule, task.best.schedule, schedules, task.seconds, weight_bytes)
        for candidate, outcome in zip(candidates, self._meter.measure(order, end - self._budget.elapsed), strict=False):
            match outcome:
                case Duplicate(twin):
                    self._record(task, candidate, _copied(task.trial(candidate), self._done[task, twin]), won=False)
                case Failure(status, message):
                    trial = dataclasses.replace(task.trial(candidate), status=status, message=message)
                    self._record(task, candidate, trial, won=False)
                case Result():
                    self._record(task, candidate, _measured(task.trial(candidate), outcome, task.relative), outcome.won)
                    self._watch.add(outcome.usage)
            if task.closed:
                return

    def _record(self, task: Task, candidate: Candidate, trial: Trial, won: bool) -> None:
        loops = show_loops(lower(task.kernel, candidate.schedule, task.target).program) if won else ""
        self._log.add_trial(task.kernel.key, trial, is_record=won, loops=loops)
        task.note(candidate, trial, is_best=won)
        self._done[task, candidate.schedule] = trial
        self.count += 1
        self.failures += trial.status != "ok"
        saved = sum(other.share * (1 - other.relative) for other in self._tasks)
        outcome = trial.status, trial.seconds, won and task.relative < 1, 1 / task.relative, 1 / (1 - saved)
        self._progress(TrialFinished(self._budget.elapsed, self.count, task.description, *outcome))


def _copied(trial: Trial, twin: Trial) -> Trial:
    """It goes into the log like any other, or the next job would try it again."""
    return dataclasses.replace(trial, seconds=twin.seconds, relative=twin.relative, message=SAME_CODE)


def _measured(trial: Trial, result: Result, incumbent: float) -> Trial:
    """`incumbent` is its time over the default's."""
    if result.default:
        relative = cautious_ratio(result.challenger, result.default)
    else:
        relative = cautious_ratio(result.challenger, result.incumbent) * incumbent
    seconds = statistics.median(result.challenger)
    return dataclasses.replace(
        trial, seconds=seconds, relative=relative, samples=result.challenger, rival_samples=result.incumbent
    )
