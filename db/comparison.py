"""Two jobs, or two CPUs, side by side."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from tilewright.db import queries, schema
from tilewright.db.answers import Difference, TimedPlan, leading
from tilewright.db.errors import LogError
from tilewright.db.filters import Filter, ambiguous, targets_named


@dataclass(frozen=True)
class _Compared:
    """A kernel, or else a model at one size. Two jobs compare across thread counts, and two CPUs do not."""

    kernel: str | None
    description: str
    threads: int | None


@dataclass(frozen=True)
class _Timing:
    seconds: float | None = None
    schedule: str | None = None


_Side = dict[_Compared, _Timing]


def diff(connection: Connection, left: int | str, right: int | str, where: Filter) -> list[Difference]:
    """Jobs go by number and targets by name. Whole models come first, then kernels by how much their times differ."""
    if isinstance(left, int) and isinstance(right, int):
        one, other = (_job(connection, replace(where, job=job)) for job in (left, right))
    elif isinstance(left, str) and isinstance(right, str):
        one, other = (_target(connection, replace(where, target=name)) for name in (left, right))
    else:
        raise LogError(f"cannot compare a job with a target: {left!r} and {right!r}", "two job numbers, or two targets")
    rows = [_difference(subject, one.get(subject, _Timing()), other.get(subject, _Timing())) for subject in one | other]
    return sorted(rows, key=lambda row: (row.kernel is not None, row.speedup is None, -_gap(row), row.description))


def _job(connection: Connection, where: Filter) -> _Side:
    """Kernels as they ran inside the model. A job that never got that far has only its best trials to show."""
    side: _Side = {}
    for plan in leading(list(queries.plans(connection, where))):
        side[_whole(plan, None)] = _Timing(plan.after_seconds)
        for part in plan.kernels:
            seconds = part.after_seconds and part.after_seconds / max(part.launches, 1)
            side[_Compared(part.kernel, part.description, None)] = _Timing(seconds, part.schedule)
    if not side:
        timed = queries.trials(connection, replace(where, status="ok"))
        for trial in sorted(timed, key=lambda trial: trial.relative or 1, reverse=True):
            side[_Compared(trial.kernel, trial.description, None)] = _Timing(trial.seconds, trial.schedule)
    return side


def _target(connection: Connection, where: Filter) -> _Side:
    """Of each model its newest plan, and of each kernel the record from the newest code generator."""
    assert where.target is not None
    keys = sorted(connection.scalars(targets_named(where.target, schema.targets.c.key)))
    if not keys:
        raise LogError(f"the log holds no target {where.target!r}", "`tilewright db targets` lists them")
    if len(keys) > 1:
        raise ambiguous(where.target, "targets", keys)
    side: _Side = {}
    for plan in leading(list(queries.plans(connection, where))):
        side.setdefault(_whole(plan, plan.threads), _Timing(plan.after_seconds))
    for best in queries.best(connection, where):
        side.setdefault(_Compared(best.kernel, best.description, best.threads), _Timing(best.seconds, best.schedule))
    return side


def _whole(plan: TimedPlan, threads: int | None) -> _Compared:
    return _Compared(None, " ".join(filter(None, (plan.model, plan.shapes, plan.weights and "lossy"))), threads)


def _difference(subject: _Compared, left: _Timing, right: _Timing) -> Difference:
    speedup = left.seconds / right.seconds if left.seconds and right.seconds else None
    times = left.seconds, right.seconds, speedup
    return Difference(subject.kernel, subject.description, subject.threads, *times, left.schedule, right.schedule)


def _gap(row: Difference) -> float:
    return abs((row.left_seconds or 0) - (row.right_seconds or 0))
