"""A log's rows as the entries of an export, streamed."""

from __future__ import annotations

import functools
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, func, select, type_coerce, union
from sqlalchemy.types import NullType, Text

from tilewright.db.entries import KINDS, Kind
from tilewright.db.rows import PLAN_SLOT
from tilewright.db.schema import jobs, metadata, model_kernels, models, plan_kernels, plans, records, trials

Selection = Mapping[str, ColumnElement[bool]]  # By kind. Of a kind that is not in it, all rows.

_ROWS_AT_ONCE = 200
_READING_ORDER = {
    "job": ("created_at", "uid"),
    "trial": ("kernel", "target", "threads", "codegen"),
    "plan": ("model", "target", "threads", "codegen", *PLAN_SLOT),
}


def current_plans(*among: ColumnElement[bool]) -> Select[Any]:
    """The ids of the plans that `compile` uses: the newest of each model, size and setting."""
    alike = models.c.structure, *plans.c[("target_id", "threads", "codegen", *PLAN_SLOT)]
    age = func.row_number().over(partition_by=alike, order_by=(plans.c.created_at.desc(), plans.c.id.desc()))
    ranked = select(plans.c.id, age.label("age")).join(models).where(*among).subquery()
    return select(ranked.c.id).where(ranked.c.age == 1)


def selection(*, best: bool, model_ids: Sequence[int] | None) -> Selection:
    """Trials and plans, with all that they refer to. A model includes those of its structure under other names."""
    chosen = select(models.c.id)
    if model_ids is not None:
        chosen = chosen.where(models.c.structure.in_(select(models.c.structure).where(models.c.id.in_(model_ids))))
    elif not best:
        return {}
    of_models = model_kernels.c.model_id.in_(chosen.correlate(None))
    kernel_ids = _all(model_kernels.c.kernel_id, of_models)
    is_record = records.c.kernel_id.in_(kernel_ids)
    is_trial = trials.c.id.in_(_all(records.c.trial_id, is_record)) if best else trials.c.kernel_id.in_(kernel_ids)
    is_plan: ColumnElement[bool] = plans.c.model_id.in_(chosen.correlate(None))
    if best:
        is_plan = plans.c.id.in_(current_plans(is_plan))
    is_job = jobs.c.id.in_(union(_all(trials.c.job_id, is_trial), _all(plans.c.job_id, is_plan)))
    return {
        "target": metadata.tables["targets"].c.id.in_(_all(jobs.c.target_id, is_job)),
        "model": models.c.id.in_(union(chosen.correlate(None), _all(jobs.c.model_id, is_job))),
        "kernel": metadata.tables["kernels"].c.id.in_(kernel_ids),
        "model_kernel": of_models,
        "job": is_job,
        "trial": is_trial,
        "record": is_record,
        "plan": is_plan,
        "plan_kernel": plan_kernels.c.plan_id.in_(_all(plans.c.id, is_plan)),
    }


def entries_of(
    connection: Connection, wanted: Selection, *, brief: bool = False
) -> Generator[dict[str, Any], None, None]:
    """`brief` entries lack their details, and come in an order that does not depend on the log that holds them."""
    for kind in KINDS.values():
        fields = [(name, form.show) for name, form in kind.fields.items() if not (brief and name in kind.details)]
        query, places = _query(kind, tuple(name for name, _ in fields), brief, connection.dialect.name)
        if kind.name in wanted:
            query = query.where(wanted[kind.name])
        with connection.execute(query.execution_options(yield_per=_ROWS_AT_ONCE)) as rows:
            for row in rows:
                entry: dict[str, Any] = {"type": kind.name}
                for name, (start, count) in places.items():
                    entry[name] = row[start] if count == 1 else list(row[start : start + count])
                for (name, show), value in zip(fields, row, strict=False):
                    entry[name] = show(value)
                yield entry


@functools.cache
def _query(
    kind: Kind, fields: tuple[str, ...], ordered: bool, dialect: str
) -> tuple[Select[*tuple[Any, ...]], dict[str, tuple[int, int]]]:
    """It selects the fields, and then for each reference so many columns from such a place."""
    table = metadata.tables[kind.table]
    source: FromClause = table
    columns: list[ColumnElement[Any]] = [table.c[name] for name in fields]
    named, places = {name: [table.c[name]] for name in kind.fields}, {}
    for name in kind.references:
        other = metadata.tables[KINDS[name].table].alias()
        # An outer join shows a broken reference, and keeps the planner from reordering a million rows.
        source = source.outerjoin(other, other.c.id == table.c[f"{name}_id"])
        named[name] = [other.c[part] for part in KINDS[name].identity]
        places[name] = len(columns), len(named[name])
        columns += named[name]
    order: list[ColumnElement[Any]] = list(table.primary_key)
    if ordered:
        names = _READING_ORDER.get(kind.name) or [name.removesuffix("_id") for name in kind.identity]
        order = [_bytewise(column, dialect) for name in names for column in named[name]]
    raw = [type_coerce(column, NullType()).label(f"c{n}") for n, column in enumerate(columns)]  # Even if damaged.
    return select(*raw).select_from(source).order_by(*order), places


def _bytewise(column: ColumnElement[Any], dialect: str) -> ColumnElement[Any]:
    """As SQLite sorts, and not by the server's language."""
    return column.collate("C") if dialect == "postgresql" and isinstance(column.type, Text) else column


def _all(column: ColumnElement[Any], condition: ColumnElement[bool]) -> Select[Any]:
    return select(column).where(condition).correlate(None)
