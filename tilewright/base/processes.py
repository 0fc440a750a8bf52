"""Helper processes. They start by command: `multiprocessing` would run the user's main module again, and a fork is
unsafe beside threads."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from tilewright.base.cores import unpinned

Stream = int | IO[bytes] | None


def launch(
    main: Callable[..., None],
    *descriptors: int,
    preload: Sequence[str] = (),
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = None,
    environment: Mapping[str, str] | None = None,
    python: str | None = None,
) -> subprocess.Popen[bytes]:
    """Calls `main` with the inherited `descriptors` in a new Python, whose standard input is a pipe from this one.

    It finds modules where this process does, unless it is another `python`. Ctrl-C reaches the caller alone.
    """
    modules = ", ".join([*preload, main.__module__])
    command = f"import {modules}; {main.__module__}.{main.__name__}{descriptors}"
    variables = dict(os.environ if environment is None else environment)
    if python is None:
        variables["PYTHONPATH"] = os.pathsep.join(map(str, sys.path))
    with unpinned():
        return subprocess.Popen(
            [python or sys.executable or "", "-P", "-c", command],
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            pass_fds=descriptors,
            env=variables,
            process_group=0,
        )


def without_blas_threads() -> dict[str, str]:
    """An environment in which NumPy starts no threads of its own, which would spin beside the code being timed."""
    return os.environ | {"OPENBLAS_NUM_THREADS": "1"}


def show_ending(code: int) -> str:
    """Of a process, by its return code."""
    return str(signal.strsignal(-code)) if code < 0 else f"exit status {code}"


def die_with_parent() -> None:
    """However the parent ends, its end of the input closes. Native code releases the GIL, so a hang is no obstacle."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def become_expendable(rank: int) -> None:
    """If memory runs out, the process of the highest rank, up to 1000, goes first. A crash leaves no core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text(str(rank))


def take_stdout() -> int:
    """A descriptor for answers to the parent. What a library prints goes to standard error from now on."""
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return answers
