"""Making a log smaller without changing what `compile` does with it."""

from __future__ import annotations

from contextlib import closing, suppress

from sqlalchemy import ColumnElement, Table, delete, exists, func, select

from tilewright.db.database import Database, open_database
from tilewright.db.dates import When, span_of
from tilewright.db.errors import LogError
from tilewright.db.location import Location, Where
from tilewright.db.merge import Counts
from tilewright.db.schema import plan_kernels, plans, records, trials
from tilewright.db.selections import current_plans
from tilewright.db.upgrade import make_current


def prune(db: Where | Location, *, before: When | None = None, dry_run: bool = False) -> Counts:
    """Removes trials that hold no record, and plans that newer ones have replaced. Counts what goes."""
    location, spare = Location.of(db), _spare_rows(before)
    with open_database(location) as database:
        if dry_run:
            with database.transaction() as connection:
                counts = {table.name: select(func.count()).select_from(table).where(which) for table, which in spare}
                return {name: connection.execute(query).scalar_one() for name, query in counts.items()}
    with closing(Database(location, writable=True)) as database:
        with database.transaction() as connection:
            make_current(connection, location)
            removed = {table.name: connection.execute(delete(table).where(which)).rowcount for table, which in spare}
        if any(removed.values()):
            with suppress(LogError):  # Without the room to rewrite the file, later trials fill its free pages.
                database.reclaim_space()
    return removed


def _spare_rows(before: When | None) -> list[tuple[Table, ColumnElement[bool]]]:
    spare_trial: ColumnElement[bool] = ~exists().where(records.c.trial_id == trials.c.id)
    spare_plan: ColumnElement[bool] = plans.c.id.not_in(current_plans())
    if before is not None:
        limit = span_of(before)[0]
        spare_trial, spare_plan = spare_trial & (trials.c.created_at < limit), spare_plan & (plans.c.created_at < limit)
    of_spare_plan = plan_kernels.c.plan_id.in_(select(plans.c.id).where(spare_plan))
    return [(trials, spare_trial), (plan_kernels, of_spare_plan), (plans, spare_plan)]
