"""Writing a log. Each call is one transaction, so whatever has returned survives a kill."""

from __future__ import annotations

import math
import statistics
import sys
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, func, insert, select, update

from tilewright.db.account import bounds_of
from tilewright.db.database import Database
from tilewright.db.dates import now
from tilewright.db.errors import LogError
from tilewright.db.location import Location
from tilewright.db.log import Log
from tilewright.db.rows import Accuracy, KernelRow, Machine, ModelRow, Plan, TargetRow, Trial, Verdict
from tilewright.db.schema import jobs, kernels, model_kernels, models, plan_kernels, plans, records, targets, trials
from tilewright.db.statements import json_text, storable, storable_name
from tilewright.db.upgrade import make_current, open_to_write

_UNKNOWN_MACHINE = Machine()


@contextmanager
def open_job(
    location: Location,
    model: ModelRow,
    target: TargetRow,
    *,
    threads: int,
    codegen: int,
    budget: float,
    options: Mapping[str, object],
    machine: Machine = _UNKNOWN_MACHINE,
    submission: str | None = None,
) -> Iterator[JobLog]:
    """Start a job, in a new log if need be. How the block ends becomes the job's status.

    All attempts at a service's `submission` in one setting are one job.
    """
    with open_to_write(location) as database:
        with database.transaction() as connection:
            make_current(connection, location)
            name = storable_name(model.name)
            model_id = _ensure(connection, models, {"structure": model.structure, "name": name})
            target_id = _ensure(
                connection, targets, {"key": target.key}, name=target.name, description=target.description
            )
            setting = {"target_id": target_id, "threads": threads, "codegen": codegen}
            asked = {"budget": min(budget, sys.float_info.max), "options": json_text(options)}
            names = {"cpu": machine.cpu, "host": machine.host, "path": model.path}
            row = _origin() | setting | asked | {key: storable(text) or None for key, text in names.items()}
            if submission is not None:
                row["uid"] = f"{submission}-{target.key}-{threads}-{codegen}"
            job_id = _ensure(connection, jobs, {"uid": row["uid"]}, **row, model_id=model_id, status="running")
            connection.execute(update(jobs).where(jobs.c.id == job_id).values(status="running", finished_at=None))
        job = JobLog(database, job_id, model_id, setting)
        try:
            yield job
        except BaseException as error:
            with suppress(LogError):
                job.finish("interrupted" if isinstance(error, KeyboardInterrupt) else "failed")
            raise
        job.finish("finished")


