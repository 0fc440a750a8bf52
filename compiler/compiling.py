"""What holds while a model compiles."""

from __future__ import annotations

import logging  # noqa: F401 - see below
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tilewright.compiler.ir.term import building_many
from tilewright.compiler.runtime.limits import out_of_memory
from tilewright.compiler.runtime.stopping import stopped_by

# Compiling holds the GIL nearly throughout, so one lock for all models costs little. It lets a fork wait until no
# thread is halfway through a compile, its imports or a call into LLVM. Calls that find their variant never take it.
# A fork takes locks in the reverse order of these hooks, so a module whose lock a compile needs is imported before.
LOCK = threading.RLock()
WAITING: list[None] = []  # An item for each thread that waits for it. A compile in the background gives way to those.


def _before_fork() -> None:
    with _locked():
        LOCK.acquire()


os.register_at_fork(before=_before_fork, after_in_parent=LOCK.release, after_in_child=LOCK.release)
os.register_at_fork(after_in_child=WAITING.clear)


@contextmanager
def compiling() -> Iterator[ExitStack]:
    """Gives a stack for what should end with the block."""
    try:
        with _locked(), building_many(), _losing_no_interrupt(), ExitStack() as stack:
            yield stack
    except MemoryError:
        raise out_of_memory() from None


@contextmanager
def _locked() -> Iterator[None]:
    with ExitStack() as waiting:
        WAITING.append(None)
        waiting.callback(WAITING.pop)
        with LOCK:
            waiting.close()
            yield


@contextmanager
def _losing_no_interrupt() -> Iterator[None]:
    """Python drops a Ctrl-C that arrives during a finalizer, and a compile runs many. It is raised a little later."""
    lost: list[BaseException] = []
    usual = sys.unraisablehook

    def keep(unraisable: sys.UnraisableHookArgs) -> None:
        if isinstance(unraisable.exc_value, KeyboardInterrupt | SystemExit):
            lost.append(unraisable.exc_value)
        else:
            usual(unraisable)

    def raise_lost() -> None:
        if lost:
            raise lost.pop()

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        sys.unraisablehook = keep
        with stopped_by(raise_lost):
            yield
    finally:
        sys.unraisablehook = usual
        raise_lost()
