"""From a log's rows to what the charts draw. However large the log, only so much of it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeGuard

from tilewright.db.answers import TimedPlan, TimedTrial
from tilewright.inspect.report.charts import Change, Curve, RooflinePoint

Address = Callable[[str, str], str]  # Of the page of a model or a kernel, by "models" or "kernels" and its digest.

MOST_KERNELS = 12
MOST_DOTS = 250
MOST_PREDICTIONS = 1200
LEAST_SHARE = 0.005  # Of a model's time. The rate of a smaller kernel says more about the clock than about the kernel.


def is_figure(value: object) -> TypeGuard[float]:
    """A damaged log may hold anything where a time or a count belongs."""
    return isinstance(value, int | float) and 1e-18 < value < 1e18


def _figure(value: object) -> float | None:
    return value if is_figure(value) else None


def kernel_changes(plan: TimedPlan, address: Address) -> list[Change]:
    changes = []
    for kernel in plan.kernels:
        if after := _figure(kernel.after_seconds):
            detail = kernel_detail(kernel.launches, kernel.outcome, kernel.layers)
            times = _figure(kernel.before_seconds), after
            changes.append(Change(kernel.description, *times, kernel.gain, detail, address("kernels", kernel.kernel)))
    return slowest(changes)


def kernel_detail(launches: int, outcome: str | None, layers: str | None) -> str:
    return " \N{MIDDLE DOT} ".join(filter(None, (layers, f"{launches} calls" if launches != 1 else "", outcome)))


def slowest(kernels: Iterable[Change]) -> list[Change]:
    """The slowest kernels, and then all others as one."""
    changes = sorted(kernels, key=lambda change: -change.longest)
    if len(changes) <= MOST_KERNELS + 1:
        return changes
    rest = changes[MOST_KERNELS:]
    before, after = sum(each.before or each.after or 0 for each in rest), sum(each.after or 0 for each in rest)
    return [*changes[:MOST_KERNELS], Change(f"{len(rest)} other kernels", before, after)]


def curve(label: str, plan: TimedPlan, trials: Iterable[TimedTrial]) -> Curve:
    """It steps at each trial, oldest first, whose schedule the plan uses, and ends at the plan's measured speed-up.

    What those schedules do not explain comes from algorithms or from earlier jobs, and is there from the start.
    """
    kernels = {kernel.kernel: kernel for kernel in plan.kernels}
    own = [trial for trial in trials if trial.kernel in kernels]
    before, seconds = _figure(plan.before_seconds), _figure(plan.after_seconds)
    if plan.outcome != "gain" or before is None or seconds is None:
        return Curve(label, ((0, 1.0), (len(own), 1.0)))
    points = [(len(own), before / seconds)]
    for count, trial in reversed(list(enumerate(own, start=1))):
        kernel = kernels[trial.kernel]
        if trial.schedule == kernel.schedule and is_figure(trial.relative) and trial.relative < 1:
            points.append((count, before / seconds))
            saved = (_figure(kernel.before_seconds) or 0) - (_figure(kernel.after_seconds) or 0)
            seconds = min(seconds + max(saved, 0), before)
    return Curve(label, ((0, before / seconds), *points[::-1]))


def works(plans: Iterable[TimedPlan]) -> list[RooflinePoint]:
    """The slowest distinct kernels that do arithmetic."""
    found = {
        k.kernel: RooflinePoint(
            k.description, k.flops * k.launches, k.bytes * k.launches, _figure(k.before_seconds), k.after_seconds
        )
        for plan in plans
        for k in plan.kernels
        if all(map(is_figure, (k.flops, k.bytes, k.launches, k.after_seconds)))
        and k.after_seconds >= LEAST_SHARE * (plan.after_seconds or 0)
    }
    return sorted(found.values(), key=lambda work: -work.after)[:MOST_DOTS]


def predictions(trials: Iterable[TimedTrial]) -> list[tuple[float, float]]:
    """An even sample. A default schedule's time is 1 by definition, which is no prediction."""
    distinct = {trial.id: trial for trial in trials}.values()
    pairs = [(t.predicted, t.relative) for t in distinct if is_figure(t.predicted) and is_figure(t.relative)]
    pairs = [pair for pair in pairs if pair != (1, 1)]
    return pairs[:: math.ceil(len(pairs) / MOST_PREDICTIONS) or 1]


def typical_miss(pairs: Sequence[tuple[float, float]]) -> float:
    """The median of how far a prediction is off, as a fraction."""
    return sorted(max(pair) / min(pair) for pair in pairs)[len(pairs) // 2] - 1
