"""Compiles behind running models. Such a compile gives way to any other, to a fork, and to the end of the process."""

from __future__ import annotations

import atexit
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tilewright.compiler.compiling import LOCK, WAITING
from tilewright.compiler.runtime.stopping import stopped_by

_RETRY_SECONDS = 0.2
_SWITCH_SECONDS = 1e-4  # The longest that a call waits for the GIL. Python's default is 5 ms.

_EXITING = threading.Event()


class _GiveWay(BaseException):  # No handler on the way out is to take it for a failure.
    pass


class _CompileThread(threading.Thread):
    pass


def start(job: Callable[[], None]) -> None:
    """The job starts anew whenever it has given way. The kernels that it had compiled are in the cache by then."""
    with suppress(RuntimeError):  # The process can have no more threads.
        _CompileThread(target=_persist, args=(job,), name="tilewright compile", daemon=True).start()


def is_current() -> bool:
    return isinstance(threading.current_thread(), _CompileThread)


def wait() -> None:
    """Until all jobs have ended."""
    for thread in threading.enumerate():
        if isinstance(thread, _CompileThread) and thread.is_alive():
            thread.join()


def _persist(job: Callable[[], None]) -> None:
    while not _EXITING.is_set():
        if LOCK.acquire(blocking=False):
            try:
                with suppress(_GiveWay), stopped_by(_give_way), _sharing_the_gil():
                    return job()
            finally:
                LOCK.release()
        _EXITING.wait(_RETRY_SECONDS)


def _give_way() -> None:
    if WAITING or _EXITING.is_set():
        raise _GiveWay


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    usual = sys.getswitchinterval()
    sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)


@atexit.register
def _stop() -> None:
    """LLVM must not be at work while the process takes its libraries down."""
    _EXITING.set()
    wait()
