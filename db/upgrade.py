"""Opening a log to write. It is created if need be, and a SQLite file is migrated, after a backup."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from tilewright.db import formats, sqlite_file
from tilewright.db.database import ConnectionStatements, Database
from tilewright.db.location import Location, Where


@dataclass(frozen=True)
class Upgrade:
    """The format `before` is None for a database that was empty."""

    before: str | None
    after: str
    backup: Path | None = None


def upgrade(db: Where | Location) -> Upgrade:
    location = Location.of(db)
    location.check_exists()
    with open_to_write(location) as database, database.transaction() as connection:
        return make_current(connection, location, even_a_server=True)


@contextmanager
def open_to_write(location: Location) -> Iterator[Database]:
    """The first transaction must call `make_current`."""
    with closing(Database(location, writable=True)) as database:
        if isinstance(location.address, Path):
            _check_is_ours(location.address, location)
        yield database


def make_current(connection: Connection, location: Location, *, even_a_server: bool = False) -> Upgrade:
    """A shared log waits to be asked, since a migration locks out all who still run an older release."""
    before, after = formats.revision_of(ConnectionStatements(connection), location), formats.REVISIONS[-1]
    if before == after:
        return Upgrade(before, after)
    backup = None
    if before is not None and isinstance(location.address, Path):
        backup = sqlite_file.back_up(location.address, before)
    elif before is not None and not even_a_server:
        raise formats.outdated(location, before)
    from tilewright.db import migrations  # noqa: PLC0415 - Alembic is slow to import, and seldom needed

    migrations.upgrade(connection)
    return Upgrade(before, after, backup)


def _check_is_ours(path: Path, location: Location) -> None:
    """A writer's connection changes the file at once, so a reader looks first."""
    with sqlite_file.reporting(location, "write"):
        if path.exists():
            with closing(sqlite_file.connect_to_read(path)) as connection:
                formats.revision_of(sqlite_file.FileStatements(connection), location)
