import os
import time

import numpy as np
import pytest
from runtime_models import compiled, run_apart

from tilewright.base.errors import InputError
from tilewright.compiler.runtime import limits, memory
from tilewright.compiler.runtime.memory import address_of, allocate


@pytest.fixture
def control_group(tmp_path, monkeypatch):
    def pretend(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "CPUS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    return pretend


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("", {}, 8),
        ("", {f"cpu{n}/topology/thread_siblings_list": f"{n % 6},{n % 6 + 6}" for n in range(12)}, 6),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/x", {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_the_default_threads_follow_affinity_and_quota(control_group, membership, files, threads):
    control_group(membership, files)
    assert limits.default_threads() == threads


def test_the_memory_limit_follows_the_control_group(control_group):
    control_group("0::/a", {"a/memory.max": "max", "memory.max": "1048576"})
    assert limits.memory_bytes.__wrapped__() == 1 << 20


@pytest.mark.parametrize(("size", "boundary"), [(1, 64), (5000, 64), (3 << 20, 2 << 20)])
def test_memory_is_aligned_and_writable(size, boundary):
    array = allocate(size, "a test")
    array[:] = 1
    assert (array.nbytes, address_of(array) % boundary) == (size, 0)


def test_the_arenas_of_a_burst_are_given_back(monkeypatch):
    monkeypatch.setattr(memory, "IDLE_SECONDS", 0.01)
    idle = []
    for _ in range(2):
        burst = [memory.take_arena(idle) for _ in range(12)]
        for arena in burst:
            memory.leave_arena(idle, arena)
        deadline = time.monotonic() + 60
        while len(idle) > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert idle == burst[-1:]


def test_the_limit_on_a_tensor_holds_for_a_variant_that_exists():
    model = compiled(
        "g (float[n] x) => (float y) { t = Unsqueeze(x, one)  d = Sub(x, t)  y = ReduceMax<keepdims = 0>(d) }",
        {"one": [1]},
    )
    assert model.run({"x": np.arange(5, dtype=np.float32)})["y"] == 4
    with pytest.raises(InputError, match="over the limit of 32 GiB"):
        model.run({"x": np.zeros(1_000_000, np.float32)})
    assert model.compiles == 1


def test_running_out_of_memory_is_a_clear_error(monkeypatch):
    def fail(*_):
        raise MemoryError

    model, x = compiled("g (float[n] x) => (float[n] y) { y = Neg(x) }"), np.ones(3, np.float32)
    for _ in ("compiling", "running"):
        with monkeypatch.context() as patch, pytest.raises(InputError, match="out of memory"):
            patch.setattr(np, "empty", fail)
            model.run({"x": x})
        assert model.run({"x": x})["y"].sum() == -3


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_threads_and_processes_keep_their_cores_when_openmp_pins_the_caller():
    run_apart(
        """
        import ctypes, os
        cores = os.sched_getaffinity(0)
        os.environ["OMP_PROC_BIND"] = "true"
        import numpy as np
        from runtime_models import NEGATE, compiled
        from tilewright.base import processes
        from tilewright.base.cores import given_cores

        ctypes.CDLL("libgomp.so.1")
        assert len(os.sched_getaffinity(0)) == 1 and given_cores() == cores
        before = set(os.listdir("/proc/self/task"))
        compiled(NEGATE).run({"x": np.ones((2000, 2000), np.float32)})
        (worker,) = set(os.listdir("/proc/self/task")) - before
        with processes.launch(processes.die_with_parent) as child:
            assert os.sched_getaffinity(int(worker)) == os.sched_getaffinity(child.pid) == cores
        assert len(os.sched_getaffinity(0)) == 1
        """
    )
