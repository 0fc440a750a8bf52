"""An object in a process of its own, which may crash or hang without taking the job with it."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tilewright.db.rows import Status
from tilewright.errors import TilewrightError

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")

# Started by command and not by `multiprocessing`, which would run the user's main module a second time.
_COMMAND = "import sys; from tilewright.tuner.worker import serve; serve(int(sys.argv[1]))"
_LONGEST_WAIT = 1e6  # Seconds. The system call takes no more than 2**31 milliseconds.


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

    def call(self, timeout: float, method: Callable[Concatenate[T, P], R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Raises `WorkerError`, or the `TilewrightError` that the method raised."""
        deadline = time.monotonic() + timeout
        self._child = child = self._child or _Child(self._recipe[0].__module__)
        if not child.ready:
            self._exchange(child, self._recipe, deadline)
            child.ready = True
        result: R = self._exchange(child, (method.__name__, args, kwargs), deadline)
        return result

    def close(self) -> None:
        if self._child is not None:
            self._child.end()
            self._child = None

    def _exchange(self, child: _Child, request: object, deadline: float) -> Any:
        try:
            result, error = child.exchange(request, max(deadline - time.monotonic(), 0))
        except BaseException:  # Ctrl-C too: the reply that is still to come would answer the wrong request.
            self.close()
            raise
        if error is not None:
            raise error
        return result


class _Child:
    def __init__(self, preload: str) -> None:
        self.ready = False
        self._connection, theirs = Pipe()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `end`
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {preload}; {_COMMAND}", str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the job, which then ends its workers.
        )
        theirs.close()

    def exchange(self, request: object, timeout: float) -> Any:
        try:
            self._connection.send(request)
            if not self._connection.poll(min(timeout, _LONGEST_WAIT)):
                raise WorkerError("timeout", f"no answer within {timeout:.1f} s")
            return self._connection.recv()
        except (EOFError, OSError):
            code = self._process.wait()
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().splitlines()[-1:]
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerError("crashed", ": ".join([str(cause), *last_words])) from None

    def end(self) -> None:
        with self._process:
            self._process.kill()
        self._connection.close()
        self._errors.close()


def serve(descriptor: int) -> None:
    """The worker's side: build the object, then answer calls until the parent is gone."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_die_with_parent, daemon=True).start()
    connection, held = Connection(descriptor), None
    while True:
        request, result, error = connection.recv(), None, None
        try:
            if held is None:
                factory, arguments = request
                held = factory(*arguments)
            else:
                name, args, kwargs = request
                result = getattr(held, name)(*args, **kwargs)
        except Exception as caught:
            fault = WorkerError("error", traceback.format_exc(limit=-4))
            error = caught if isinstance(caught, TilewrightError | WorkerError) else fault
        connection.send((result, error))


def _die_with_parent() -> None:
    """However the parent ends, its end of this pipe closes. Native code releases the GIL, so a hang is no obstacle."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
