"""A tuning job from start to end: profile the model, search, confirm, and store a plan."""

from __future__ import annotations

import functools
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from tilewright.base.errors import InputError, TilewrightError
from tilewright.base.options import Objective, Strategy
from tilewright.base.text import show_shapes
from tilewright.compiler.frontend import custom
from tilewright.compiler.frontend.load import ModelSource, OnnxModel
from tilewright.compiler.numerics import FLOAT_ROUNDING, Numerics
from tilewright.compiler.target import Target
from tilewright.db.location import Location, Where
from tilewright.db.rows import Machine, ModelRow, Plan, Shapes
from tilewright.db.writer import JobLog, open_job
from tilewright.records import bounds
from tilewright.records.setting import setting_of, target_row
from tilewright.tuner.budget import Budget
from tilewright.tuner.events import BUSY, Notice, PhaseStarted, Progress
from tilewright.tuner.machine import this_machine
from tilewright.tuner.measure.contention import ContentionMonitor
from tilewright.tuner.measure.kernel_bench import KernelBench
from tilewright.tuner.measure.local_runner import LocalRunner
from tilewright.tuner.measure.model_bench import Derivation, ModelBench, derived
from tilewright.tuner.measure.runner import Runner, Setup
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.plan import results
from tilewright.tuner.plan.contests import Contests
from tilewright.tuner.plan.errors import Metric
from tilewright.tuner.plan.formats import FormatSearch, Goal
from tilewright.tuner.plan.workload import Workload
from tilewright.tuner.report import Interrupted, Report, Stop
from tilewright.tuner.samples import Inputs, Samples, with_samples
from tilewright.tuner.search.search import Search
from tilewright.tuner.search.task import Task
from tilewright.tuner.search.transfer import recalled_tasks
from tilewright.tuner.search.trials import Trials
from tilewright.tuner.sizes import sizes_to_tune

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
class _Options:
    sizes: Sequence[Shapes]
    trials: int | None
    seed: int
    strategy: Strategy
    early_stop: bool
    force: bool
    objective: Objective


def tune(
    source: ModelSource,
    *,
    db: Where,
    budget: float,
    target: Target,
    threads: int,
    numerics: Numerics = FLOAT_ROUNDING,
    name: str | None = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    samples: Sequence[Inputs] | None = None,
    metric: Metric | None = None,
    derive: Derivation | None = None,
    folder: str | None = None,
    seed: int = 0,
    trials: int | None = None,
    strategy: Strategy = "model",
    early_stop: bool = True,
    force: bool = False,
    objective: Objective = "latency",
    forgotten: dict[str, int] | None = None,
    progress: Progress | None = None,
    started: float | None = None,
    machine: Machine | None = None,
    submission: str | None = None,
    open_runner: Callable[[Setup, Budget, Progress], Runner] = lambda setup, *_: LocalRunner(setup),
) -> Report:
    """Tune for `budget` seconds from `started`, by `time.monotonic`, or for at most so many `trials`.

    At one size the kernels are static, and at several they are symbolic. Ctrl-C raises `Interrupted`.
    Jobs that share `forgotten` force each kernel only once between them. A service names its `submission`, so that a
    job that resumes stays one job. Its model's path means nothing to others. What is tuned of a decoder's `folder` is
    the model that `derive` makes of its file.
    """
    clock = Budget(budget, time.monotonic() if started is None else started)
    operators, progress = custom.registered(), progress or (lambda _: None)
    location, model = Location.of(db), derived(source, operators, derive)
    parts = Samples.under(numerics, model, samples)
    goal = _goal(model, numerics.max_error, parts, metric)
    shapes, inputs = with_samples(model, shapes or {}, inputs or {}, samples)
    options = _Options(sizes_to_tune(model, shapes, inputs), trials, seed, strategy, early_stop, force, objective)
    name = model.name if name is None else _checked_name(name)
    portable = bytes(source) if isinstance(source, memoryview) else source
    path = os.fsdecode(source) if isinstance(source, str | os.PathLike) and submission is None else ""
    subject, machine = (
        ModelRow(model.structure, name, os.path.join(folder, "") if folder else path),
        machine or this_machine(),
    )
    rows = subject, target_row(target, numerics.precision)
    codegen, symbolic = setting_of(target, threads).codegen, len(options.sizes) > 1
    benches = (
        functools.partial(KernelBench, objective=objective),
        functools.partial(ModelBench, objective=objective, derive=derive),
    )
    setup = Setup(*benches, portable, operators, dict(inputs), target, threads, numerics, symbolic, parts)
    with (
        closing(open_runner(setup, clock, progress)) as runner,
        open_job(
            location,
            *rows,
            threads=threads,
            codegen=codegen,
            budget=budget,
            options=asdict(options) | {"max_error": numerics.max_error},
            machine=machine,
            submission=submission,
        ) as log,
    ):
        job = _Job(log, runner, clock, setup, options, model.structure, goal, progress)
        try:
            job.run(forgotten)
        except KeyboardInterrupt:
            raise Interrupted(job.report(subject, machine, location, interrupted=True)) from None
        return job.report(subject, machine, location, interrupted=False)


def _goal(model: OnnxModel, bound: float | None, samples: Samples | None, metric: Metric | None) -> Goal | None:
    if not bound or samples is None:
        if metric is not None:
            raise InputError("a metric serves an error bound, and none is given", "max_error=0.02")
        return None
    if metric is not None and not callable(metric):
        raise InputError(f"`metric` must be a function of two dicts of outputs, not a {type(metric).__name__}")
    if not model.weights_digest:
        raise InputError("a lossy plan cannot be bound to a ModelProto of over 2 GB", "save it, and give its path")
    return Goal(float(bound), metric, model.weights_digest, samples.digest)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"a model's name must be text, not {name!r}", "--name encoder")
    return name


class _Job:
    def __init__(
        self,
        log: JobLog,
        runner: Runner,
        budget: Budget,
        setup: Setup,
        options: _Options,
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
