"""The tables, as the newest migration leaves them. Lists and mappings are JSON text, and times of day are UTC."""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
)

_ID = BigInteger().with_variant(Integer, "sqlite")  # SQLite numbers rows only in a column of just that type.

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


def _id() -> Column[int]:
    return Column("id", _ID, primary_key=True)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _reference(row: str) -> Column[int]:
    return Column(f"{row}_id", _ID, ForeignKey(f"{row}s.id"), nullable=False)


def _setting() -> tuple[Column[int], ...]:
    return _reference("target"), _required("threads", Integer), _required("codegen", Integer)


def _interval() -> tuple[Column[Any], ...]:
    """Of the speed-up, at 95%."""
    return Column("speedup_low", Double), Column("speedup_high", Double)


def _origin() -> tuple[Column[Any], ...]:
    """`uid` is random, so a row can be recognized in any log that it is copied to."""
    return Column("uid", Text, nullable=False, unique=True), _required("created_at", DateTime)


targets = Table(
    "targets",
    metadata,
    _id(),
    Column("key", Text, nullable=False, unique=True),
    _required("name", Text),
    _required("description", Text),
)

kernels = Table(
    "kernels",
    metadata,
    _id(),
    Column("key", Text, nullable=False, unique=True),
    Column("family", Text, nullable=False, index=True),
    _required("hints", Text),
    Column("outline", Text, nullable=False, index=True),
    _required("extents", Text),
    _required("free", Text),
    _required("description", Text),
    _required("text", Text),
    _required("flops", Double),
    _required("bytes", Double),
)

models = Table(
    "models",
    metadata,
    _id(),
    _required("structure", Text),
    _required("name", Text),
    UniqueConstraint("structure", "name"),
)

model_kernels = Table(
    "model_kernels",
    metadata,
    _reference("model"),
    _reference("kernel"),
    Column("layers", Text),
    PrimaryKeyConstraint("model_id", "kernel_id"),
    Index(None, "kernel_id"),
)

jobs = Table(
    "jobs",
    metadata,
    _id(),
    *_origin(),
    _reference("model"),
    *_setting(),
    _required("budget", Double),
    _required("options", Text),
    _required("status", Text),  # "running", which a killed job stays, "finished", "interrupted" or "failed"
    Column("finished_at", DateTime),
    Column("cpu", Text),
    Column("host", Text),
    Column("path", Text),
)

trials = Table(
    "trials",
    metadata,
    _id(),
    *_origin(),
    _reference("job"),
    _reference("kernel"),
    *_setting(),
    _required("schedule", Text),
    _required("point", Text),
    _required("status", Text),
    Column("seconds", Double),
    Column("relative", Double),
    Column("predicted", Double),
    _required("samples", Text),
    _required("rival_samples", Text),
    _required("message", Text),
    _required("features", Text),
    CheckConstraint("(status = 'ok') = (seconds IS NOT NULL)", name="ck_trials_failures_have_no_time"),
    # Counts and filters are answered from these alone, without reading the wide rows.
    Index(None, "kernel_id", "target_id", "threads", "codegen", "status", "job_id"),
    Index(None, "job_id", "status"),
    Index(None, "created_at", "id", "status", "kernel_id", "target_id", "threads", "job_id"),
)

records = Table(
    "records",
    metadata,
    _reference("kernel"),
    *_setting(),
    _reference("trial"),
    _required("verdict", Text),
    _required("loops", Text),
    Index(None, "trial_id"),
    PrimaryKeyConstraint("kernel_id", "target_id", "threads", "codegen"),
)

plans = Table(
    "plans",
    metadata,
    _id(),
    *_origin(),
    _reference("job"),
    _reference("model"),
    *_setting(),
    _required("shapes", Text),
    _required("symbolic", Boolean),
    _required("choices", Text),
    _required("before_samples", Text),
    _required("after_samples", Text),
    Column("before_seconds", Double),  # The median of the samples
    Column("after_seconds", Double),  # That, times the median ratio within a round
    *_interval(),
    Column("error", Double),  # These three are null unless the plan is lossy
    Column("weights", Text),
    Column("accuracy", Text),
    Index(None, "job_id"),
    Index(None, "model_id", "target_id", "threads", "codegen"),
)

plan_kernels = Table(
    "plan_kernels",
    metadata,
    _reference("plan"),
    _reference("kernel"),
    Column("schedule", Text),
    _required("launches", Integer),
    Column("before_seconds", Double),
    _required("after_seconds", Double),
    Column("outcome", Text),
    *_interval(),
    PrimaryKeyConstraint("plan_id", "kernel_id"),
    Index(None, "kernel_id"),
)

# The service's queue. It concerns one deployment, so exports and imports leave it out.
submissions = Table(
    "submissions",
    metadata,
    _id(),
    *_origin(),
    _required("request", Text),
    _required("status", Text),
    _required("cancelling", Boolean),
    _required("attempts", Integer),
    _required("elapsed", Double),
    _required("trials", Integer),
    Column("phase", Text),
    Column("speedup", Double),
    *_interval(),
    Column("structure", Text),
    Column("started_at", DateTime),
    Column("finished_at", DateTime),
    Column("error", Text),
    Column("remedy", Text),
    _required("reports", Text),
    Index(None, "status", "id"),
)

submission_events = Table(
    "submission_events",
    metadata,
    _reference("submission"),
    _required("sequence", Integer),
    _required("event", Text),
    PrimaryKeyConstraint("submission_id", "sequence"),
)
