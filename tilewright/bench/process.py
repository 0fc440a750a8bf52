"""An engine in a process of its own, which is stopped whenever it is not being asked something.

An idle engine is not quiet: its workers spin for a while after each run, and would slow the one being timed.
This module imports no numerical library, so that the process can report what those cost.
"""

from __future__ import annotations

import os
import pickle
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from tilewright.base import processes
from tilewright.base.errors import TilewrightError
from tilewright.bench.engines import BenchCase, Engine, Run

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Session:
    """What an engine's process keeps between questions."""

    engine: Engine
    workload: BenchCase
    run: Run


class Process:
    """`import_seconds` and `import_bytes` are what the engine's libraries cost."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        python, environment = engine.interpreter()
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 - it lives until `close`
        # The system hangs up on an orphaned group with a stopped member, so a parent that is killed leaves none behind.
        self._child = processes.launch(
            serve, stderr=self._messages, environment=os.environ | environment, python=python
        )
        try:
            self.import_seconds, self.import_bytes = self.ask(_import_libraries, engine)
        except BaseException:
            self.close()
            raise

    def ask(
        self,
        function: Callable[Concatenate[Session, Arguments], Answer],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Answer:
        """Call a function there. It travels by name, so it must lie in a module that the process can import."""
        assert self._child.stdin is not None and self._child.stdout is not None
        request = pickle.dumps((function, arguments, keywords))
        self._child.send_signal(signal.SIGCONT)
        try:
            self._child.stdin.write(request)
            self._child.stdin.flush()
            answer: Answer | TilewrightError = pickle.load(self._child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise self._failure() from None
        self._child.send_signal(signal.SIGSTOP)
        if isinstance(answer, TilewrightError):
            raise answer
        return answer

    def close(self) -> None:
        self._child.kill()
        with suppress(BrokenPipeError), self._messages:
            self._child.__exit__(None, None, None)
        self._child.wait()

    def _failure(self) -> TilewrightError:
        status = self._child.wait()
        self._messages.seek(0)
        last_words = "".join(self._messages.read().decode(errors="replace").splitlines()[-1:])
        return TilewrightError(f"{self.engine.name} ended with status {status}. {last_words}".rstrip())


@contextmanager
def processes_of(engines: Sequence[Engine]) -> Iterator[list[Process]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Process(engine))) for engine in engines]


def peak_memory() -> int:
    """The most bytes that this process has had resident. `getrusage` would start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def _import_libraries(session: Session, engine: Engine) -> tuple[float, int]:
    session.engine, start = engine, time.perf_counter()
    engine.import_libraries()
    return time.perf_counter() - start, peak_memory()


def serve() -> None:
    requests, answers = sys.stdin.buffer, os.fdopen(processes.take_stdout(), "wb")
    session = Session()
    while True:  # Until it is killed, or its parent is gone and the read fails.
        function, arguments, keywords = pickle.load(requests)
        try:
            answer = function(session, *arguments, **keywords)
        except TilewrightError as error:
            answer = error
        answers.write(pickle.dumps(answer))
        answers.flush()