class JobLog(Log):
    """A log as one job sees it: all that it writes belongs to its model and setting."""

    def __init__(self, database: Database, job_id: int, model_id: int, setting: Mapping[str, int]) -> None:
        super().__init__(database.reading)
        self._database = database
        self.job_id, self._model_id, self._setting = job_id, model_id, dict(setting)
        self._kernel_ids: dict[str, int] = {}

    def add_kernels(self, rows: Iterable[KernelRow]) -> None:
        """Kernels of the job's model. Trials and plans refer to them by key."""
        with self._database.transaction() as connection:
            for row in rows:
                self._kernel_ids[row.key] = kernel_id = _ensure(connection, kernels, {"key": row.key}, **_columns(row))
                link = {"model_id": self._model_id, "kernel_id": kernel_id}
                _ensure(connection, model_kernels, link)
                if row.layers:
                    named = update(model_kernels).where(*_equal(model_kernels, link))
                    connection.execute(named.values(layers=storable_name(row.layers)))
                blank = update(kernels).where(kernels.c.id == kernel_id, kernels.c.text == "")  # By a brief export.
                connection.execute(blank.values(text=storable(row.text)))

    def add_trial(self, kernel: str, trial: Trial, *, is_record: bool, loops: str = "") -> None:
        self.add_trials([(kernel, trial, loops if is_record else None)])

    def add_trials(self, entries: Sequence[tuple[str, Trial, str | None]]) -> None:
        """Each with its kernel's key. One that becomes the record comes with its loop nest as text."""
        if not entries:
            return
        rows = [
            {**_origin(), "job_id": self.job_id, **self._record_of(kernel)}
            | {name: _stored(value) for name, value in vars(trial).items()}
            for kernel, trial, _ in entries
        ]
        with self._database.transaction() as connection:
            connection.execute(insert(trials), rows)
            for row, (kernel, _, loops) in zip(rows, entries, strict=True):
                if loops is not None:
                    identity = self._record_of(kernel)
                    trial_id = connection.scalar(select(trials.c.id).where(trials.c.uid == row["uid"]))
                    record: dict[str, Any] = {"trial_id": trial_id, "verdict": "unconfirmed", "loops": storable(loops)}
                    _ensure(connection, records, identity, **record)
                    connection.execute(update(records).where(*_equal(records, identity)).values(record))

    def add_plan(self, plan: Plan, verdicts: Mapping[tuple[str, str], Verdict]) -> None:
        """`verdicts` tell how schedules, by kernel and text, fared in the model. They go to the records."""
        with self._database.transaction() as connection:
            plan_id = _add(
                connection,
                plans,
                created_at=self._after_every_plan(connection),
                job_id=self.job_id,
                model_id=self._model_id,
                **self._setting,
                shapes=json_text(plan.shapes),
                symbolic=plan.symbolic,
                choices=json_text(plan.choices),
                before_samples=json_text(plan.before),
                after_samples=json_text(plan.after),
                before_seconds=statistics.median(plan.before) if plan.before else None,
                after_seconds=_seconds_after(plan),
                **_interval(bounds_of(plan.before, plan.after)),
                **_loss(plan.accuracy),
            )
            for entry in plan.kernels:
                place = {"plan_id": plan_id, "kernel_id": self._kernel_ids[entry.key], "launches": entry.launches}
                times = {"before_seconds": entry.before, "after_seconds": entry.after}
                result = {"schedule": entry.schedule, "outcome": entry.outcome, **_interval(entry.interval)}
                connection.execute(insert(plan_kernels), {**place, **times, **result})
            held = select(trials.c.schedule).where(trials.c.id == records.c.trial_id).scalar_subquery()
            for (kernel, schedule), verdict in verdicts.items():
                judged = update(records).where(*_equal(records, self._record_of(kernel)), held == schedule)
                connection.execute(judged.values(verdict=verdict))

    def finish(self, status: str) -> None:
        with self._database.transaction() as connection:
            connection.execute(update(jobs).where(jobs.c.id == self.job_id).values(status=status, finished_at=now()))

    def _after_every_plan(self, connection: Connection) -> datetime:
        """The newest plan counts, so this one must be it even if another machine's clock runs ahead."""
        newest = connection.scalar(select(func.max(plans.c.created_at)).where(*_equal(plans, self._setting)))
        return now() if newest is None else max(now(), newest + timedelta(microseconds=1))

    def _record_of(self, kernel: str) -> dict[str, int]:
        return {"kernel_id": self._kernel_ids[kernel], **self._setting}


def _loss(accuracy: Accuracy | None) -> dict[str, object]:
    if accuracy is None:
        return {}
    return {"error": accuracy.error, "weights": accuracy.weights, "accuracy": json_text(accuracy.details())}


def _seconds_after(plan: Plan) -> float | None:
    """Samples of one round pair up, and their ratio is free of the machine's drift."""
    if len(plan.after) == len(plan.before) and min(plan.before, default=0) > 0:
        ratios = (after / before for after, before in zip(plan.after, plan.before, strict=True))
        return statistics.median(plan.before) * statistics.median(ratios)
    return statistics.median(plan.after) if plan.after else None


def _interval(bounds: tuple[float | None, float | None] | None) -> dict[str, object]:
    low, high = bounds or (None, None)
    return {"speedup_low": _stored(low), "speedup_high": _stored(high)}


def _columns(kernel: KernelRow) -> dict[str, object]:
    return {
        "family": kernel.family,
        "hints": json_text(kernel.hints),
        "outline": kernel.pattern.digest,
        "extents": json_text(kernel.pattern.extents),
        "free": json_text(kernel.pattern.free),
        "description": storable(kernel.description),
        "text": storable(kernel.text),
        "flops": float(kernel.flops),
        "bytes": float(kernel.bytes),
    }


def _origin() -> dict[str, object]:
    return {"uid": uuid.uuid4().hex, "created_at": now()}


def _add(connection: Connection, table: Table, **values: object) -> int:
    key = connection.execute(insert(table), _origin() | values).inserted_primary_key
    assert key is not None
    return int(key[0])


def _ensure(connection: Connection, table: Table, identity: Mapping[str, object], **values: object) -> int:
    """The first column of the row with this identity, which is added if no writer has added it before."""
    find = select(table.c[0]).where(*_equal(table, identity))
    if connection.scalar(find) is None:
        connection.execute(insert(table), {**identity, **values})
    return int(connection.execute(find).scalar_one())


def _equal(table: Table, values: Mapping[str, object]) -> list[ColumnElement[bool]]:
    return [table.c[name] == value for name, value in values.items()]


def _stored(value: object) -> object:
    match value:
        case dict() | tuple():
            return json_text(value)
        case str():
            return storable(value)
        case float() if not math.isfinite(value):
            return None
    return value
