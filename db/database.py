"""Connections and transactions. Everything that is peculiar to SQLite is here."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, StaticPool, column, create_engine, event, inspect, select, table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from tilewright.db import schema
from tilewright.db.errors import LogError
from tilewright.db.location import Location

_LOCK_WAIT_SECONDS = 60.0
_SMALLEST_DATABASE = 512  # One page. SQLite would take some shorter files for empty ones, and overwrite them.


class Database:
    """One connection, for one thread at a time. Unless it is `writable`, it creates and changes nothing."""

    def __init__(self, location: Location, *, writable: bool) -> None:
        self.location, self._writable = location, writable
        address = location.address
        self._engine = self._file_engine(address) if isinstance(address, Path) else self._server_engine(address)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commits at the end of the block, or else changes nothing."""
        try:
            with self._engine.begin() as connection:
                yield connection
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
                raise self._foreign() from None
            verb = "write" if self._writable else "read"
            raise LogError(f"cannot {verb} the tuning log {self.location}: {cause}") from None

    def revision(self, connection: Connection) -> str | None:
        """The log's format, or None for a database that is still empty."""
        tables = inspect(connection).get_table_names()
        if not tables:
            return None
        if schema.VERSION_TABLE not in tables:
            raise self._foreign()
        found = str(connection.scalar(select(column("version_num")).select_from(table(schema.VERSION_TABLE))))
        if found not in schema.REVISIONS:
            raise LogError(
                f"the tuning log {self.location} has format {found!r}, from a newer release of Tilewright",
                "upgrade Tilewright, or name another log with --db",
            )
        return found

    def _foreign(self) -> LogError:
        return LogError(f"{self.location} is not a tuning log", "name a log, or a new file to tune into, with --db")

    def _server_engine(self, url: str) -> Engine:
        try:
            return create_engine(url)
        except ImportError as error:
            raise LogError(f"the tuning log {self.location} needs a database driver: {error}") from None
        except (SQLAlchemyError, ValueError):  # Their messages may quote the password.
            raise LogError(f"{self.location} is no database URL that SQLAlchemy knows", "--db tuning.db") from None

    def _file_engine(self, path: Path) -> Engine:
        if os.path.exists(path) and (not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE):
            raise self._foreign()
        connect = _connect_to_write if self._writable else _connect_to_read
        engine = create_engine("sqlite://", creator=lambda: connect(path), poolclass=StaticPool)
        # A transaction that reads first and asks for the write lock later fails at once if another has written since.
        begin = "BEGIN IMMEDIATE" if self._writable else "BEGIN"
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
        return engine


def _connect(path: Path, options: str) -> sqlite3.Connection:
    connection = sqlite3.connect(
        f"{path.as_uri()}?{options}", _LOCK_WAIT_SECONDS, uri=True, isolation_level=None, check_same_thread=False
    )
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def _connect_to_read(path: Path) -> sqlite3.Connection:
    """Reading in WAL mode takes two side files, and only a connection that may write removes them again."""
    path = path.resolve()
    if os.path.exists(f"{path}-wal"):
        options = "mode=ro"
    elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        options = "mode=rw"
    else:
        options = "mode=ro&immutable=1"
    connection = _connect(path, options)
    connection.execute("PRAGMA query_only = ON")
    return connection


def _connect_to_write(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = _connect(path, "mode=rwc")
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:  # This statement alone does not wait for a lock by itself.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")  # A commit survives any kill, and waits for no disk.
    connection.execute("PRAGMA foreign_keys = ON")
    return connection
