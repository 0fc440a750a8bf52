"""From a log's rows to what the charts draw. However large the log, only so much of it is read."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeGuard

from tilewright.db.answers import TimedPlan, TimedTrial
from tilewright.inspect.report.charts import Change, Curve, RooflinePoint

MOST_KERNELS = 12
MOST_DOTS = 250
MOST_PREDICTIONS = 1200
MOST_CORNERS = 200
LEAST_SHARE = 0.005  # Of a model's time. The rate of a smaller kernel says more about the clock than about the kernel.


def is_figure(value: object) -> TypeGuard[float]:
    """A damaged log may hold anything where a time or a count belongs."""
    return isinstance(value, int | float) and 1e-18 < value < 1e18


def _figure(value: object) -> float | None:
    return value if is_figure(value) else None


def kernel_changes(plan: TimedPlan) -> list[Change]:
    return slowest(
        Change((f"{k.launches} calls of " if k.launches != 1 else "") + k.description, _figure(k.before_seconds), after)
        for k in plan.kernels
        if (after := _figure(k.after_seconds))
    )


def slowest(kernels: Iterable[Change]) -> list[Change]:
    """The slowest kernels, and then all others as one."""
    changes = sorted(kernels, key=lambda change: -max(change.before or 0, change.after or 0))
    if len(changes) <= MOST_KERNELS + 1:
        return changes
    rest = changes[MOST_KERNELS:]
    before, after = sum(each.before or each.after or 0 for each in rest), sum(each.after or 0 for each in rest)
    return [*changes[:MOST_KERNELS], Change(f"{len(rest)} other kernels", before, after)]


def curve(label: str, plan: TimedPlan, trials: Iterable[TimedTrial]) -> Curve:
    """After each trial, oldest first: the model's speed-up if every kernel took its best time so far."""
    seconds = {k.kernel: _figure(k.before_seconds) or _figure(k.after_seconds) or 0.0 for k in plan.kernels}
    total, bests = sum(seconds.values()), dict.fromkeys(seconds, 1.0)
    points, left, count = [(0, 1.0)], total, 0
    for count, trial in enumerate((trial for trial in trials if seconds.get(trial.kernel)), start=1):
        if is_figure(trial.relative) and trial.relative < bests[trial.kernel]:
            left -= seconds[trial.kernel] * (bests[trial.kernel] - trial.relative)
            bests[trial.kernel] = trial.relative
            points.append((count, total / max(left, total * 1e-6)))
    return Curve(label, (*points[:: math.ceil(len(points) / MOST_CORNERS)], (count, points[-1][1])))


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
