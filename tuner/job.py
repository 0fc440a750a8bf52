"""A tuning job from start to end: profile the model, search, confirm, and store a plan."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from tilewright.compiler.backend.host import require_runnable
from tilewright.compiler.frontend.load import ModelSource, load
from tilewright.compiler.target import Target
from tilewright.db.location import Location, Where
from tilewright.db.rows import ModelRow, Shapes, TargetRow
from tilewright.db.writer import JobLog, open_job
from tilewright.errors import TilewrightError
from tilewright.tuner import results
from tilewright.tuner.budget import Budget
from tilewright.tuner.events import PhaseStarted, Progress
from tilewright.tuner.kernel_bench import KernelBench
from tilewright.tuner.lookup import setting_of
from tilewright.tuner.model_bench import ModelBench
from tilewright.tuner.outline import outline_of
from tilewright.tuner.report import Interrupted, Report
from tilewright.tuner.sizes import show_shapes, sizes_to_tune
from tilewright.tuner.task import Task
from tilewright.tuner.trials import Trials
from tilewright.tuner.worker import Worker, WorkerError
from tilewright.tuner.workload import Workload

# Shares of the budget: for each comparison of whole models, and at most for choosing algorithms.
CONTEST_SHARE = 0.025
ALGORITHMS_SHARE = 0.35
LONGEST_CONTEST_SECONDS = 15.0


class TuningError(TilewrightError):
    """The model cannot be timed."""


def tune(
    source: ModelSource,
    *,
    db: Where,
    budget: float,
    target: Target,
    threads: int,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    trials: int | None = None,
    strategy: str = "model",
    early_stop: bool = True,
    force: bool = False,
    progress: Progress | None = None,
    started: float | None = None,
) -> Report:
    """Tune for `budget` seconds from `started`, by `time.monotonic`, or for at most so many `trials`.

    At one size the kernels are static, and at several they are symbolic. Ctrl-C raises `Interrupted`.
    """
    clock = Budget(budget, time.monotonic() if started is None else started)
    require_runnable(target)
    location, model = Location.of(db), load(source)
    sizes = sizes_to_tune(model, shapes or {}, inputs or {})
    portable = bytes(source) if isinstance(source, memoryview) else source
    rows = ModelRow(model.structure, model.name), TargetRow(target.key, target.name, target.to_json())
    setting, options = setting_of(target, threads), {"sizes": sizes, "seed": seed, "trials": trials}
    with (
        open_job(location, *rows, threads=threads, codegen=setting.codegen, budget=budget, options=options) as log,
        closing(Worker(ModelBench, portable, dict(inputs or {}), target, threads, len(sizes) > 1)) as model_bench,
        closing(Worker(KernelBench, target, threads)) as kernel_bench,
    ):
        tell = progress or (lambda _: None)
        job = _Job(log, model_bench, Trials(kernel_bench, log, clock, seed, tell), clock, target, threads, tell)
        try:
            job.run(model.structure, sizes, trials)
        except KeyboardInterrupt:
            raise Interrupted(job.report(model.name, location, interrupted=True)) from None
        return job.report(model.name, location, interrupted=False)


class _Job:
    def __init__(
        self,
        log: JobLog,
        bench: Worker[ModelBench],
        trials: Trials,
        budget: Budget,
        target: Target,
        threads: int,
        progress: Progress,
    ) -> None:
        self._log, self._bench, self._trials, self._budget, self._progress = log, bench, trials, budget, progress
        self._target, self._threads, self._setting = target, threads, setting_of(target, threads)
        self._workloads: list[Workload] = []
        self._tasks: dict[str, Task] = {}
        self._notes: list[str] = []

    def run(self, structure: str, sizes: Sequence[Shapes], most_trials: int | None) -> None:
        try:
            self._profile(structure, sizes)
            self._search(most_trials)
            self._confirm(symbolic=len(sizes) > 1)
        except WorkerError as error:
            if error.status != "timeout":
                raise TuningError(f"the worker that times the whole model failed: {error.message}") from None
            self._notes.append("The budget ran out before the whole model was compiled and timed. Give it more.")

    def report(self, model: str, location: Location, *, interrupted: bool) -> Report:
        return Report(
            model=model,
            target=self._target.name,
            threads=self._threads,
            log=str(location),
            budget=self._budget.seconds,
            elapsed=self._budget.elapsed,
            trials=self._trials.count,
            failures=self._trials.failures,
            interrupted=interrupted,
            results=tuple(results.result_of(workload, self._tasks) for workload in self._workloads),
            notes=(*self._trials.notes, *self._notes),
        )

    def _profile(self, structure: str, sizes: Sequence[Shapes]) -> None:
        plans = self._log.plans(structure, self._setting)
        contest_seconds = min(CONTEST_SHARE * self._budget.seconds / len(sizes), LONGEST_CONTEST_SECONDS)
        for number, shapes in enumerate(sizes):
            self._announce("profiling", show_shapes(shapes))
            workload = Workload(self._bench, self._budget, shapes, contest_seconds)
            self._workloads.append(workload)
            for plan in plans:
                if plan.shapes == shapes and plan.symbolic == (len(sizes) > 1):
                    workload.resume(plan, self._target)
            workload.choose_algorithms(
                end=self._budget.elapsed + ALGORITHMS_SHARE * self._budget.left / (len(sizes) - number)
            )
            self._add_tasks(workload, weight=1 / len(sizes))

    def _add_tasks(self, workload: Workload, weight: float) -> None:
        """Every size counts alike, however long it takes."""
        build, timing = workload.base.build, workload.base.timing
        self._log.add_kernels(map(results.kernel_row, (workload.untuned.build.kernels | build.kernels).values()))
        records = self._log.records({outline_of(kernel).digest for kernel in build.kernels.values()})
        bests = {record.key: record.schedule for record in records if record.setting == self._setting}
        for key, kernel in build.kernels.items():
            if key not in self._tasks:
                self._tasks[key] = Task(kernel, self._target, self._threads)
                self._tasks[key].resume(self._log.trials(key, self._setting), bests.get(key))
            self._tasks[key].seconds = max(timing.kernels[key]) / build.launches[key]
            self._tasks[key].share += weight * timing.shares[key]

    def _search(self, most_trials: int | None) -> None:
        self._announce("searching", f"{len(self._tasks)} kernels")
        end = self._budget.search_end(reserve=sum(workload.confirming_seconds for workload in self._workloads))
        weight_bytes = max(workload.base.build.weight_bytes for workload in self._workloads)
        self._trials.run(list(self._tasks.values()), weight_bytes, end, most_trials)

    def _confirm(self, symbolic: bool) -> None:
        winners = {key: task.best.schedule for key, task in self._tasks.items() if task.relative < 1}
        for workload in self._workloads:
            self._announce("confirming", show_shapes(workload.shapes))
            tuned = workload.confirm(winners)
            plan = results.plan_of(workload, tuned, self._tasks, symbolic)
            self._log.add_plan(plan, results.verdicts_of(workload, tuned, self._tasks))

    def _announce(self, phase: str, detail: str) -> None:
        self._progress(PhaseStarted(self._budget.elapsed, phase, detail))
