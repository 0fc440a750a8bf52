"""The search's main loop: keep the machines supplied with candidates, and log each outcome as it comes."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass

from tilewright.db.rows import Trial
from tilewright.db.writer import JobLog
from tilewright.tuner.budget import Budget
from tilewright.tuner.events import Progress, TrialFinished
from tilewright.tuner.measure.contention import ContentionMonitor
from tilewright.tuner.measure.race import RaceResult, cautious_ratio
from tilewright.tuner.measure.runner import (
    Duplicate,
    Failure,
    MachineLostError,
    Order,
    Outcome,
    Runner,
    UntimeableError,
)
from tilewright.tuner.report import Stop
from tilewright.tuner.search.search import BATCH, Batch, Search
from tilewright.tuner.search.task import Candidate, Task

LAST_TRIAL_SECONDS = 0.5  # How far a trial may run past the end of the search.
LAST_ORDER_SECONDS = 1.0  # How long after that end an order's outcomes are still awaited.
POLL_SECONDS = 0.25  # A machine that joins waits no longer for work.
# Proposing costs about the same for any count, so one proposal fills an order for each so many that are under way.
ORDERS_UNDER_WAY = 4
MOST_ORDERS_PROPOSED = 8
LONG_ORDER = 8  # Schedules.
SAME_CODE = "not timed: the same code as an earlier trial's"


@dataclass(frozen=True)
class _Sent:
    """When the order left, `incumbent` was the task's best, and `relative` its time over the default's."""

    task: Task
    candidates: Sequence[Candidate]
    incumbent: Candidate
    relative: float


class Trials:
    """Only a race on one machine makes a record. A winner whose incumbent has fallen meanwhile gets a rematch."""

    def __init__(
        self, runner: Runner, log: JobLog, budget: Budget, watch: ContentionMonitor, progress: Progress
    ) -> None:
        self._runner, self._log, self._budget, self._watch, self._progress = runner, log, budget, watch, progress
        self._weight_bytes: Mapping[Task, int] = {}
        self._proposed: deque[Batch] = deque()  # Each fills an order, and waits for a machine.
        self._under_way: dict[Future[Iterable[Outcome]], _Sent] = {}
        self._rematches: dict[Task, list[Candidate]] = defaultdict(list)
        self._by_code: dict[Task, dict[str, Trial]] = defaultdict(dict)
        self._unlogged: list[tuple[str, Trial, str | None]] = []
        self._untold: list[TrialFinished] = []
        self.count = self.failures = 0
        self.notes: list[str] = []

    def run(self, search: Search, weight_bytes: Mapping[Task, int], end: float, most: int | None) -> Stop:
        """Until `end` seconds of the budget have elapsed, `most` trials have run, or the search has had enough."""
        self._weight_bytes = weight_bytes
        try:
            while not (stop := self._supply(search, end, most)) or self._under_way:
                if self._budget.elapsed >= end + LAST_ORDER_SECONDS:
                    return "budget"
                for future in wait(self._under_way, POLL_SECONDS, FIRST_COMPLETED).done:
                    self._collect(future)
                self._commit()
            return stop
        finally:
            for future in self._under_way:
                future.cancel()
            self._log_trials()

    def _supply(self, search: Search, end: float, most: int | None) -> Stop | None:
        """Send orders until the machines have enough, or else tell why there are no more just now."""
        capacity = self._runner.capacity()
        while len(self._under_way) < capacity:
            if not (self._rematches or self._proposed) and (stop := self._propose(search, capacity, most)):
                return stop
            if self._budget.elapsed >= end:
                return "budget"
            if self._rematches:
                self._send(*self._rematches.popitem(), end, timed_codes=())
            else:
                batch = self._proposed.popleft()
                self._send(batch.task, batch.candidates, end, self._by_code[batch.task])
        return None

    def _propose(self, search: Search, capacity: int, most: int | None) -> Stop | None:
        orders = min(math.ceil(capacity / ORDERS_UNDER_WAY), MOST_ORDERS_PROPOSED)
        size = self._runner.width * math.ceil(BATCH / self._runner.width)
        # An order too costs the job the same at any length. Long ones learn late, so short ones go round first.
        if orders == MOST_ORDERS_PROPOSED and self.count >= capacity * size:
            size = max(size, LONG_ORDER)
        count = orders * size
        if most is not None:
            count = min(count, most - self.count - sum(len(task.pending) for task in self._weight_bytes))
        if not count:
            return "trials"
        if (batch := search.next_batch(count)) is None:
            return "settled"
        task, candidates = batch.task, batch.candidates
        task.pending.update(candidate.schedule for candidate in candidates)
        self._proposed += (Batch(task, candidates[at : at + size]) for at in range(0, len(candidates), size))
        return None

    def _send(self, task: Task, candidates: Sequence[Candidate], end: float, timed_codes: Iterable[str]) -> None:
        schedules = tuple(candidate.schedule for candidate in candidates)
        rivals = task.default.schedule, task.best.schedule
        order = Order(task.kernel, *rivals, schedules, task.seconds, self._weight_bytes[task], frozenset(timed_codes))
        future = self._runner.submit(order, end + LAST_TRIAL_SECONDS - self._budget.elapsed)
        self._under_way[future] = _Sent(task, candidates, task.best, task.relative)

    def _collect(self, future: Future[Iterable[Outcome]]) -> None:
        sent = self._under_way.pop(future)
        sent.task.pending.difference_update(candidate.schedule for candidate in sent.candidates)
        try:
            self._judge(sent, future.result())
        except MachineLostError:
            pass  # It says nothing about the candidates, so none is logged.
        except UntimeableError as error:
            if not sent.task.closed:
                self.notes.append(f"{sent.task.description} cannot be timed by itself: {error}")
            sent.task.closed = True

    def _judge(self, sent: _Sent, outcomes: Iterable[Outcome]) -> None:
        task, incumbent, relative = sent.task, sent.incumbent, sent.relative
        for candidate, outcome in zip(sent.candidates, outcomes, strict=False):
            trial = task.trial(candidate)
            match outcome:
                case Duplicate(code):
                    self._record(task, candidate, _copied(trial, self._by_code[task][code]))
                case Failure(status, message):
                    self._record(task, candidate, dataclasses.replace(trial, status=status, message=message))
                    if candidate.schedule == task.default.schedule:
                        return
                case RaceResult():
                    trial = self._by_code[task][outcome.code] = _measured(trial, outcome, relative)
                    assert trial.relative is not None
                    is_current = incumbent.schedule == task.best.schedule
                    if outcome.won and not is_current and trial.relative < task.relative:
                        self._rematches[task].append(candidate)
                        task.pending.add(candidate.schedule)
                    else:
                        self._record(task, candidate, trial, outcome.loops if outcome.won and is_current else None)
                    if outcome.won:
                        incumbent, relative = candidate, trial.relative
                    self._watch.add(outcome.usage)
            if isinstance(outcomes, Iterator):  # Its next trial is still to run.
                self._commit()

    def _record(self, task: Task, candidate: Candidate, trial: Trial, loops: str | None = None) -> None:
        """With its `loops`, it is the task's new best."""
        won = loops is not None
        task.note(candidate, trial, is_best=won)
        saved = sum(other.share * (1 - other.relative) for other in self._weight_bytes)
        outcome = trial.status, trial.seconds, won and task.relative < 1, 1 / task.relative, 1 / (1 - saved)
        self._unlogged.append((task.kernel.key, trial, loops))
        number = self.count + len(self._unlogged)
        self._untold.append(TrialFinished(self._budget.elapsed, number, task.description, *outcome))

    def _commit(self) -> None:
        """Trials that came in together share a transaction. Nobody hears of one before it is in the log."""
        self._log_trials()
        events, self._untold = self._untold, []
        for event in events:
            self._progress(event)

    def _log_trials(self) -> None:
        entries, self._unlogged = self._unlogged, []
        if entries:
            self._log.add_trials(entries)
            self.count += len(entries)
            self.failures += sum(trial.status != "ok" for _, trial, _ in entries)


def _copied(trial: Trial, twin: Trial) -> Trial:
    """It goes into the log like any other, or the next job would try it again."""
    return dataclasses.replace(trial, seconds=twin.seconds, relative=twin.relative, message=SAME_CODE)


def _measured(trial: Trial, result: RaceResult, incumbent: float) -> Trial:
    """`incumbent` is its time over the default's."""
    if result.default:
        relative = cautious_ratio(result.challenger, result.default)
    else:
        relative = cautious_ratio(result.challenger, result.incumbent) * incumbent
    seconds = statistics.median(result.challenger)
    return dataclasses.replace(
        trial, seconds=seconds, relative=relative, samples=result.challenger, rival_samples=result.incumbent
    )
