"""Questions to a log. Only rows that are returned are read from `trials`: filters and counts stay in its indexes."""

from __future__ import annotations

import json
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, TypeVar, get_args

from sqlalchemy import ColumnElement, Connection, Double, func, select

from tilewright.base.text import show_shapes
from tilewright.db import schema, views
from tilewright.db.account import Circumstances, precision_of
from tilewright.db.answers import (
    Best,
    BestWithLoops,
    Cpu,
    Job,
    KernelDetails,
    KernelTime,
    KernelUse,
    KindStats,
    TimedPlan,
    TimedTrial,
    TunedModel,
    Tuning,
    leading,
)
from tilewright.db.errors import LogError
from tilewright.db.filters import Conditions, Filter, ambiguous_kernel, kernels_named, model_ids
from tilewright.db.front import bound_for
from tilewright.db.rows import Accuracy, Shapes, Status, Verdict
from tilewright.db.selections import current_plans

T = TypeVar("T")

JOB_STATUSES = ("running", "finished", "interrupted", "failed")
_BATCH = 1000
_MOST_USES = 200


def best(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[Best]:
    """By CPU and thread count, slowest kernel first."""
    return _typed(connection, _best(connection, where).limit(limit), Best)


def trials(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[TimedTrial]:
    """Newest first."""
    table = schema.trials
    just_one = where.kernel is not None and len(kernels_named(connection, where.kernel)) == 1
    kernel_id = table.c.kernel_id if just_one else _unindexed(table.c.kernel_id)
    query = views.TRIALS.where(
        *where.on_kernels(connection, kernel_id),
        *where.on_setting(table),
        *where.on_job(connection, table.c.job_id),
        *where.on_status(table.c.status, get_args(Status)),
        *where.on_dates(table.c.created_at),
    )
    return _typed(connection, query.order_by(table.c.created_at.desc(), table.c.id.desc()).limit(limit), TimedTrial)


def jobs(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[Job]:
    """Newest first."""
    query = views.JOBS.where(*_on_jobs(connection, where))
    return _typed(
        connection, query.order_by(schema.jobs.c.created_at.desc(), schema.jobs.c.id.desc()).limit(limit), Job
    )


def targets(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[Cpu]:
    """The CPUs that the chosen jobs ran on, most recent first."""
    records = select(func.count()).where(
        schema.records.c.target_id == schema.targets.c.id,
        *where.on_kernels(connection, schema.records.c.kernel_id),
        *where.on_setting(schema.records),
    )
    last_job = func.max(schema.jobs.c.created_at).label("last_job")
    query = views.TARGETS.join(schema.jobs).add_columns(
        func.count().label("jobs"),
        func.count(schema.jobs.c.model_id.distinct()).label("models"),
        records.scalar_subquery().label("records"),
        last_job,
        func.max(schema.jobs.c.cpu).label("cpu"),
    )
    query = query.where(*_on_jobs(connection, where)).group_by(schema.targets.c.id)
    return _typed(connection, query.order_by(last_job.desc()).limit(limit), Cpu)


def models(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[TunedModel]:
    """The models that the chosen jobs tuned, most recent first."""
    table = schema.models
    kernels = select(func.count()).where(schema.model_kernels.c.model_id == table.c.id).scalar_subquery()
    last_job = func.max(schema.jobs.c.created_at).label("last_job")
    figures = kernels.label("kernels"), func.count().label("jobs"), last_job
    query = select(table.c.name.label("model"), table.c.structure, *figures).join_from(table, schema.jobs)
    query = query.where(*_on_jobs(connection, where)).group_by(table.c.id)
    return _typed(connection, query.order_by(last_job.desc()).limit(limit), TunedModel)


def stats(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[KindStats]:
    """The kind with most trials first. Dates choose jobs, whose trials then all count."""
    outcomes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    kernels, speedups = defaultdict(set), defaultdict(list)
    for kind, kernel, status, count in connection.execute(_trial_counts(connection, where)):
        outcomes[kind][status] += count
        kernels[kind].add(kernel)
    chosen = views.BEST.where(*_on_records(connection, replace(where, status=None)))
    columns = chosen.selected_columns["kind", "speedup", "verdict"]
    for kind, speedup, verdict in connection.execute(chosen.with_only_columns(*columns)):
        if speedup is not None and 0 < speedup < math.inf:
            speedups[kind].append(1.0 if verdict == "rejected" else speedup)
    for kind, counts in sorted(outcomes.items(), key=lambda item: (-item[1].total(), item[0]))[:limit]:
        gains = speedups[kind]
        yield KindStats(
            kind,
            len(kernels[kind]),
            counts.total(),
            **{status: counts[status] for status in get_args(Status)},
            records=len(gains),
            speedup=statistics.geometric_mean(gains) if gains else None,
            best_speedup=max(gains, default=None),
        )


def plans(connection: Connection, where: Filter, limit: int | None = None) -> Iterator[TimedPlan]:
    """The newest plan of each model, size and setting, newest first."""
    parts = views.PLAN_KERNELS.with_only_columns(*list(views.PLAN_KERNELS.selected_columns)[1:])
    parts = parts.where(*replace(where, model=None).on_kernels(connection, schema.plan_kernels.c.kernel_id))
    parts = parts.order_by(schema.plan_kernels.c.after_seconds.desc(), schema.kernels.c.key)
    for plan in _bare_plans(connection, where, limit):
        times = _typed(connection, parts.where(schema.plan_kernels.c.plan_id == plan.id), KernelTime)
        yield replace(plan, kernels=tuple(times))


def _bare_plans(connection: Connection, where: Filter, limit: int | None = None) -> list[TimedPlan]:
    """Without their kernels."""
    table = schema.plans
    chosen = select(schema.jobs.c.id).where(*_on_jobs(connection, replace(where, since=None, until=None)))
    newest = current_plans(*where.on_dates(table.c.created_at), table.c.job_id.in_(chosen.correlate(None)))
    query = views.PLANS.join(schema.jobs, schema.jobs.c.id == table.c.job_id).where(table.c.id.in_(newest))
    query = query.add_columns(*schema.jobs.c["path", "cpu", "host"], schema.targets.c.description, table.c.accuracy)
    found = []
    for row in _typed(connection, query.order_by(table.c.created_at.desc(), table.c.id.desc()).limit(limit), dict):
        path, cpu, host, description = (row.pop(name) or "" for name in ("path", "cpu", "host", "description"))
        shapes = _read_shapes(row["shapes"])
        row["accuracy"] = accuracy = _read_accuracy(row)
        setting = row["threads"], precision_of(description), row["target"], cpu, host, accuracy and bound_for(accuracy)
        circumstances = Circumstances(path or f"{row['model']}.onnx", [shapes or {}], *setting)
        row["shapes"] = "(unreadable)" if shapes is None else show_shapes(shapes) if shapes else ""
        found.append(TimedPlan(**row, circumstances=circumstances, kernels=()))
    return found


def _read_accuracy(row: Mapping[str, Any]) -> Accuracy | None:
    with suppress(ValueError, TypeError, LookupError, RecursionError):
        return Accuracy.of(row["error"], row["weights"], json.loads(row["accuracy"]))
    return None


def tunings(connection: Connection, where: Filter, limit: int | None, codegen: int) -> Iterator[Tuning]:
    """By model, the most recently tuned first. `codegen` is this release's code generator."""
    rows: dict[tuple[object, ...], Tuning] = {}
    owners = {each.model: each.structure for each in list(models(connection, Filter()))[::-1]}
    for plan in sorted(
        leading(_bare_plans(connection, where)), key=lambda plan: (plan.codegen > codegen, -plan.codegen)
    ):
        known = plan.circumstances
        place = plan.target, known.cpu or None, known.host or None, plan.threads, known.precision, plan.shapes
        result = plan.speedup, plan.speedup_low, plan.speedup_high, plan.outcome, plan.created_at
        tuning = Tuning(plan.model, plan.structure, *place, *result, _staleness(plan, codegen, owners), known.max_error)
        rows.setdefault((plan.structure, plan.target, plan.threads, plan.shapes, plan.weights), tuning)
    planned = {key[:3] for key in rows}
    descriptions = {row.target: row.description for row in connection.execute(views.TARGETS)}
    for job in jobs(connection, where):
        if (key := (job.structure, job.target, job.threads)) not in planned:
            place = job.target, job.cpu, job.host, job.threads, precision_of(descriptions[job.target]), ""
            tuning = Tuning(job.model, job.structure, *place, None, None, None, job.outcome, job.created_at, "")
            rows.setdefault(key, tuning)
    newest = sorted(rows.values(), key=lambda row: row.tuned_at, reverse=True)
    ranks = {structure: rank for rank, structure in enumerate(dict.fromkeys(row.structure for row in newest))}
    return iter(sorted(newest, key=lambda row: ranks[row.structure])[:limit])


def _staleness(plan: TimedPlan, codegen: int, owners: Mapping[str, str]) -> str:
    if plan.codegen != codegen:
        return f"tuned with {'an older' if plan.codegen < codegen else 'a newer'} code generator"
    is_superseded = owners.get(plan.model, plan.structure) != plan.structure
    return "another model has been tuned under this name since" if is_superseded else ""


def show(connection: Connection, kernel: str, where: Filter, limit: int | None = None) -> KernelDetails:
    """`limit` keeps only the latest trials of the history."""
    found = kernels_named(connection, kernel)
    if len(found) > 1:
        chosen = select(schema.kernels.c.key).where(*where.on_kernels(connection, schema.kernels.c.id))
        found = {key: found[key] for key in connection.scalars(chosen) if key in found} or found
    if len(found) > 1:
        raise ambiguous_kernel(kernel, dict(sorted(found.items())))
    [key] = found
    this, where = schema.kernels.c.key == key, replace(where, kernel=key)
    [facts] = _typed(connection, views.KERNELS.where(this), dict)
    records = _best(connection, replace(where, status=None)).add_columns(schema.records.c.loops)
    return KernelDetails(
        **facts,
        models=tuple(sorted(set(connection.scalars(views.MODEL_KERNELS.where(this))))),
        uses=tuple(
            KernelUse(plan.model, plan.structure, plan.target, plan.threads, plan.shapes, time)
            for plan in plans(connection, replace(where, status=None), _MOST_USES)
            for time in plan.kernels
        ),
        records=tuple(_typed(connection, records, BestWithLoops)),
        history=tuple(trials(connection, where, limit))[::-1],
    )


def _best(connection: Connection, where: Filter) -> views.Query:
    setting = schema.targets.c.key, schema.records.c.threads, schema.records.c.codegen.desc()
    query = views.BEST.where(*_on_records(connection, where))
    if where.model is not None:
        own = views.layers(schema.model_kernels.c.model_id.in_(model_ids(connection, where.model)))
        query = query.with_only_columns(*(own if c.name == "layers" else c for c in query.selected_columns))
    return query.order_by(*setting, schema.trials.c.seconds.desc(), schema.kernels.c.key)


def _on_records(connection: Connection, where: Filter) -> Conditions:
    """A record has the date and the job of the trial that set it."""
    return [
        *where.on_kernels(connection, schema.records.c.kernel_id),
        *where.on_setting(schema.records),
        *where.on_status(schema.records.c.verdict, get_args(Verdict)),
        *where.on_job(connection, _unindexed(schema.trials.c.job_id)),
        *where.on_dates(_unindexed(schema.trials.c.created_at)),
    ]


def _on_jobs(connection: Connection, where: Filter) -> Conditions:
    table = schema.jobs
    return [
        *where.on_models(connection, table.c.model_id),
        *where.on_setting(table),
        *where.on_job(connection, table.c.id),
        *where.on_status(table.c.status, JOB_STATUSES),
        *where.on_dates(table.c.created_at),
    ]


def _trial_counts(connection: Connection, where: Filter) -> views.Query:
    """Grouped in the order of an index, which needs no sort."""
    table = schema.trials
    conditions = [
        *where.on_kernels(connection, table.c.kernel_id),
        *where.on_setting(table),
        *where.on_status(table.c.status, get_args(Status)),
    ]
    if of_jobs := [*where.on_job(connection, schema.jobs.c.id), *where.on_dates(schema.jobs.c.created_at)]:
        conditions.append(_unindexed(table.c.job_id).in_(select(schema.jobs.c.id).where(*of_jobs)))
    counts = select(table.c.kernel_id, table.c.status, func.count().label("trials")).where(*conditions)
    grouped = counts.group_by(*table.c["kernel_id", "target_id", "threads", "codegen", "status"]).subquery()
    return select(views.KIND, *grouped.c).join_from(grouped, schema.kernels, grouped.c.kernel_id == schema.kernels.c.id)


def _unindexed(column: ColumnElement[T]) -> ColumnElement[T]:
    """SQLite takes any condition on an indexed column for a narrow one, and would then sort most of the log."""
    return func.coalesce(column, None)


def _typed(connection: Connection, query: views.Query, kind: type[T]) -> Iterator[T]:
    with connection.execute(query, execution_options={"yield_per": _BATCH}) as result:
        names, types = tuple(result.keys()), [column.type for column in query.selected_columns]
        try:
            for row in result:
                yield kind(**dict(zip(names, map(_value, row, types), strict=True)))
        except (ValueError, TypeError) as error:
            raise LogError(f"the log holds a damaged row: {error}", "tilewright db check") from None


def _value(value: object, declared: object) -> object:
    """A SQLite column holds whatever was put there, so a damaged row may have text for a time."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=UTC)
    return None if isinstance(value, str | bytes) and isinstance(declared, Double) else value


def _read_shapes(text: str) -> Shapes | None:
    try:
        return {name: tuple(map(int, shape)) for name, shape in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError):
        return None
