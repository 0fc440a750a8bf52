"""An object in a process of its own, which may crash or hang without taking the job with it."""

from __future__ import annotations

import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tilewright.base import processes
from tilewright.base.errors import TilewrightError
from tilewright.db.rows import Status

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

LONGEST_WAIT = 1e6  # Seconds. The system call takes no more than 2**31 milliseconds.
_OUT_OF_MEMORY = ("bad_alloc", "out of memory", "Allocation failed")  # The last words of C++ and of LLVM.


class WorkerError(Exception):
    """A call gave no result."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message


class Worker(Generic[T]):
    """Holds `factory(*arguments)`. After a crash or a time-out, the next call finds a new process and a new object."""

    def __init__(self, factory: Callable[..., T], *arguments: object) -> None:
        self._recipe = factory, arguments
        self._child: _Child | None = _Child(factory.__module__)

    @property
    def is_new(self) -> bool:
        """Its next call may have to wait for Python to start."""
        return self._child is None or not self._child.ready

    def call(self, timeout: float, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises `WorkerError`, or the `TilewrightError` that the method raised."""
        deadline = time.monotonic() + timeout
        self.send(method, *args, **kwargs)
        result: R = self.receive(deadline)
        return result

    def send(self, method: Callable[Concatenate[T, P], object], *args: P.args, **kwargs: P.kwargs) -> None:
        """The first half of a call."""
        self._child = child = self._child or _Child(self._recipe[0].__module__)
        with suppress(OSError):  # It has died, and `receive` tells how.
            child.connection.send((None if child.ready else self._recipe, method.__name__, args, kwargs))

    def receive(self, deadline: float) -> Any:
        """The second half. `deadline` is by `time.monotonic`."""
        assert self._child is not None
        try:
            result, error = self._child.receive(max(deadline - time.monotonic(), 0))
        except BaseException:  # Ctrl-C too: the reply that is still to come would answer the wrong request.
            self.close()
            raise
        if error is not None:
            raise error
        self._child.ready = True
        return result

    def fileno(self) -> int:
        """Becomes readable when `receive` would not wait."""
        assert self._child is not None
        return self._child.connection.fileno()

    def close(self) -> None:
        if self._child is not None:
            self._child.end()
            self._child = None


class _Child:
    def __init__(self, preload: str) -> None:
        self.ready = False
        self.connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `end`
        self._process = processes.launch(
            serve,
            theirs.fileno(),
            preload=[preload],
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            environment=processes.without_blas_threads(),
        )
        theirs.close()

    def receive(self, timeout: float) -> Any:
        try:
            if not self.connection.poll(min(timeout, LONGEST_WAIT)):
                raise WorkerError("timeout", f"no answer within {timeout:.1f} s")
            return self.connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            if code == -signal.SIGKILL:
                raise WorkerError("memory", "killed, as the system does when memory runs out") from None
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = processes.show_ending(code)
            is_memory = any(sign in line for line in last_words for sign in _OUT_OF_MEMORY)
            raise WorkerError("memory" if is_memory else "crashed", ": ".join([cause, *last_words])) from None

    def end(self) -> None:
        with self._process:
            self._process.kill()
        self.connection.close()
        self._errors.close()


def serve(descriptor: int) -> None:
    """The worker's side: build the object, then answer calls until the parent is gone."""
    processes.become_expendable(1000)
    processes.die_with_parent()
    connection, held = Connection(descriptor), None
    while True:
        (recipe, name, args, kwargs), result, error = connection.recv(), None, None
        try:
            held = recipe[0](*recipe[1]) if held is None else held
            result = getattr(held, name)(*args, **kwargs)
        except (TilewrightError, WorkerError) as caught:
            error = caught
        except Exception as caught:
            error = WorkerError("memory" if isinstance(caught, MemoryError) else "error", traceback.format_exc(-4))
        connection.send((result, error))
