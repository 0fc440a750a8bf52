"""The views that are stored in every log. Tables change with the format, but a view only ever gains columns.

`docs/queries.md` describes each column. The typed queries narrow these same selections, so the two cannot disagree.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Double, Select, Table, Text, func, literal, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tilewright.db.schema import jobs, kernels, model_kernels, models, plan_kernels, plans, records, targets, trials

Query: TypeAlias = "Select[*tuple[Any, ...]]"


class _FirstWord(FunctionElement[str]):
    type = Text()
    inherit_cache = True


@compiles(_FirstWord)
def _split_part(element: _FirstWord, compiler: SQLCompiler, **options: Any) -> str:
    return f"split_part({compiler.process(element.clauses, **options)}, ' ', 1)"


@compiles(_FirstWord, "sqlite")
def _up_to_a_space(element: _FirstWord, compiler: SQLCompiler, **options: Any) -> str:
    text = compiler.process(element.clauses, **options)
    return f"substr({text}, 1, instr({text} || ' ', ' ') - 1)"


def _ratio(dividend: ColumnElement[Any], divisor: ColumnElement[Any]) -> ColumnElement[Any]:
    return dividend.op("/", return_type=Double)(func.nullif(divisor, 0))


def _setting(table: Table) -> tuple[ColumnElement[Any], ...]:
    return targets.c.key.label("target"), table.c.threads, table.c.codegen


def _count_trials(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
    return select(func.count()).select_from(_counted).where(*conditions).scalar_subquery()


KIND = _FirstWord(kernels.c.description)
_KERNEL = kernels.c.key.label("kernel"), KIND.label("kind"), kernels.c.description
_MODEL = models.c.name.label("model"), models.c.structure
_counted = trials.alias("counted")
_rivals = [_counted.c[name] == records.c[name] for name in ("kernel_id", "target_id", "threads", "codegen")]
_job_speedup = select(_ratio(func.sum(plans.c.before_seconds), func.sum(plans.c.after_seconds)))

TARGETS = select(targets.c.key.label("target"), targets.c.name, targets.c.description)

KERNELS = select(*_KERNEL, kernels.c.flops, kernels.c.bytes, kernels.c.text.label("computation"))

MODEL_KERNELS = select(*_MODEL, *_KERNEL).select_from(model_kernels.join(models).join(kernels))

BEST = select(
    *_KERNEL,
    *_setting(records),
    _ratio(trials.c.seconds, trials.c.relative).label("default_seconds"),
    trials.c.seconds,
    _ratio(literal(1.0), trials.c.relative).label("speedup"),
    records.c.verdict,
    _count_trials(*_rivals).label("trials"),
    trials.c.created_at,
    trials.c.schedule,
).select_from(records.join(kernels).join(targets).join(trials, records.c.trial_id == trials.c.id))

# Outer joins keep `trials` in SQLite's outermost loop, where an index gives the newest first without a sort.
TRIALS = select(
    *trials.c["id", "created_at"],
    trials.c.job_id.label("job"),
    *_KERNEL,
    *_setting(trials),
    *trials.c["status", "seconds", "relative", "predicted", "schedule", "message"],
).select_from(trials.outerjoin(kernels).outerjoin(targets, trials.c.target_id == targets.c.id))

JOBS = select(
    *jobs.c["id", "created_at", "finished_at"],
    *_MODEL,
    *_setting(jobs),
    *jobs.c["status", "budget"],
    _count_trials(_counted.c.job_id == jobs.c.id).label("trials"),
    _count_trials(_counted.c.job_id == jobs.c.id, _counted.c.status != "ok").label("failures"),
    _job_speedup.where(plans.c.job_id == jobs.c.id).scalar_subquery().label("speedup"),
).select_from(jobs.join(models).join(targets))

PLANS = select(
    *plans.c["id", "created_at"],
    plans.c.job_id.label("job"),
    *_MODEL,
    *_setting(plans),
    *plans.c["shapes", "before_seconds", "after_seconds"],
    _ratio(plans.c.before_seconds, plans.c.after_seconds).label("speedup"),
).select_from(plans.join(models).join(targets))

PLAN_KERNELS = select(
    plan_kernels.c.plan_id.label("plan"),
    *_KERNEL,
    *plan_kernels.c["launches", "before_seconds", "after_seconds"],
    *kernels.c["flops", "bytes"],
    plan_kernels.c.schedule,
).select_from(plan_kernels.join(kernels))

VIEWS: dict[str, Query] = {
    "v_best": BEST,
    "v_trials": TRIALS,
    "v_jobs": JOBS,
    "v_plans": PLANS,
    "v_plan_kernels": PLAN_KERNELS,
    "v_kernels": KERNELS,
    "v_model_kernels": MODEL_KERNELS,
    "v_targets": TARGETS,
}


def create(connection: Connection) -> None:
    for name, query in VIEWS.items():
        text = query.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE VIEW {name} AS {text}")


def drop(connection: Connection) -> None:
    """A table cannot be altered under a view."""
    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
