"""Default schedules, kept in the cache."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilewright.compiler.build import workers
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.runtime import cache
from tilewright.compiler.schedule.default import default_schedule
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target


def cached_default_schedule(kernel: Kernel, target: Target, threads: int) -> Schedule:
    """Finding the default takes many estimates, which would be most of a compile whose code is all in the cache."""
    key = cache.digest("default schedule", kernel.key, target.key, str(threads))
    stored = cache.fetch(key, lambda: default_schedule(kernel, target, threads).to_json().encode())
    return Schedule.from_json(stored.decode())


def default_schedules(kernels: Sequence[Kernel], target: Target, threads: int) -> list[Schedule]:
    return workers.spread([functools.partial(cached_default_schedule, kernel, target, threads) for kernel in kernels])
