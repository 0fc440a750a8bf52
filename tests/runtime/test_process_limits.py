import os

import pytest

from tilewright.compiler.runtime import limits
from tilewright.compiler.runtime.memory import address_of, allocate


@pytest.fixture
def control_group(tmp_path, monkeypatch):
    def pretend(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    return pretend


@pytest.mark.parametrize(
    ("membership", "files", "threads"),
    [
        ("", {}, 8),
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
    memory = allocate(size, "a test")
    memory[:] = 1
    assert (memory.nbytes, address_of(memory) % boundary) == (size, 0)
