"""A workload's outcome, as rows for the log and as a result for people."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping

from tilewright.base.paired import interval, ratio
from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.passes.formats.recipe import formats_in
from tilewright.db.front import front_of
from tilewright.db.rows import KernelRow, Plan, PlannedKernel, Verdict
from tilewright.records.bounds import relative_time
from tilewright.records.pattern import pattern_of
from tilewright.tuner.plan.formats import Point
from tilewright.tuner.plan.lineup import Entrant
from tilewright.tuner.plan.workload import Workload
from tilewright.tuner.report import KernelResult, ModelResult
from tilewright.tuner.search.task import Task

Tasks = Mapping[str, Task]


def kernel_row(kernel: Kernel, layers: str = "") -> KernelRow:
    identity = kernel.key, kernel.family, kernel.hints, pattern_of(kernel)
    work = kernel.text, kernel.flops, kernel.bytes
    return KernelRow(*identity, describe(kernel), *work, layers)


def layers_of(workload: Workload, key: str) -> str:
    """The model's first node that a kernel computes, which tells it from others of its description."""
    calls = [call for call in (*workload.base.timing.calls, *workload.untuned.timing.calls) if call.kernel == key]
    names = list(dict.fromkeys(name for call in calls for name in sorted(call.nodes)))
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else "".join(names)


def plan_of(workload: Workload, tuned: Entrant, tasks: Tasks, symbolic: bool) -> Plan:
    before, entries = workload.untuned.timing, []
    for key, kernel in tuned.build.kernels.items():
        is_tuned = tuned.is_changed(key) or (key in tasks and tasks[key].is_started)
        schedule = tuned.schedule(key).to_json() if is_tuned else None
        times = before.seconds_of(key), tuned.timing.seconds_of(key) or 0.0
        result = _kernel_result(workload, key, tasks.get(key))
        launches, verdict = tuned.build.launches[key], (result.outcome, result.interval)
        entries.append(PlannedKernel(key, pattern_of(kernel), schedule, launches, *times, *verdict))
    choices = {site: offer.default for site, offer in tuned.build.offers.items() if site in workload.choices}
    choices |= dict(tuned.lineup.choices)
    accuracy = workload.accuracy if formats_in(choices) else None
    return Plan(workload.shapes, symbolic, choices, tuple(entries), before.runs, tuned.timing.runs, accuracy)


def plan_of_point(point: Point, symbolic: bool) -> Plan:
    before, build, after = point.untuned.timing, point.entrant.build, point.entrant.timing
    entries = tuple(
        PlannedKernel(
            key,
            pattern_of(kernel),
            None,
            build.launches[key],
            before.seconds_of(key),
            after.seconds_of(key) or 0.0,
            "not tried",
        )
        for key, kernel in build.kernels.items()
    )
    lineup = point.entrant.lineup
    return Plan(dict(lineup.shapes), symbolic, dict(lineup.choices), entries, before.runs, after.runs, point.accuracy)


def verdicts_of(workload: Workload, tuned: Entrant, tasks: Tasks) -> dict[tuple[str, str], Verdict]:
    """For each kernel's best schedule, whether the plan has it."""
    bests = {key: tasks[key].best.schedule for key in workload.base.build.kernels if tasks[key].is_started}
    return {
        (key, best.to_json()): "confirmed" if key in tuned.build.kernels and tuned.schedule(key) == best else "rejected"
        for key, best in bests.items()
    }


def result_of(workload: Workload, tasks: Tasks, plans: Iterable[Plan]) -> ModelResult:
    """`plans` are the log's for this size, whose front the result shows."""
    untuned, last = workload.untuned, workload.tuned or workload.base
    kernels = [_kernel_result(workload, key, tasks.get(key)) for key in untuned.build.kernels | last.build.kernels]
    kernels.sort(key=lambda kernel: -(kernel.before or kernel.after or 0))
    lossy = [(plan, plan.accuracy) for plan in plans if plan.accuracy and relative_time(plan) < 1]
    runs, accuracy = (untuned.timing.runs, last.timing.runs), workload.accuracy
    if workload.tuned is None and lossy:  # The job was cut short, after it had stored these.
        fastest, accuracy = min(lossy, key=lambda pair: relative_time(pair[0]))
        runs = fastest.before, fastest.after
    before, confirmed = statistics.median(runs[0]), workload.tuned is not None or bool(lossy)
    if confirmed:
        after, bounds = before * ratio(runs[1], runs[0]), interval(*runs)
    else:
        saved = sum((kernel.before or 0) - (kernel.after or 0) for kernel in kernels)
        after, bounds = before * (1 - saved / untuned.timing.total), None
    formats = formats_in(dict(last.lineup.choices))
    choices = {site: option for site, option in sorted(last.lineup.choices) if site not in formats}
    error = accuracy.error if accuracy and (formats or workload.tuned is None) else None
    front = front_of((each, 1 / relative_time(plan)) for plan, each in lossy)
    return ModelResult(workload.shapes, before, after, confirmed, choices, tuple(kernels), bounds, error, front)


def _kernel_result(workload: Workload, key: str, task: Task | None) -> KernelResult:
    last = workload.tuned or workload.base
    entrant = last if key in last.build.kernels else workload.untuned
    before, after = workload.untuned.timing.seconds_of(key), last.timing.seconds_of(key)
    schedule = entrant.schedule(key)
    if entrant is not last:
        outcome = "replaced"
    elif last.is_changed(key):
        outcome = "tuned"
    elif task is None or not task.is_started:
        outcome = "not tried"
    elif task.best.schedule == schedule:
        outcome = "no gain"
    elif workload.tuned is None:
        outcome, schedule, after = "unconfirmed", task.best.schedule, (before or after or 0) * task.relative
    else:
        outcome = "no gain in the model"
    launches, trials = entrant.build.launches[key], 0 if task is None else len(task.tried)
    bounds = None
    if workload.tuned is not None and before and after:
        bounds = interval(workload.untuned.timing.kernels[key], last.timing.kernels[key])
    found = before, after, str(schedule), outcome, layers_of(workload, key), bounds
    return KernelResult(key, describe(entrant.build.kernels[key]), launches, trials, *found)
