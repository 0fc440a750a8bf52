"""The queue's own safeguards, with stand-ins for a job's process."""

import asyncio
import errno
import subprocess
import sys
import time
from contextlib import closing

import pytest
from cluster_rigs import wait_until

from tilewright.db.job_queue import JobQueue
from tilewright.db.location import Location
from tilewright.db.shared import open_shared
from tilewright.service import attempt, job_process, runner
from tilewright.service.errors import RefusalError
from tilewright.service.messages import JobRequest
from tilewright.service.metrics import Metrics
from tilewright.service.uploads import open_uploads
from tilewright.tuner.cluster.settings import Cluster

MODEL = "0" * 64


@pytest.fixture
def uploads(tmp_path):
    with open_uploads(tmp_path / "data") as uploads:
        uploads.path(MODEL).touch()
        yield uploads


@pytest.fixture
def queue(tmp_path):
    with open_shared(Location.of(tmp_path / "log.db")) as log:
        yield JobQueue(log)


def add(queue, **request):
    return queue.add(JobRequest(model=MODEL, **request).model_dump()).uid


def run(queue, uploads, uid, cluster=None):
    """The job, once it has ended."""
    with closing(runner.Runner(queue, uploads, Location.of("unused.db"), cluster, Metrics())) as working:
        working.start()
        wait_until(lambda: queue.get(uid).finished_at, "the job's end")
    return queue.get(uid)


def stand_in(monkeypatch, code):
    command = [sys.executable, "-c", f"import os, signal, time; {code}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    monkeypatch.setattr(attempt.processes, "launch", lambda *_, **__: subprocess.Popen(command, **pipes))


def no_space(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_crash_fails_its_own_job_and_the_queue_goes_on(queue, uploads, monkeypatch):
    stand_in(monkeypatch, "os.kill(os.getpid(), signal.SIGUSR1)")
    first, second = add(queue), run(queue, uploads, add(queue))
    assert queue.get(first).error == second.error == "the job's process crashed: User defined signal 1"


@pytest.mark.parametrize("hang", ["time.sleep(600)", "os.kill(os.getpid(), signal.SIGSTOP)"])
def test_a_hung_process_fails_its_job(queue, uploads, monkeypatch, hang):
    stand_in(monkeypatch, hang)
    monkeypatch.setattr(runner, "_OVERTIME_SECONDS", 0)
    job = run(queue, uploads, add(queue, budget=0.1))
    assert (job.status, job.attempts) == ("failed", 1) and "far beyond its budget" in job.error


def test_a_full_disk_takes_long_to_use_up_the_attempts(queue, uploads, monkeypatch):
    rests = []
    monkeypatch.setattr(uploads, "laid_out", no_space)
    monkeypatch.setattr(runner.Runner, "_rest", lambda _, uid, seconds: rests.append(seconds) or time.sleep(0.001))
    job = run(queue, uploads, add(queue))
    assert job.status == "failed" and f"cut short {runner.MOST_ATTEMPTS} times" in job.error
    assert rests[0] < 5 and sum(rests[: runner.MOST_ATTEMPTS]) > 3600


def test_an_upload_to_a_full_disk_is_refused_and_leaves_nothing(uploads, tmp_path, monkeypatch):
    async def chunks():
        yield b"a model"

    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(RefusalError, match="No space left") as refusal:
        asyncio.run(uploads.store(chunks()))
    assert refusal.value.status == 507
    assert {path.name for path in (tmp_path / "data").glob("*/*")} == {MODEL}


def test_a_resumed_job_asks_for_its_earlier_targets_and_gives_each_its_own_rest(queue, uploads, monkeypatch):
    def refuse(order, _):
        orders.append(order)
        queue.cancel(uid)
        no_space()

    orders, uid = [], add(queue, target="all", trials=3)
    trials = [{"type": "trial", "target": key} for key in ("done", "done", "done", "behind")]
    queue.start(uid)
    queue.advance(uid, [*trials, {"type": "notice", "target": "late"}], trials=4)
    monkeypatch.setattr(runner, "JobProcess", refuse)
    monkeypatch.setattr(runner, "_RETRY_SECONDS", 0)
    run(queue, uploads, uid, Cluster("tcp://127.0.0.1:1"))
    [order] = orders
    assert order.targets == ["behind", "done", "late", "all"]

    monkeypatch.setattr("tilewright.tuner.cluster.fleet.tune", lambda *_, trials, **__: trials)
    keywords = order.options | {"cluster": order.cluster}
    assert [job_process._tune_one(order, **keywords | {"target": key}) for key in order.targets[:3]] == [2, 0, 3]


def test_jobs_run_side_by_side_only_on_distinct_workers(queue, uploads, monkeypatch):
    def running():
        return sorted(each.request["target"] for each in queue.newest(["running"]))

    stand_in(monkeypatch, "import sys; sys.stdin.buffer.read()")
    targets = "avx2", "avx2-0123456789ab", "sse-0123456789ab", "sse-ba9876543210", "all", "neon"
    uids = {target: add(queue, target=target) for target in targets}
    cluster = Cluster("tcp://127.0.0.1:1")  # Nothing connects to it: every job names its target.
    with closing(runner.Runner(queue, uploads, Location.of("unused.db"), cluster, Metrics())) as working:
        working.start()
        for expected in (
            ["avx2", "sse-0123456789ab", "sse-ba9876543210"],
            ["avx2-0123456789ab"],
            ["all"],
            ["neon"],
        ):
            wait_until(lambda expected=expected: running() == expected, expected)
            for target in expected:
                queue.cancel(uids[target])
            working.wake()
