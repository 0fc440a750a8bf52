"""How many cores and how much memory this process may use."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from tilewright.base.cores import given_cores
from tilewright.base.errors import InputError

MAX_THREADS = 256
TENSOR_BYTES = 2**35

CPUS = Path("/sys/devices/system/cpu")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def participants(threads: int) -> int:
    return max(1, min(threads, MAX_THREADS))


def default_threads() -> int:
    """The physical cores that this process may run on, but no more than its control group's quota keeps busy."""
    cores = len({system_text(CPUS / f"cpu{n}/topology/thread_siblings_list") or n for n in given_cores()})
    for group in _groups("cpu"):
        match _numbers(group / "cpu.max") or _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


@functools.cache
def memory_bytes() -> int:
    caps = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory"):
        caps += _numbers(group / "memory.max", group / "memory.limit_in_bytes")
    return min(caps)


def require_memory(size: int, purpose: str) -> None:
    """Refuse what cannot fit, before the system promises it and later kills the process."""
    if size > memory_bytes():
        raise InputError(
            f"{purpose} would take {size / 2**30:.4g} GiB, and this process may use {memory_bytes() / 2**30:.4g} GiB",
            "smaller inputs, or a machine with more memory",
        )


def out_of_memory() -> InputError:
    return InputError("this process has run out of memory", "smaller inputs, fewer calls at once, or more memory")


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 1 or 2."""
    for line in system_text(_MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(name.lstrip("/"))
            yield from (_CGROUPS / controllers / group for group in (own, *own.parents))


def _numbers(*paths: Path) -> list[int]:
    """The limits in these files. "No limit" is written as "max" or as -1, and is left out."""
    return [int(word) for path in paths for word in system_text(path).split() if word.isdigit() and int(word)]


def system_text(path: Path) -> str:
    """The start of a system file, or nothing. On a machine with many cores, all of /proc/cpuinfo takes long."""
    try:
        with path.open() as file:
            return file.read(4096).strip()
    except OSError:
        return ""
