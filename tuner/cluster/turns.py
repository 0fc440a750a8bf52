"""The workers of one machine take turns, so that it times one thing at a time and compiles nothing meanwhile."""

from __future__ import annotations

import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

POLL_SECONDS = 0.01
RENEWAL_SECONDS = 0.5
STALE_SECONDS = 5.0  # A holder that has not renewed for so long is frozen, and must not hold up the others.


@contextmanager
def machine_turn() -> Iterator[None]:
    """Whoever is next holds a second lock. Without it, one worker could take turn after turn."""
    stem = Path(tempfile.gettempdir(), f"tilewright-{os.getuid()}")
    with ExitStack() as turn:
        with _leased(stem.with_suffix(".next")):
            turn.enter_context(_leased(stem.with_suffix(".turn")))
        yield


@contextmanager
def _leased(path: Path) -> Iterator[None]:
    """The system releases the lock of a process that dies. One that lives shows it by touching the file."""
    descriptor, done = _lock(path), threading.Event()

    def renew() -> None:
        while not done.wait(RENEWAL_SECONDS):
            os.utime(descriptor)

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        os.utime(descriptor)
        renewer.start()
        yield
    finally:
        done.set()
        renewer.join()
        os.close(descriptor)


def _lock(path: Path) -> int:
    seen, since = None, 0.0
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:
                return descriptor
        status = os.fstat(descriptor)
        os.close(descriptor)
        if seen != (status.st_ino, status.st_mtime_ns):
            seen, since = (status.st_ino, status.st_mtime_ns), time.monotonic()
        elif time.monotonic() - since > STALE_SECONDS:
            path.unlink(missing_ok=True)
        time.sleep(POLL_SECONDS)
