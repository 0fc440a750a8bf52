"""A log that one service keeps open for all its threads."""

from __future__ import annotations

import fcntl
import queue
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection

from tilewright.db import postgres, sqlite_file
from tilewright.db.database import Database
from tilewright.db.errors import LogError
from tilewright.db.location import Location
from tilewright.db.upgrade import make_current, open_to_write

HANDOVER_SECONDS = 10.0  # For a service that has just been stopped to let go.

_READERS = 8


class SharedLog:
    """Readers have connections of their own, since a writer may wait for minutes behind an import."""

    def __init__(self, location: Location, readers: list[Database], writer: Database) -> None:
        self.location = location
        self._readers, self._writers = _Pool(readers), _Pool([writer])

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._readers.borrowed() as database, database.transaction() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writers.borrowed() as database, database.transaction() as connection:
            yield connection


class _Pool:
    """A database connects when it is first used, so the last one in goes out first."""

    def __init__(self, databases: list[Database]) -> None:
        self._idle = queue.LifoQueue[Database]()
        for database in databases:
            self._idle.put(database)

    @contextmanager
    def borrowed(self) -> Iterator[Database]:
        database = self._idle.get()
        try:
            yield database
        finally:
            self._idle.put(database)


@contextmanager
def open_shared(location: Location) -> Iterator[SharedLog]:
    """Creates the log if need be. Others may read it and tune into it, but a second service is refused."""
    with ExitStack() as stack:
        writer = stack.enter_context(open_to_write(location))
        with writer.transaction() as connection:
            make_current(connection, location)
        *readers, holder = [stack.enter_context(closing(Database(location, writable=False))) for _ in range(_READERS)]
        if not _claim(holder, stack):
            raise LogError(f"another service is using the tuning log {location}", "stop it, or name another with --db")
        yield SharedLog(location, readers, writer)


def lock_file(file: BinaryIO) -> bool:
    """Whether the lock was to be had. It lasts until every copy of the descriptor is closed, as a kill does too."""

    def attempt() -> bool:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    return _persist(attempt)


def _claim(holder: Database, stack: ExitStack) -> bool:
    address = holder.location.address
    if isinstance(address, Path):
        with sqlite_file.reporting(holder.location, "write"):
            return lock_file(stack.enter_context(open(f"{address.resolve()}.lock", "ab")))
    connection = stack.enter_context(holder.holding())
    connection.exec_driver_sql(postgres.PREPARE_TO_SERVE)
    return _persist(lambda: bool(connection.exec_driver_sql(postgres.TRY_TO_SERVE).scalar()))


def _persist(attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + HANDOVER_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
