"""The first tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")
_SETTING = ("target_id", "threads", "codegen")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _references(*rows: str) -> list[sa.Column[int]]:
    return [sa.Column(f"{row}_id", _ID, sa.ForeignKey(f"{row}s.id"), nullable=False) for row in rows]


def _setting() -> list[sa.Column[Any]]:
    return [*_references("target"), *_required(sa.Integer, "threads", "codegen")]


def _identified_by(name: str) -> list[sa.Column[Any]]:
    return [sa.Column("id", _ID, primary_key=True), sa.Column(name, sa.Text, nullable=False, unique=True)]


def _event(*rows: str) -> list[sa.Column[Any]]:
    return [*_identified_by("uid"), *_required(sa.DateTime, "created_at"), *_references(*rows), *_setting()]


def upgrade() -> None:
    _create_subjects()
    _create_measurements()
    _create_plans()
    _create_queue()


def _create_subjects() -> None:
    op.create_table("targets", *_identified_by("key"), *_required(sa.Text, "name", "description"))
    op.create_table(
        "kernels",
        *_identified_by("key"),
        *_required(sa.Text, "family", "hints", "outline", "extents", "free", "description", "text"),
        *_required(sa.Double, "flops", "bytes"),
    )
    op.create_index("ix_kernels_family", "kernels", ["family"])
    op.create_index("ix_kernels_outline", "kernels", ["outline"])
    op.create_table(
        "models",
        sa.Column("id", _ID, primary_key=True),
        *_required(sa.Text, "structure", "name"),
        sa.UniqueConstraint("structure", "name"),
    )
    op.create_table("model_kernels", *_references("model", "kernel"), sa.PrimaryKeyConstraint("model_id", "kernel_id"))
    op.create_index("ix_model_kernels_kernel_id", "model_kernels", ["kernel_id"])


def _create_measurements() -> None:
    op.create_table(
        "jobs",
        *_event("model"),
        *_required(sa.Double, "budget"),
        *_required(sa.Text, "options", "status"),
        sa.Column("finished_at", sa.DateTime),
    )
    op.create_table(
        "trials",
        *_event("job", "kernel"),
        *_required(sa.Text, "schedule", "point", "status"),
        *[sa.Column(name, sa.Double) for name in ("seconds", "relative", "predicted")],
        *_required(sa.Text, "samples", "rival_samples", "message", "features"),
        sa.CheckConstraint("(status = 'ok') = (seconds IS NOT NULL)", name="ck_trials_failures_have_no_time"),
    )
    op.create_index("ix_trials_kernel_id", "trials", ["kernel_id", *_SETTING, "status", "job_id"])
    op.create_index("ix_trials_job_id", "trials", ["job_id", "status"])
    newest = ["created_at", "id", "status", "kernel_id", "target_id", "threads", "job_id"]
    op.create_index("ix_trials_created_at", "trials", newest)
    op.create_table(
        "records",
        *_references("kernel"),
        *_setting(),
        *_references("trial"),
        *_required(sa.Text, "verdict", "loops"),
        sa.PrimaryKeyConstraint("kernel_id", *_SETTING),
    )
    op.create_index("ix_records_trial_id", "records", ["trial_id"])


def _create_plans() -> None:
    op.create_table(
        "plans",
        *_event("job", "model"),
        *_required(sa.Text, "shapes"),
        *_required(sa.Boolean, "symbolic"),
        *_required(sa.Text, "choices", "before_samples", "after_samples"),
        *[sa.Column(name, sa.Double) for name in ("before_seconds", "after_seconds")],
    )
    op.create_index("ix_plans_job_id", "plans", ["job_id"])
    op.create_index("ix_plans_model_id", "plans", ["model_id", *_SETTING])
    op.create_table(
        "plan_kernels",
        *_references("plan", "kernel"),
        sa.Column("schedule", sa.Text),
        *_required(sa.Integer, "launches"),
        sa.Column("before_seconds", sa.Double),
        *_required(sa.Double, "after_seconds"),
        sa.PrimaryKeyConstraint("plan_id", "kernel_id"),
    )
    op.create_index("ix_plan_kernels_kernel_id", "plan_kernels", ["kernel_id"])


def _create_queue() -> None:
    op.create_table(
        "submissions",
        *_identified_by("uid"),
        *_required(sa.DateTime, "created_at"),
        *_required(sa.Text, "request", "status", "reports"),
        *_required(sa.Boolean, "cancelling"),
        *_required(sa.Integer, "attempts", "trials"),
        *_required(sa.Double, "elapsed"),
        sa.Column("speedup", sa.Double),
        *[sa.Column(name, sa.Text) for name in ("phase", "structure", "error", "remedy")],
        *[sa.Column(name, sa.DateTime) for name in ("started_at", "finished_at")],
    )
    op.create_index("ix_submissions_status", "submissions", ["status", "id"])
    op.create_table(
        "submission_events",
        *_references("submission"),
        *_required(sa.Integer, "sequence"),
        *_required(sa.Text, "event"),
        sa.PrimaryKeyConstraint("submission_id", "sequence"),
    )
