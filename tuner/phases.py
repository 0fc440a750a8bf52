"""A job from start to end: profile the model, choose formats and algorithms, search, confirm, and store a plan."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.base.errors import TilewrightError
from tilewright.base.options import Objective, Strategy
from tilewright.base.text import show_shapes
from tilewright.db.location import Location
from tilewright.db.rows import Machine, ModelRow, Plan, Shapes
from tilewright.db.writer import JobLog
from tilewright.records import bounds
from tilewright.records.setting import setting_of
from tilewright.tuner.budget import Budget
from tilewright.tuner.events import BUSY, Notice, PhaseStarted, Progress
from tilewright.tuner.measure.contention import ContentionMonitor
from tilewright.tuner.measure.runner import Runner, Setup
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.plan import results
from tilewright.tuner.plan.contests import Contests
from tilewright.tuner.plan.formats import FormatSearch, Goal
from tilewright.tuner.plan.workload import Workload
from tilewright.tuner.report import Report, Stop
from tilewright.tuner.search.search import Search
from tilewright.tuner.search.task import Task
from tilewright.tuner.search.transfer import recalled_tasks
from tilewright.tuner.search.trials import Trials

FORMATS_SHARE = 0.75  # Of the budget, at most.
ALGORITHMS_SHARE = 0.35  # Of what is left then, at most.
MOST_TRAINING_SAMPLES = 2000

_ENDINGS: dict[Stop, str] = {
    "budget": "The search stopped at the end of its budget. Another job goes on from here.",
    "trials": "The search stopped at its limit of trials. Another job goes on from here.",
    "interrupted": "The job was interrupted. Every finished trial is kept, and another job goes on from here.",
}


_NOTHING_FASTER = "No number format within the error bound is faster{}, so the model stays in float32."


class TuningError(TilewrightError):
    """The model cannot be timed."""


@dataclass(frozen=True)
class JobOptions:
    sizes: Sequence[Shapes]
    trials: int | None
    seed: int
    strategy: Strategy
    early_stop: bool
    force: bool
    objective: Objective


class Phases:
    """`run` them, and then `report`, also if they were interrupted."""

    def __init__(
        self,
        log: JobLog,
        runner: Runner,
        budget: Budget,
        setup: Setup,
        options: JobOptions,
        structure: str,
        goal: Goal | None,
        progress: Progress,
    ) -> None:
        self._log, self._budget, self._options, self._progress = log, budget, options, progress
        self._target, self._numerics = setup.target, setup.numerics
        self._structure, self._goal, self._symbolic = structure, goal, setup.symbolic
        self._setting = setting_of(setup.target, setup.threads, setup.numerics.precision)
        self._watch = ContentionMonitor(lambda: progress(Notice(budget.elapsed, BUSY)))
        self._contests = Contests(runner, budget, self._watch)
        self._trials = Trials(runner, log, budget, self._watch, progress)
        self._workloads: list[Workload] = []
        self._tasks: dict[str, Task] = {}
        self._weight_bytes: dict[Task, int] = {}
        self._notes: list[str] = []
        self._stopped: Stop = "budget"
        self._early_ending = ""

    def run(self, forgotten: dict[str, int] | None) -> None:
        try:
            self._profile()
            self._search(forgotten)
            self._confirm()
        except WorkerError as error:
            if error.status != "timeout":
                raise TuningError(f"the worker that times the whole model failed: {error.message}") from None
            self._stopped = "budget"
            self._notes.append("The budget ran out before the whole model was compiled and timed. Give it more.")

    def report(self, model: ModelRow, machine: Machine, location: Location, *, interrupted: bool) -> Report:
        stopped = "interrupted" if interrupted else self._stopped
        lossy = bounds.within(self._plans(), self._goal.weights, self._goal.bound) if self._goal else []
        return Report(
            model=model.name,
            target=self._target.name,
            threads=self._setting.threads,
            log=str(location),
            budget=self._budget.seconds,
            elapsed=self._budget.elapsed,
            trials=self._trials.count,
            failures=self._trials.failures,
            interrupted=interrupted,
            results=tuple(
                results.result_of(each, self._tasks, self._at(each.shapes, lossy)) for each in self._workloads
            ),
            notes=(*(note for each in self._workloads for note in each.notes), *self._trials.notes, *self._notes),
            stopped=stopped,
            ending=_ENDINGS.get(stopped, self._early_ending),
            busy=self._watch.busy,
            target_key=self._setting.target,
            precision=self._numerics.precision,
            max_error=self._numerics.max_error,
            cpu=machine.cpu,
            host=machine.host,
            path=model.path,
            job=self._log.job_id,
        )

    def _profile(self) -> None:
        sizes = self._options.sizes
        for number, shapes in enumerate(sizes):
            self._announce("profiling", show_shapes(shapes))
            workload = Workload(self._contests, self._budget, shapes)
            self._workloads.append(workload)
            if number == 0 and self._goal is not None:
                self._search_formats(self._goal)
            self._resume(workload)
            seconds = ALGORITHMS_SHARE * self._budget.left / (len(sizes) - number)
            workload.choose_algorithms(end=self._budget.elapsed + seconds)
            self._add_tasks(workload, weight=1 / len(sizes))

    def _search_formats(self, goal: Goal) -> None:
        """Each mixture goes into the log as a plan. The job then goes on as if it resumed the fastest."""
        known = bounds.within(self._plans(), goal.weights, goal.bound)
        settled = [plan for plan in known if plan.accuracy and goal.is_met_by(plan.accuracy)]
        if not self._options.force and all(self._at(shapes, settled) for shapes in self._options.sizes):
            return
        sizes = sorted(self._options.sizes, key=lambda shapes: -sum(map(math.prod, shapes.values())))
        end, tell = (
            self._budget.elapsed + FORMATS_SHARE * self._budget.left,
            functools.partial(self._announce, "narrowing"),
        )
        search = FormatSearch(self._contests, self._budget, sizes, goal, end, tell)
        for point in search.points():
            self._log.add_kernels(map(results.kernel_row, point.entrant.build.kernels.values()))
            self._log.add_plan(results.plan_of_point(point, self._symbolic), {})
        self._notes += search.notes

    def _resume(self, workload: Workload) -> None:
        goal, plans = self._goal, self._at(workload.shapes, self._plans())
        for plan in bounds.admitted(plans, goal.weights, goal.bound) if goal else bounds.exact(plans):
            workload.resume(plan, self._target)
        if goal and workload.accuracy is None:
            self._notes.append(_NOTHING_FASTER.format(f" at {show_shapes(workload.shapes)}" if self._symbolic else ""))
        if self._options.force:
            workload.reopen_choices()

    def _plans(self) -> list[Plan]:
        return self._log.plans(self._structure, self._setting)

    def _at(self, shapes: Shapes, plans: Sequence[Plan]) -> list[Plan]:
        return [plan for plan in plans if (plan.shapes, plan.symbolic) == (shapes, self._symbolic)]

    def _add_tasks(self, workload: Workload, weight: float) -> None:
        """Every size counts alike, however long it takes."""
        build, timing = workload.base.build, workload.base.timing
        self._log.add_kernels(
            results.kernel_row(kernel, results.layers_of(workload, key)) for key, kernel in workload.kernels.items()
        )
        new = [kernel for key, kernel in build.kernels.items() if key not in self._tasks]
        self._tasks |= {task.kernel.key: task for task in recalled_tasks(self._log, new, self._target, self._setting)}
        for key in build.kernels:
            task = self._tasks[key]
            task.seconds = min(timing.kernels[key]) / build.launches[key]
            task.share += weight * timing.shares[key]
            self._weight_bytes[task] = build.weight_bytes[key]

    def _search(self, forgotten: dict[str, int] | None) -> None:
        self._announce("searching", f"{len(self._tasks)} kernels")
        options, training_samples = self._options, self._log.training_samples(self._setting, MOST_TRAINING_SAMPLES)
        search = Search(
            list(self._tasks.values()),
            strategy=options.strategy,
            seed=options.seed,
            early_stop=options.early_stop,
            force=options.force,
            training_samples=training_samples,
            forgotten=forgotten,
        )
        end = self._budget.search_end(reserve=sum(workload.confirming_seconds for workload in self._workloads))
        self._stopped = self._trials.run(search, self._weight_bytes, end, options.trials)
        self._early_ending = search.ending

    def _confirm(self) -> None:
        winners = {key: task.best.schedule for key, task in self._tasks.items() if task.relative < 1}
        for workload in self._workloads:
            self._announce("confirming", show_shapes(workload.shapes))
            tuned = workload.confirm(winners)
            plan = results.plan_of(workload, tuned, self._tasks, self._symbolic)
            self._log.add_plan(plan, results.verdicts_of(workload, tuned, self._tasks))

    def _announce(self, phase: str, detail: str) -> None:
        self._progress(PhaseStarted(self._budget.elapsed, phase, detail))
