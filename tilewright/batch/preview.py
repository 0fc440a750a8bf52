"""What a job would do, from the models and what the log holds. It times nothing, and only reads the log."""

from __future__ import annotations

import random
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from tilewright.base.errors import InputError
from tilewright.batch.job import BatchJob, Item, LoadedItem, explain_failure
from tilewright.compiler.advice import Advice, default_advisor
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.model import CompiledModel
from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location
from tilewright.db.log import Log, open_log
from tilewright.db.rows import Plan, Setting, Shapes
from tilewright.records import bounds
from tilewright.records.setting import setting_of
from tilewright.tuner.search.task import Task
from tilewright.tuner.search.task_scheduler import TaskScheduler
from tilewright.tuner.search.transfer import recalled_tasks
from tilewright.tuner.sizes import sample_inputs

_DRAWS = 200  # If so many random schedules of a kernel have all been tried, the search finds no other either.


@dataclass(frozen=True)
class _Survey:
    sizes: list[Shapes] = field(default_factory=list)
    kernels: frozenset[tuple[str, Setting]] = frozenset()
    tuned: int = 0
    settled: int = 0
    error: str | None = None


@dataclass(frozen=True)
class PlannedItem:
    """Of its distinct `kernels`, so many are `shared` with other models, `tuned` before, and `settled` by that."""

    item: Item
    sizes: list[Shapes]
    budget: float
    kernels: int
    shared: int
    tuned: int
    settled: int
    error: str | None


@dataclass(frozen=True)
class Preview:
    log: str
    budget: float
    kernels: int
    items: tuple[PlannedItem, ...]

    @property
    def failed(self) -> list[str]:
        return list(dict.fromkeys(str(planned.item.path) for planned in self.items if planned.error is not None))

    def as_dict(self) -> dict[str, Any]:
        models = [each.item.as_dict() | {k: v for k, v in vars(each).items() if k != "item"} for each in self.items]
        job = {"log": self.log, "budget": self.budget, "kernels": self.kernels}
        return job | {"failed": self.failed, "models": models}


def preview(job: BatchJob) -> Preview:
    with ExitStack() as stack:
        log = None
        with suppress(MissingLogError):
            log = stack.enter_context(open_log(job.db))
        surveys = {item: _survey(job, item, log) for item in job.items}
    uses = Counter(kernel for survey in surveys.values() for kernel in survey.kernels)
    weight = sum(item.weight for item, survey in surveys.items() if survey.error is None)
    items = []
    for item, survey in surveys.items():
        budget = job.budget * item.weight / weight if survey.error is None else 0.0
        counts = len(survey.kernels), sum(uses[kernel] > 1 for kernel in survey.kernels), survey.tuned, survey.settled
        items.append(PlannedItem(item, survey.sizes, budget, *counts, survey.error))
    return Preview(str(Location.of(job.db)), job.budget, len(uses), tuple(items))


def _survey(job: BatchJob, item: Item, log: Log | None) -> _Survey:
    try:
        loaded = item.load()
        setting = setting_of(loaded.target, item.threads, item.precision)
        plans = [p for p in log.plans(loaded.model.structure, setting) if p.shapes in loaded.sizes] if log else []
        plans = (
            bounds.admitted(plans, loaded.model.weights_digest, item.max_error)
            if item.max_error
            else bounds.exact(plans)
        )
        kernels: dict[str, Kernel] = {}
        for shapes in loaded.sizes:
            choices = next((plan.choices for plan in plans if plan.shapes == shapes), {})
            try:
                kernels |= _kernels(loaded, item.threads, shapes, choices, integer=1)
            except InputError:  # As in tuning, made-up integers are 0 where the model refuses 1.
                kernels |= _kernels(loaded, item.threads, shapes, choices, integer=0)
        tasks = recalled_tasks(log, kernels.values(), loaded.target, setting) if log else []
        settled = _count_settled(tasks, plans) if job.search.early_stop and not job.search.force else 0
    except LogError:
        raise
    except Exception as error:
        return _Survey(error=explain_failure(error))
    return _Survey(
        loaded.sizes, frozenset((key, setting) for key in kernels), sum(t.is_started for t in tasks), settled
    )


def _count_settled(tasks: list[Task], plans: list[Plan]) -> int:
    """By the profile in the model's plans. A kernel that is in none counts as if it were all of the model's time."""
    by_key = {task.kernel.key: task for task in tasks}
    for plan in plans:
        seconds = {entry: entry.before or entry.after for entry in plan.kernels}
        total = sum(seconds.values())
        for entry, own in seconds.items():
            if own and entry.launches and (task := by_key.get(entry.key)):
                task.seconds = own / entry.launches
                task.share += own / total / len(plans)
    for task in tasks:
        task.share = task.share or 1.0
    scheduler = TaskScheduler(tasks)
    return sum(scheduler.is_settled(task, when_resuming=True) or _is_used_up(task) for task in tasks)


def _is_used_up(task: Task) -> bool:
    dice = random.Random(0)
    return task.closed or (task.is_started and not any(task.untried(task.anywhere(dice)) for _ in range(_DRAWS)))


def _kernels(
    loaded: LoadedItem, threads: int, shapes: Shapes, choices: dict[str, str], integer: int
) -> dict[str, Kernel]:
    """As tuning meets them: static at one size, and symbolic at several."""
    inputs = sample_inputs(loaded.model, shapes, loaded.inputs, integer)
    pinned = inputs if len(loaded.sizes) == 1 else None
    model = CompiledModel(
        loaded.model, target=loaded.target, threads=threads, numerics=loaded.numerics, inputs=pinned, lazy=True
    )
    samples = model.sketch(inputs, Advice(default_advisor(loaded.target, threads)({}).picker, choices))
    return {launch.kernel.key: launch.kernel for sample in samples for launch in sample.region.program.launches}
