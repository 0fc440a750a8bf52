"""The views that are stored in every log. Tables change with the format, but a view only ever gains columns.

`docs/queries.md` describes each column. The typed queries narrow these same selections, so the two cannot disagree.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, Double, Select, Table, Text, case, func, literal, select
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from tilewright.db.account import UNFINISHED
from tilewright.db.rows import PLAN_SIZE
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


def _is_newest(*alike: str) -> ColumnElement[bool]:
    """Of the plans for the same size that share these columns."""
    later = plans.alias()
    same = [later.c[name] == plans.c[name] for name in (*alike, *PLAN_SIZE)]
    return ~select(later.c.id).where(*same, later.c.created_at > plans.c.created_at).correlate(plans).exists()


def _job_mean(value: ColumnElement[Any]) -> ColumnElement[Any]:
    """The geometric mean over the sizes that a job has confirmed."""
    mean = func.exp(func.avg(func.ln(value)), type_=Double)
    measured = plans.c.job_id == jobs.c.id, _is_newest("job_id"), plans.c.speedup_low > 0, value > 0
    return select(mean).where(*measured).correlate(jobs).scalar_subquery()


def layers(*of_model: ColumnElement[bool]) -> ColumnElement[Any]:
    """Where a kernel is in the newest model that has it."""
    named = model_kernels.c.kernel_id == kernels.c.id, model_kernels.c.layers.is_not(None), *of_model
    newest = select(model_kernels.c.layers).where(*named).order_by(model_kernels.c.model_id.desc()).limit(1)
    return newest.correlate_except(model_kernels).scalar_subquery().label("layers")


KIND = _FirstWord(kernels.c.description)
_KERNEL = kernels.c.key.label("kernel"), KIND.label("kind"), kernels.c.description
_MODEL = models.c.name.label("model"), models.c.structure
_counted = trials.alias("counted")
_rivals = [_counted.c[name] == records.c[name] for name in ("kernel_id", "target_id", "threads", "codegen")]
_plan_speedup = _ratio(plans.c.before_seconds, plans.c.after_seconds)
_job_trials = _count_trials(_counted.c.job_id == jobs.c.id)
_job_low = _job_mean(plans.c.speedup_low)
# As `Account.outcome` decides.
_job_outcome = case(
    *((jobs.c.status == status, outcome) for status, outcome in UNFINISHED.items()),
    (_job_low.is_(None), "not measured"),
    (_job_trials == 0, "no trials"),
    (_job_low > 1, "gain"),
    else_="no gain",
)
_plan_outcome = case((plans.c.speedup_low > 1, "gain"), (plans.c.speedup_low > 0, "no gain"), else_="not measured")

TARGETS = select(targets.c.key.label("target"), targets.c.name, targets.c.description)

KERNELS = select(*_KERNEL, kernels.c.flops, kernels.c.bytes, kernels.c.text.label("computation"))

MODEL_KERNELS = select(*_MODEL, *_KERNEL, model_kernels.c.layers).select_from(model_kernels.join(models).join(kernels))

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
    layers(),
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
    _job_trials.label("trials"),
    _count_trials(_counted.c.job_id == jobs.c.id, _counted.c.status != "ok").label("failures"),
    _job_mean(_plan_speedup).label("speedup"),
    _job_low.label("speedup_low"),
    _job_mean(plans.c.speedup_high).label("speedup_high"),
    _job_outcome.label("outcome"),
    *jobs.c["cpu", "host"],
).select_from(jobs.join(models).join(targets))

PLANS = select(
    *plans.c["id", "created_at"],
    plans.c.job_id.label("job"),
    *_MODEL,
    *_setting(plans),
    *plans.c["shapes", "before_seconds", "after_seconds"],
    _plan_speedup.label("speedup"),
    *plans.c["speedup_low", "speedup_high"],
    _plan_outcome.label("outcome"),
    *plans.c["error", "weights"],
).select_from(plans.join(models).join(targets))

PLAN_KERNELS = select(
    plan_kernels.c.plan_id.label("plan"),
    *_KERNEL,
    *plan_kernels.c["launches", "before_seconds", "after_seconds"],
    *kernels.c["flops", "bytes"],
    *plan_kernels.c["schedule", "outcome", "speedup_low", "speedup_high"],
    layers(model_kernels.c.model_id == plans.c.model_id),
).select_from(plan_kernels.join(kernels).join(plans))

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


def create(connection: Connection, kind: str = "VIEW") -> None:
    for name, query in VIEWS.items():
        text = query.compile(connection, compile_kwargs={"literal_binds": True})
        connection.exec_driver_sql(f"CREATE {kind} {name} AS {text}")


def drop(connection: Connection) -> None:
    """A table cannot be altered under a view."""
    for name in VIEWS:
        connection.exec_driver_sql(f"DROP VIEW IF EXISTS {name}")
