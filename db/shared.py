"""A log that one service keeps open for all its threads."""

from __future__ import annotations

import fcntl
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sqlalchemy import Connection, text
from sqlalchemy.exc import SQLAlchemyError

from tilewright.db import postgres, sqlite_file
from tilewright.db.database import Database
from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.location import Location
from tilewright.db.upgrade import make_current, open_to_write

HANDOVER_SECONDS = 10.0  # For a service that has just been stopped to let go.

_READERS = 8


class SharedLog:
    """Readers have connections of their own, since a writer may wait for minutes behind an import."""

    def __init__(
        self, location: Location, readers: list[Database], writer: Database, holds: Callable[[], bool]
    ) -> None:
        self.location, self._holds = location, holds
        self._readers, self._writers = _Pool(readers), _Pool([writer])

    def require_hold(self) -> None:
        """A server forgets its locks when it restarts. This takes the service's again, unless another was quicker."""
        if not self._holds():
            raise UnavailableLogError(f"another service has taken over the tuning log {self.location}", "stop one")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._readers.borrowed() as database, database.transaction() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._writers.borrowed() as database, database.transaction() as connection:
            self.require_hold()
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
        holds = _hold(holder, stack)
        if not _persist(holds):
            raise LogError(f"another service is using the tuning log {location}", "stop it, or name another with --db")
        yield SharedLog(location, readers, writer, holds)


def lock_file(file: BinaryIO) -> bool:
    """Whether the lock was to be had. It lasts until every copy of the descriptor is closed, as a kill does too."""
    return _persist(functools.partial(_try_to_lock, file))


def _try_to_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _hold(holder: Database, stack: ExitStack) -> Callable[[], bool]:
    """A function that takes the one service's lock, or keeps it, and tells whether it has it."""
    address = holder.location.address
    if not isinstance(address, Path):
        return stack.enter_context(closing(_ServerLock(holder))).take
    with sqlite_file.reporting(holder.location, "write"):
        file = stack.enter_context(open(f"{address.resolve()}.lock", "ab"))  # noqa: SIM115 - the stack closes it
    return functools.partial(_try_to_lock, file)


class _ServerLock:
    """It lasts as long as its connection."""

    def __init__(self, holder: Database) -> None:
        self._holder, self._stack, self._turn = holder, ExitStack(), threading.Lock()
        self._connection: Connection | None = None

    def take(self) -> bool:
        with self._turn:
            if self._try():
                return True
            self.close()
            self._connection = self._stack.enter_context(self._holder.holding(postgres.PREPARE_TO_SERVE))
            return self._try()

    def close(self) -> None:
        self._connection = None
        self._stack.close()

    def _try(self) -> bool:
        with suppress(SQLAlchemyError):
            return self._connection is not None and bool(self._connection.scalar(text(postgres.TRY_TO_SERVE)))
        return False


def _persist(attempt: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + HANDOVER_SECONDS
    while not attempt():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True
