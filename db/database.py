"""Connections and transactions through SQLAlchemy, alike for a SQLite file, a server and an export."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from sqlalchemy import Connection, Engine, StaticPool, create_engine, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tilewright.db import formats, postgres, sqlite_file, views
from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.export_file import is_export, load_export
from tilewright.db.location import Location, Where
from tilewright.db.statements import Row, Statements


@contextmanager
def open_database(db: Where | Location = None) -> Iterator[Database]:
    """To read a log that exists. A reader never creates or migrates one."""
    location = Location.of(db)
    location.check_exists()
    with closing(Database(location, writable=False)) as database:
        with database.reading() as log:
            database.revision = formats.require_readable(log, location)
        yield database


@dataclass(frozen=True)
class ConnectionStatements:
    connection: Connection

    def rows(self, query: str, **values: object) -> Sequence[Row]:
        return cast("Sequence[Row]", self.connection.execute(text(query), values).mappings().all())

    def change(self, statement: str, rows: Sequence[Row]) -> int:
        if self.connection.dialect.name == "sqlite":  # Its driver takes the rows as they are, which is much faster.
            return sqlite_file.FileStatements(_driver(self.connection)).change(statement, rows)
        return self.connection.execute(text(statement), rows).rowcount


class Database:
    """One connection, for one thread at a time. Unless it is `writable`, it creates and changes nothing."""

    def __init__(self, location: Location, *, writable: bool) -> None:
        self.location, self._writable = location, writable
        self.revision = formats.REVISIONS[-1]
        address = location.address
        with self._reporting():
            self._engine = self._file_engine(address) if isinstance(address, Path) else postgres.server_engine(location)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commits at the end of the block, or else changes nothing.

        A reader sees one moment of the log throughout, and in the newest format.
        """
        if self.revision == formats.REVISIONS[-1]:
            with self._begun(writes=self._writable) as connection:
                yield connection
        else:
            with self._upgraded_in_passing() as connection:
                yield connection

    @contextmanager
    def reading(self) -> Iterator[Statements]:
        """The tables as they are stored."""
        with self._begun(writes=False) as connection:
            yield ConnectionStatements(connection)

    @contextmanager
    def _begun(self, *, writes: bool, begin_reading: str = postgres.BEGIN_READING) -> Iterator[Connection]:
        with self._reporting(), self._engine.begin() as connection:
            if self.location.is_server:
                connection.exec_driver_sql(postgres.BEGIN_WRITING if writes else begin_reading)
                yield connection
            else:
                with sqlite_file.transaction(_driver(connection), writes=writes):
                    yield connection

    @contextmanager
    def _upgraded_in_passing(self) -> Iterator[Connection]:
        from tilewright.db import migrations  # noqa: PLC0415 - Alembic is slow to import, and seldom needed

        with self._begun(writes=False, begin_reading=postgres.BEGIN_SNAPSHOT) as connection:
            if not self.location.is_server:
                connection.exec_driver_sql("PRAGMA query_only = OFF")  # It forbids temporary tables too.
            migrations.upgrade_in_passing(connection, self.revision)
            connection.exec_driver_sql(postgres.ONLY_READ if self.location.is_server else "PRAGMA query_only = ON")
            yield connection
            connection.rollback()

    @contextmanager
    def holding(self, begin: str) -> Iterator[Connection]:
        """A transaction that only holds locks. Its connection may break in the meantime, which is no error."""
        with self._reporting():
            connection = self._engine.connect()
        try:
            with self._reporting():
                connection.exec_driver_sql(begin)
            yield connection
        finally:
            connection.invalidate()
            connection.close()

    def reclaim_space(self) -> None:
        """A server does this by itself."""
        if not self.location.is_server:
            with self._reporting(), self._engine.connect() as connection:
                sqlite_file.wait_to_run(_driver(connection), "VACUUM")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # Whoever reads the rows has gone, which is no fault of the log's.
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = (error.orig if isinstance(error, DBAPIError) else None) or error
            verb = "write" if self._writable else "read"
            if self.location.is_server:
                problem = f"cannot {verb} the tuning log {self.location}: {postgres.first_line(cause)}"
                raise UnavailableLogError(problem) from None
            raise sqlite_file.failure(self.location, verb, cause) from None

    def _file_engine(self, path: Path) -> Engine:
        if not is_export(path):
            connect = sqlite_file.connect_to_write if self._writable else sqlite_file.connect_to_read
            return _sqlite_engine(partial(connect, path))
        if self._writable:
            raise LogError(
                f"{path} is an export, which can only be read", f"tilewright db import {path.name} --db tuning.db"
            )
        engine = _sqlite_engine(partial(load_export, path))
        with engine.begin() as connection:
            views.create(connection)
            connection.exec_driver_sql("PRAGMA query_only = ON")
        return engine


def _sqlite_engine(connect: Callable[[], sqlite3.Connection]) -> Engine:
    def create() -> sqlite3.Connection:
        connection = connect()  # Older builds of SQLite lack these functions.
        connection.create_function("ln", 1, lambda value: value and math.log(value))
        connection.create_function("exp", 1, lambda value: None if value is None else math.exp(value))
        return connection

    return create_engine("sqlite://", creator=create, poolclass=StaticPool)


def _driver(connection: Connection) -> Any:
    return connection.connection.driver_connection
