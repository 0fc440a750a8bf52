"""Lossy plans, how sure each speed-up is, what became of each kernel, and the names of machines, files and layers."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op

from tilewright.db.account import Speedup, bounds_of, columns_of

revision = "2"
down_revision = "1"

_INTERVAL = {"speedup_low": sa.Double, "speedup_high": sa.Double}
_NEW_COLUMNS: dict[str, dict[str, type]] = {
    "jobs": {"cpu": sa.Text, "host": sa.Text, "path": sa.Text},
    "model_kernels": {"layers": sa.Text},
    "plans": {**_INTERVAL, "error": sa.Double, "weights": sa.Text, "accuracy": sa.Text},
    "plan_kernels": {"outcome": sa.Text, **_INTERVAL},
    "submissions": {**_INTERVAL},
}
changes = tuple(_NEW_COLUMNS)


def upgrade() -> None:
    for table, columns in _NEW_COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind))
    _fill("plans", "before_samples, after_samples", _of_plan)
    _fill("submissions", "reports", _of_submission)


def _fill(table: str, sources: str, derive: Callable[..., dict[str, float | None]]) -> None:
    """From columns that hold JSON. A damaged row stays as it is."""
    connection, rows = op.get_bind(), []
    for row, *texts in connection.execute(sa.text(f"SELECT id, {sources} FROM {table}")):
        with suppress(ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
            rows.append({"id": row, **derive(*map(json.loads, texts))})
    if rows:
        assignments = ", ".join(f"{name} = :{name}" for name in rows[0] if name != "id")
        connection.execute(sa.text(f"UPDATE {table} SET {assignments} WHERE id = :id"), rows)


def _of_plan(before: object, after: object) -> dict[str, float | None]:
    return dict(zip(_INTERVAL, bounds_of(before, after), strict=True))


def _of_submission(reports: list[Any]) -> dict[str, float | None]:
    """Format 1 kept the estimate of a job that was cut short as its speed-up."""
    results = [result for report in reports for result in report["results"] if result["interval"]]
    return columns_of(Speedup.mean([Speedup(result["speedup"], *result["interval"]) for result in results]))
