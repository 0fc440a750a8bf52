"""Looking for damage. It changes nothing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from sqlalchemy import Connection, null, or_, select

from tilewright.db.database import open_database
from tilewright.db.entries import KINDS, EntryError
from tilewright.db.errors import LogError
from tilewright.db.exchange import name_of
from tilewright.db.location import Location, Where
from tilewright.db.schema import kernels, plan_kernels, records, trials
from tilewright.db.selections import entries_of

MOST_PROBLEMS = 100

_RECORDS = records.join(kernels).join(trials, trials.c.id == records.c.trial_id)


def check(db: Where | Location, *, is_schedule: Callable[[str], bool] = bool) -> list[str]:
    """The first problems in any row, or in any page of a file.

    Only the compiler knows what a schedule is, so the caller tells.
    """
    problems: list[str] = []
    with open_database(db) as database:
        try:
            with database.transaction() as connection, closing(_problems(connection, is_schedule)) as found:
                problems.extend(itertools.islice(found, MOST_PROBLEMS))
        except LogError as error:
            problems.append(error.message)
    return problems


def _problems(connection: Connection, is_schedule: Callable[[str], bool]) -> Generator[str, None, None]:
    if connection.dialect.name == "sqlite":
        findings = connection.exec_driver_sql("PRAGMA integrity_check").scalars().all()
        yield from (f"the file is damaged: {finding}" for finding in findings if finding != "ok")
    yield from _malformed_rows(connection)
    yield from _misplaced_records(connection)
    recorded = select(kernels.c.key, trials.c.schedule).select_from(_RECORDS)
    planned = select(kernels.c.key, plan_kernels.c.schedule).join(plan_kernels).where(plan_kernels.c.schedule != null())
    for holder, query in (("its record", recorded), ("a plan", planned)):
        for key, schedule in connection.execute(query.distinct()).all():
            if not isinstance(schedule, str) or not is_schedule(schedule):
                yield f"kernel {key}: {holder} has a schedule that cannot be read"


def _malformed_rows(connection: Connection) -> Iterator[str]:
    with closing(entries_of(connection, {})) as entries:
        for entry in entries:
            kind = KINDS[entry["type"]]
            for name in kind.references:
                if entry[name] in (None, [None, None]):
                    yield f"{name_of(entry)}: its {name} is missing"
            try:
                kind.values(entry)
            except EntryError as error:
                yield f"{name_of(entry)}: {error}"


def _misplaced_records(connection: Connection) -> Iterator[str]:
    differs = [records.c[name] != trials.c[name] for name in ("kernel_id", "target_id", "threads", "codegen")]
    query = select(kernels.c.key).select_from(_RECORDS).where(or_(trials.c.status != "ok", *differs))
    for key in connection.scalars(query).all():
        yield f"kernel {key}: its record's trial failed, or is of another kernel or setting"
