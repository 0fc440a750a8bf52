import functools
import os
import select
import sys
import time

import pytest
from runtime_models import run_apart

from tilewright.base.errors import InputError
from tilewright.compiler.build import workers
from tilewright.compiler.runtime import cache

PARENT = "TEST_PARENT"


@pytest.fixture(autouse=True)
def eager_worker(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))
    monkeypatch.setenv("TILEWRIGHT_COMPILE_WORKERS", "1")
    monkeypatch.setenv(PARENT, str(os.getpid()))
    monkeypatch.setattr(workers, "PATIENCE", 0)
    cache.CODE.folder.mkdir()


def job(folder, number, fate):
    """Gives the process that built it. The parent holds back until a worker has taken a job."""

    def build():
        if str(os.getpid()) == os.environ[PARENT]:
            deadline = time.monotonic() + 120
            while not (folder / "taken").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
        else:
            (folder / "taken").touch()
            if fate == "crash":
                os._exit(1)
        if fate == "raise":
            raise InputError("no such kernel")
        return f"{number} {os.getpid()}".encode()

    return tuple(map(int, cache.fetch(cache.digest(str(number)), build).split()))


def builders(folder, fate=None):
    with workers.hired():
        numbers, found = zip(*workers.spread([functools.partial(job, folder, n, fate) for n in range(8)]), strict=True)
    assert numbers == tuple(range(8))
    return set(found) - {os.getpid()}


def test_a_worker_shares_the_jobs_and_ends_with_the_compile(tmp_path):
    (worker,) = builders(tmp_path)
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_the_jobs_of_a_worker_that_crashes_are_done_all_the_same(tmp_path):
    assert not builders(tmp_path, "crash")


def test_the_error_of_a_job_reaches_the_caller(tmp_path):
    with pytest.raises(InputError, match="no such kernel"):
        builders(tmp_path, "raise")


def test_without_an_interpreter_to_start_the_compile_is_serial(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    (tmp_path / "taken").touch()
    assert not builders(tmp_path)


def test_quick_jobs_start_no_worker(monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", 1000)
    monkeypatch.setattr(workers.subprocess, "Popen", None)
    with workers.hired():
        assert workers.spread([int] * 50) == [0] * 50


def hold(pipe):
    """A worker keeps the pipe open for good. The parent dies without warning once it does."""
    if str(os.getpid()) == os.environ[PARENT]:
        while not os.path.exists(f"{pipe}.held"):
            time.sleep(0.01)
        os._exit(0)
    with open(pipe, "wb"), open(f"{pipe}.held", "wb"):
        time.sleep(600)


def test_a_busy_worker_does_not_outlive_its_parent(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    run_apart(f"""
        import functools, os
        from test_compile_workers import PARENT, hold, workers
        os.environ[PARENT], workers.PATIENCE = str(os.getpid()), 0
        with workers.hired():
            workers.spread([functools.partial(hold, {str(pipe)!r})] * 8)
    """)
    with open(reader, "rb") as stream:
        assert select.select([stream], [], [], 120)[0], "the worker still holds the pipe"
