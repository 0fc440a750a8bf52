"""A person's own SQL. The database itself keeps it to reading: the text is never inspected."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from tilewright.db.errors import LogError
from tilewright.db.views import VIEWS

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_STEPS_BETWEEN_SIGNALS = 100_000
_REMEDY = f"one SELECT, which changes nothing, over the views {', '.join(VIEWS)}"


def run(connection: Connection, query: str) -> Iterator[tuple[Any, ...]]:
    """The names of the columns, then each row."""
    guard = _sqlite_guard if connection.dialect.name == "sqlite" else _postgresql_guard
    options = {"no_parameters": True, "stream_results": True}
    try:
        with guard(connection), connection.exec_driver_sql(query, execution_options=options) as result:
            if not result.returns_rows:
                raise LogError("the query is refused: it selects nothing", _REMEDY)
            yield tuple(result.keys())
            yield from map(tuple, result)
    except DBAPIError as error:
        if getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        cause = str(error.orig).partition("\n")[0]  # PostgreSQL goes on to quote our cursor's declaration.
        raise LogError(f"the query is refused: {cause}", _REMEDY) from None


@contextmanager
def _sqlite_guard(connection: Connection) -> Iterator[None]:
    """A read-only connection could still attach files, vacuum into one, and turn itself into a writing one."""
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    driver.set_authorizer(_authorize)
    driver.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNALS)  # Ctrl-C is only noticed while Python runs.
    try:
        yield
    finally:
        driver.set_authorizer(None)


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # SQLite asks this when it declares a table function, such as json_each. It never lets a statement do it.
    declaring = action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"
    return sqlite3.SQLITE_OK if action in _READING or declaring else sqlite3.SQLITE_DENY


@contextmanager
def _postgresql_guard(connection: Connection) -> Iterator[None]:
    """The query becomes a cursor, which takes one SELECT without writing parts, in a transaction that is undone."""
    if connection.dialect.driver != "psycopg":  # Other drivers would pass several statements on.
        raise LogError("SQL is only run on SQLite, or on PostgreSQL through psycopg 3", "postgresql+psycopg://...")
    savepoint = connection.begin_nested()
    try:
        connection.exec_driver_sql("SET LOCAL transaction_read_only = on")
        # A superuser's functions reach the server's files, even from a read-only transaction.
        connection.exec_driver_sql(
            "SELECT set_config('role', rolname, true) FROM pg_roles"
            " WHERE rolname = 'pg_read_all_data' AND current_setting('is_superuser') = 'on'"
        )
        yield
    finally:
        savepoint.rollback()
