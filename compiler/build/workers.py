"""Spreads a compile over the cores.

A job is a call that leaves its result in the cache on disk. So workers return nothing: the compiling process takes jobs
from the same queue as they do, and then repeats theirs, which are hits by then. A worker that fails only costs time.
"""

from __future__ import annotations

import os
import pickle
import select
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TypeVar

from tilewright.base import processes
from tilewright.base.errors import InputError
from tilewright.compiler import background
from tilewright.compiler.ir.term import building_many
from tilewright.compiler.runtime import cache
from tilewright.compiler.runtime.limits import default_threads
from tilewright.compiler.runtime.stopping import stop_if_asked

T = TypeVar("T")

PATIENCE = 0.3  # Seconds of jobs before any worker starts: about what its imports take.
_MOST_WORKERS = 7
_JOBS_PER_WORKER = 4
_LONGEST_WAIT = 30  # Seconds for a worker's job, after which the compile goes on alone.
_POLL_MILLISECONDS = 50
_BACKGROUND_NICENESS = 10  # A tenth of a busy core.
_TICKET = struct.Struct("3q")  # A job's number, and its offset and length in the file of jobs.
_MOST_TICKETS = select.PIPE_BUF // _TICKET.size  # These are written at once, and every pipe holds them.

_PRELOADED = ("tilewright.compiler.build.picks", "tilewright.compiler.build.code")
_WORKERS: ContextVar[_CompileWorkers | None] = ContextVar("workers", default=None)


@contextmanager
def hired(expected_jobs: int = 0) -> Iterator[None]:
    """Inside, `spread` may start workers. They end with the outermost such block.

    Those that the `expected_jobs` are worth start now, and are ready by the time that the model has been traced.

    A compile in the background leaves its jobs to a single one, which yields its core to the running model.
    """
    with ExitStack() as stack:
        if _WORKERS.get() is None:
            pool = _CompileWorkers(_allowed_workers(), background.is_current())
            stack.callback(_WORKERS.reset, _WORKERS.set(pool))
            stack.callback(pool.dismiss)
            pool.hire(expected_jobs)
        yield


def spread(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The result of each job."""
    pool, results = _WORKERS.get(), list[T]()
    while pool is not None and len(results) < len(jobs):
        waiting = jobs[len(results) :][:_MOST_TICKETS]
        results += pool.share(waiting) if pool.gather(len(waiting)) else [pool.do_alone(waiting[0])]
    return results + [_do(job) for job in jobs[len(results) :]]


def _do(job: Callable[[], T]) -> T:
    stop_if_asked()
    return job()


class _CompileWorkers:
    def __init__(self, most: int, is_background: bool) -> None:
        self._most = min(most, 1) if is_background else most
        self._is_background, self._seconds_alone = is_background, 0.0
        self._workers: list[subprocess.Popen[bytes]] = []
        self._resources = ExitStack()

    def do_alone(self, job: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = _do(job)
        self._seconds_alone += time.perf_counter() - start
        return result

    def gather(self, jobs: int) -> bool:
        """Whether there are workers for these jobs, now that any more that are worth it have started."""
        if self._seconds_alone >= PATIENCE:
            self.hire(jobs)
        return bool(self._workers) and jobs > 1

    def hire(self, jobs: int) -> None:
        wanted = min(self._most, jobs // _JOBS_PER_WORKER)
        if len(self._workers) < wanted and cache.CODE.is_writable:
            try:
                while len(self._workers) < wanted:
                    self._start_worker()
            except OSError:
                self.dismiss()

    def share(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        results: dict[int, T] = {}
        try:
            self._post(jobs)
            while not self._is_background and (ticket := _take(self._tickets)) is not None:
                results[ticket[0]] = _do(jobs[ticket[0]])
            self._await(len(jobs) - len(results))
        except (OSError, RecursionError):  # The disk is full, or a kernel is too deep to be sent.
            self.dismiss()
        except BaseException:
            self.dismiss()
            raise
        return [results[number] if number in results else job() for number, job in enumerate(jobs)]

    def dismiss(self) -> None:
        """For good."""
        self._most, self._workers = 0, []
        self._resources.close()

    def _start_worker(self) -> None:
        if not self._workers:
            self._jobs = self._resources.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._tickets, self._counter = os.pipe()
            self._resources.callback(os.close, self._tickets)
            self._resources.callback(os.close, self._counter)
            os.set_blocking(self._tickets, False)
        worker = processes.launch(
            serve,
            self._jobs.fileno(),
            self._tickets,
            preload=_PRELOADED,
            stderr=subprocess.DEVNULL,
            environment=processes.without_blas_threads(),
        )
        self._workers.append(self._resources.enter_context(worker))
        self._resources.callback(worker.kill)
        if self._is_background:
            os.setpriority(os.PRIO_PROCESS, worker.pid, os.nice(0) + _BACKGROUND_NICENESS)

    def _post(self, jobs: Sequence[Callable[[], object]]) -> None:
        tickets = [_TICKET.pack(n, self._jobs.tell(), self._jobs.write(pickle.dumps(j))) for n, j in enumerate(jobs)]
        os.write(self._counter, b"".join(tickets))

    def _await(self, jobs: int) -> None:
        """A worker prints one byte for each job that it has ended."""
        poll = select.poll()
        for worker in self._workers:
            poll.register(worker.stdout or -1, select.POLLIN)
        deadline = time.monotonic() + _LONGEST_WAIT
        while jobs > 0:
            stop_if_asked()
            ready = poll.poll(_POLL_MILLISECONDS)
            if ready and os.read(ready[0][0], 1):
                jobs -= 1
                deadline = time.monotonic() + _LONGEST_WAIT
            elif ready or time.monotonic() > deadline:
                self.dismiss()
                return


def serve(jobs: int, tickets: int) -> None:
    """The worker's side. Its arguments are file descriptors."""
    processes.die_with_parent()
    poll = select.poll()
    poll.register(tickets, select.POLLIN)
    with building_many():
        while poll.poll():
            if (ticket := _take(tickets)) is not None:
                _, offset, length = ticket
                with suppress(Exception):  # The parent meets the same error, and reports it.
                    pickle.loads(os.pread(jobs, length, offset))()
                os.write(sys.stdout.fileno(), b".")


def _take(tickets: int) -> tuple[int, ...] | None:
    try:
        return _TICKET.unpack(os.read(tickets, _TICKET.size))
    except BlockingIOError:
        return None


def _allowed_workers() -> int:
    text = os.environ.get("TILEWRIGHT_COMPILE_WORKERS")
    if not text:
        is_python = not getattr(sys, "frozen", False) and "python" in os.path.basename(sys.executable or "").lower()
        return min(default_threads() - 1, _MOST_WORKERS) if is_python else 0
    if not (text.isascii() and text.isdigit() and len(text) < 4):
        raise InputError(f"TILEWRIGHT_COMPILE_WORKERS must be a number below 1000, not {text!r}", "0 for none")
    return int(text)
