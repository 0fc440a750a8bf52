"""The search's main loop: choose a kernel, choose a schedule, time it, and log it."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Sequence

from tilewright.db.rows import Trial
from tilewright.db.writer import JobLog
from tilewright.errors import TilewrightError
from tilewright.tuner.budget import Budget, expected_saving
from tilewright.tuner.cost_model import CostModel
from tilewright.tuner.events import Progress, TrialFinished
from tilewright.tuner.kernel_bench import KernelBench
from tilewright.tuner.race import Result, cautious_ratio
from tilewright.tuner.search import Search
from tilewright.tuner.task import Candidate, Task
from tilewright.tuner.worker import Worker, WorkerError

# A trial has hung if it takes this long, plus this many times its kernel's time.
HANG_SECONDS = 10.0
HANG_LAUNCHES = 200
PREPARING_SECONDS = 60.0  # Takes the place of HANG_SECONDS where a worker may have to start first.
LAST_TRIAL_SECONDS = 0.5  # How far a trial may run past the end of the search.


class Trials:
    def __init__(self, bench: Worker[KernelBench], log: JobLog, budget: Budget, seed: int, progress: Progress) -> None:
        self._bench, self._log, self._budget, self._seed, self._progress = bench, log, budget, seed, progress
        self._model = CostModel(seed)
        self._searches: dict[Task, Search] = {}
        self.count = self.failures = 0
        self.notes: list[str] = []

    def run(self, tasks: Sequence[Task], weight_bytes: int, end: float, most: int | None) -> None:
        """Until `end` seconds of the budget have elapsed, `most` trials have run, or nothing is left to try."""
        while self._budget.elapsed < end and self.count != most:
            task = max((task for task in tasks if not task.closed), key=expected_saving, default=None)
            if task is None:
                self.notes.append("The search ended early: no schedule was left to try.")
                return
            self._model.learn(tasks)
            picked = self._search(task).pick(tasks) if task.is_started else (task.default, 1.0)
            if picked is None:
                task.closed = True
            elif self._prepare(task, weight_bytes, end + LAST_TRIAL_SECONDS):
                self._try(tasks, task, *picked, end + LAST_TRIAL_SECONDS)

    def _search(self, task: Task) -> Search:
        if task not in self._searches:
            self._searches[task] = Search(task, self._model, self._seed)
        return self._searches[task]

    def _prepare(self, task: Task, weight_bytes: int, deadline: float) -> bool:
        schedules = task.default.schedule, task.best.schedule
        try:
            timeout = self._timeout(PREPARING_SECONDS, task, deadline)
            self._bench.call(timeout, KernelBench.prepare, task.kernel, *schedules, weight_bytes)
        except (WorkerError, TilewrightError) as error:
            if self._budget.elapsed < deadline:
                task.closed = True
                self.notes.append(f"{task.description} cannot be timed by itself: {error.message.splitlines()[-1]}")
            return False
        return True

    def _try(self, tasks: Sequence[Task], task: Task, candidate: Candidate, predicted: float, deadline: float) -> None:
        trial = Trial(candidate.schedule.to_json(), "ok", point=task.settings(candidate.point), predicted=predicted)
        try:
            result = self._bench.call(self._timeout(HANG_SECONDS, task, deadline), KernelBench.time, candidate.schedule)
            trial, won = _measured(trial, result, task.relative), result.won
        except (WorkerError, TilewrightError) as error:
            status = error.status if isinstance(error, WorkerError) else "error"
            if status == "timeout" and self._budget.elapsed >= deadline:
                return  # The budget ran out, which says nothing about the schedule.
            if status == "wrong":
                self._bench.close()  # It may have written anywhere.
            trial, won = dataclasses.replace(trial, status=status, message=error.message), False
        self._log.add_trial(task.kernel.key, trial, is_record=won)
        task.note(candidate, trial, is_best=won)
        self.count += 1
        self.failures += trial.status != "ok"
        saved = sum(other.share * (1 - other.relative) for other in tasks)
        outcome = trial.status, trial.seconds, won and task.relative < 1, 1 / task.relative, 1 / (1 - saved)
        self._progress(TrialFinished(self._budget.elapsed, self.count, task.description, *outcome))

    def _timeout(self, allowance: float, task: Task, deadline: float) -> float:
        return min(allowance + HANG_LAUNCHES * task.seconds, deadline - self._budget.elapsed)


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
