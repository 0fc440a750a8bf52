"""Everything that is peculiar to SQLite."""

from __future__ import annotations

import itertools
import os
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tilewright.base.files import replacing
from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.formats import foreign
from tilewright.db.location import Location
from tilewright.db.mounts import is_on_local_disk
from tilewright.db.statements import Row

LOCK_WAIT_SECONDS = 600  # Another writer may be importing millions of trials.

_FIRST_READ = "PRAGMA schema_version"  # It opens the side files, and takes the lock.
_MOST_COPIES = 20
_READ_WAIT_SECONDS = 60.0
_WRITE_WAIT_SECONDS = 0.5  # SQLite's own waiting is deaf to Ctrl-C, so writers wait in many short turns.
_SMALLEST_DATABASE = 512  # One page. SQLite would take some shorter files for empty ones, and overwrite them.
_NO_ROOM_FOR_SIDE_FILES = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_FULL)
_REMEDIES = {
    sqlite3.SQLITE_FULL: "free some disk space; the log keeps all that was written before",
    sqlite3.SQLITE_IOERR: "check the disk's free space and quota; the log keeps all that was written before",
    sqlite3.SQLITE_READONLY: "check the permissions of the file and its folder, or name another log with --db",
    sqlite3.SQLITE_CANTOPEN: "check the permissions of the file and its folder, or name another log with --db",
    sqlite3.SQLITE_BUSY: "close the program that holds the log locked",
    sqlite3.SQLITE_CORRUPT: "restore the log from a backup or an export",
}


@dataclass(frozen=True)
class FileStatements:
    connection: sqlite3.Connection

    def rows(self, query: str, **values: object) -> Sequence[Row]:
        cursor = self.connection.execute(query, values)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def change(self, statement: str, rows: Sequence[Row]) -> int:
        return self.connection.executemany(statement, rows).rowcount


def failure(location: Location, verb: str, cause: BaseException) -> LogError:
    if _code(cause) == sqlite3.SQLITE_NOTADB:
        return foreign(location)
    return UnavailableLogError(f"cannot {verb} the tuning log {location}: {cause}", _REMEDIES.get(_code(cause), ""))


@contextmanager
def reporting(location: Location, verb: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise failure(location, verb, error) from None


def is_sqlite(path: Path) -> bool:
    """SQLite itself must look: a process loses its locks on a file whenever it closes any descriptor of it."""
    if path.stat().st_size % _SMALLEST_DATABASE:
        return False
    connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable=1", uri=True)
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.DatabaseError as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB
    finally:
        connection.close()
    return True


def connect_to_read(path: Path) -> sqlite3.Connection:
    """Readers and writers of a WAL meet in two side files. Whoever can neither use nor make those reads a copy."""
    _check_is_database(path)
    path = path.resolve()
    for _ in range(_MOST_COPIES):
        connection = _sharing_reader(path) or _private_copy(path)
        if connection is not None:
            return connection
    raise sqlite3.OperationalError("it keeps changing, and this user cannot open its -wal and -shm files")


def connect_to_write(path: Path) -> sqlite3.Connection:
    """WAL needs memory that all users of the file share. So a log that is ever written over a network gives it up."""
    _check_is_database(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = _connect(path, "mode=rwc", _WRITE_WAIT_SECONDS)
    try:
        if not is_on_local_disk(path):
            wait_to_run(connection, "PRAGMA journal_mode = DELETE")
        elif not path.stat().st_size:
            wait_to_run(connection, "PRAGMA journal_mode = WAL")
        wait_to_run(connection, "PRAGMA synchronous = FULL")  # A commit survives a power cut.
        connection.execute("PRAGMA journal_size_limit = 16777216")  # Gives back the space that a large import took.
        connection.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        connection.close()
        raise
    return connection


@contextmanager
def transaction(connection: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    """Waits for others at its start and, without a WAL, at its end. After an error, the caller must roll back."""
    # A transaction that reads first, and asks for the write lock later, fails if another has written since.
    wait_to_run(connection, "BEGIN IMMEDIATE" if writes else "BEGIN")
    wait_to_run(connection, _FIRST_READ)
    yield
    if writes:
        wait_to_run(connection, "COMMIT")


def wait_to_run(connection: sqlite3.Connection, statement: str) -> None:
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def back_up(path: Path, revision: str) -> Path:
    """A whole copy beside the log, under a name that was free. The caller holds the write lock."""
    names = (Path(f"{path}.format-{revision}{f'-{n}' if n > 1 else ''}.bak") for n in itertools.count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    with (
        replacing(backup, mode=stat.S_IMODE(path.stat().st_mode)) as draft,
        closing(connect_to_read(path)) as log,
        closing(sqlite3.connect(draft)) as copy,
    ):
        log.backup(copy)
    return backup


def _check_is_database(path: Path) -> None:
    if os.path.exists(path) and (not path.is_file() or 0 < path.stat().st_size < _SMALLEST_DATABASE):
        raise foreign(Location.of(path))


def _sharing_reader(path: Path) -> sqlite3.Connection | None:
    """One that may not write must make no side files: it would leave them behind, and they would lock writers out."""
    has_wal = os.path.exists(f"{path}-wal")
    if not has_wal and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)) and _wants_wal(path):
        return None
    try:
        return _reader(path, "mode=ro" if has_wal else "mode=rw")
    except sqlite3.OperationalError as error:
        if _code(error) not in _NO_ROOM_FOR_SIDE_FILES or os.path.exists(f"{path}-journal"):
            raise
    return None


def _wants_wal(path: Path) -> bool:
    """Only SQLite may open the file, or this process would lose its locks. Without locks, it refuses a WAL."""
    try:
        _reader(path, "mode=ro&nolock=1").close()
    except sqlite3.OperationalError as error:
        return _code(error) == sqlite3.SQLITE_CANTOPEN
    return False


def _private_copy(path: Path) -> sqlite3.Connection | None:
    """None if a writer has come by meanwhile, since nothing here tells it to wait."""
    before = _state(path)
    # A WAL holds the last commits of a killed writer. With these options, its index is kept in memory.
    options = ("mode=ro&vfs=unix-none", "EXCLUSIVE") if len(before) > 1 else ("mode=ro&immutable=1",)
    copy = _configured(sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False))
    try:
        with closing(_reader(path, *options)) as log:
            log.backup(copy)
    except sqlite3.DatabaseError:
        if _state(path) == before:
            raise
    if _state(path) != before:
        copy.close()
        return None
    copy.execute("PRAGMA query_only = ON")
    return copy


def _state(path: Path) -> list[tuple[int, int, int]]:
    """Of the log, and of its WAL if that holds anything."""
    found = [path.stat()]
    with suppress(FileNotFoundError):
        found.append(os.stat(f"{path}-wal"))
    return [(file.st_ino, file.st_size, file.st_mtime_ns) for file in found if file.st_size]


def _reader(path: Path, options: str, locking: str = "NORMAL") -> sqlite3.Connection:
    connection = _connect(path, options, _READ_WAIT_SECONDS)
    try:
        connection.execute(f"PRAGMA locking_mode = {locking}")
        connection.execute("PRAGMA query_only = ON")
        connection.execute(_FIRST_READ).fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _connect(path: Path, options: str, wait: float) -> sqlite3.Connection:
    uri = f"{path.as_uri()}?{options}"
    return _configured(sqlite3.connect(uri, wait, uri=True, isolation_level=None, check_same_thread=False))


def _configured(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.text_factory = lambda data: data.decode(errors="replace")
    return connection


def _code(error: BaseException) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
