"""Reading a log. A reader never creates or migrates one, and passes over rows that it cannot make sense of."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Row, Select, Table, and_, func, or_, select

from tilewright.db.database import Database
from tilewright.db.errors import MissingLogError
from tilewright.db.location import Location, Where
from tilewright.db.rows import Best, Outline, Plan, PlannedKernel, Record, Setting, Trial
from tilewright.db.schema import kernels, model_kernels, models, plan_kernels, plans, records, targets, trials

T = TypeVar("T")

_OUTLINE = (kernels.c.key, kernels.c.outline, kernels.c.extents, kernels.c.free)
_TARGET = targets.c.key.label("target")
_RECORDS = records.join(kernels).join(targets).join(trials, records.c.trial_id == trials.c.id)


@contextmanager
def open_log(db: Where | Location = None) -> Iterator[Log]:
    location = db if isinstance(db, Location) else Location.of(db)
    location.check_exists()
    with closing(Database(location, writable=False)) as database:
        with database.transaction() as connection:
            if database.revision(connection) is None:
                raise MissingLogError(f"the tuning log {location} is empty", "tune a model into it first")
        yield Log(database)


class Log:
    def __init__(self, database: Database) -> None:
        self._database = database

    def trials(self, kernel: str, setting: Setting) -> list[Trial]:
        """Oldest first."""
        query = select(trials).join(kernels).join(targets, trials.c.target_id == targets.c.id)
        return self._read(query.where(kernels.c.key == kernel, _within(trials, setting)).order_by(trials.c.id), _trial)

    def records(self, outlines: Collection[str]) -> list[Record]:
        """The records of all kernels with these outlines, in every setting."""
        query = select(*_OUTLINE, _TARGET, records, trials.c.schedule, trials.c.relative)
        return self._read(query.select_from(_RECORDS).where(kernels.c.outline.in_(outlines)), _record)

    def plans(self, structure: str, setting: Setting) -> list[Plan]:
        """The newest plan for each size of a model, newest first."""
        newest = select(func.max(plans.c.id)).join(models).join(targets, plans.c.target_id == targets.c.id)
        newest = newest.where(models.c.structure == structure, _within(plans, setting))
        query = select(plans).where(plans.c.id.in_(newest.group_by(plans.c.shapes, plans.c.symbolic).correlate(None)))
        return self._read(query.order_by(plans.c.id.desc()), self._plan)

    def planned_settings(self, structure: str) -> list[Setting]:
        """Every setting in which a model has a plan."""
        query = select(_TARGET, plans.c.threads, plans.c.codegen).select_from(plans.join(models).join(targets))
        return self._read(query.where(models.c.structure == structure).distinct(), _setting)

    def best(self, model: str | None = None, target: str | None = None, threads: int | None = None) -> list[Best]:
        """Records, slowest kernel first. A model goes by its name or structure, and a target by its name or key."""
        others = trials.alias()
        alike = [others.c[name] == records.c[name] for name in ("kernel_id", "target_id", "threads", "codegen")]
        query = select(
            *kernels.c["key", "description"],
            targets.c.name,
            _TARGET,
            records,
            *trials.c["schedule", "seconds", "relative"],
            select(func.count()).where(*alike).scalar_subquery().label("trials"),
        ).select_from(_RECORDS)
        if model is not None:
            named = or_(models.c.name == model, models.c.structure == model)
            query = query.where(kernels.c.id.in_(select(model_kernels.c.kernel_id).join(models).where(named)))
        if target is not None:
            query = query.where(or_(targets.c.name == target, targets.c.key == target))
        if threads is not None:
            query = query.where(records.c.threads == threads)
        return self._read(query.order_by(targets.c.key, records.c.threads, trials.c.seconds.desc()), _best)

    def _plan(self, row: Row[Any]) -> Plan:
        entries = select(*_OUTLINE, plan_kernels).join(kernels).where(plan_kernels.c.plan_id == row.id)
        return Plan(
            {name: _integers(shape) for name, shape in json.loads(row.shapes).items()},
            bool(row.symbolic),
            _words(row.choices),
            tuple(self._read(entries.select_from(plan_kernels), _planned_kernel)),
            _times(row.before_samples),
            _times(row.after_samples),
        )

    def _read(self, query: Select[Any], decode: Callable[[Row[Any]], T]) -> list[T]:
        with self._database.transaction() as connection:
            rows = connection.execute(query).all()
        decoded = []
        for row in rows:
            with suppress(ValueError, TypeError, AttributeError, OverflowError, RecursionError):
                decoded.append(decode(row))
        return decoded


def _within(table: Table, setting: Setting) -> ColumnElement[bool]:
    return and_(targets.c.key == setting.target, table.c.threads == setting.threads, table.c.codegen == setting.codegen)


def _positive(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{value} is no time")
    return float(value)


def _times(text: str) -> tuple[float, ...]:
    return tuple(map(float, json.loads(text)))


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(max(int(value), 0) for value in values)


def _words(text: str) -> dict[str, str]:
    return {name: str(value) for name, value in json.loads(text).items()}


def _setting(row: Row[Any]) -> Setting:
    return Setting(row.target, row.threads, row.codegen)


def _outline(row: Row[Any]) -> Outline:
    return Outline(row.outline, _integers(json.loads(row.extents)), _integers(json.loads(row.free)))


def _trial(row: Row[Any]) -> Trial:
    seconds, relative = (_positive(row.seconds), _positive(row.relative)) if row.status == "ok" else (None, None)
    samples = _times(row.samples), _times(row.rival_samples)
    return Trial(
        str(row.schedule), row.status, seconds, relative, *samples, _words(row.point), row.predicted, row.message
    )


def _record(row: Row[Any]) -> Record:
    return Record(row.key, _outline(row), _setting(row), str(row.schedule), _positive(row.relative), row.verdict)


def _planned_kernel(row: Row[Any]) -> PlannedKernel:
    schedule = None if row.schedule is None else str(row.schedule)
    return PlannedKernel(row.key, _outline(row), schedule, row.launches, row.before_seconds, row.after_seconds)


def _best(row: Row[Any]) -> Best:
    seconds = _positive(row.seconds)
    where = row.name, row.target, row.threads, row.codegen
    default = seconds / _positive(row.relative)
    return Best(row.key, row.description, *where, str(row.schedule), seconds, default, row.verdict, row.trials)
