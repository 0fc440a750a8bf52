"""The schedule that serves where no record exists: the best that the analytic estimate finds, knob by knob."""

from __future__ import annotations

import functools
import math

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.estimate import estimate
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.schedule.space import LEAST_HINT, Space
from tilewright.compiler.target import Target

ROUNDS = 2
TINY_CYCLES = 20_000  # Too little work for threads or cache tiles to matter.
SMALL_HINT = 19  # Code for run-time sizes must do well at more than the size that came first.


@functools.lru_cache(maxsize=1024)
def default_schedule(kernel: Kernel, target: Target, threads: int) -> Schedule:
    space = Space(kernel, target, threads)
    return space.schedule(default_point(space))


def default_point(space: Space) -> dict[str, int]:
    kernels = {
        space.kernel.hinted(hint if hint > LEAST_HINT else SMALL_HINT for hint in space.kernel.hints),
        space.roomy,
    }

    @functools.cache
    def cost(schedule: Schedule) -> float:
        return math.prod(sorted(estimate(kernel, schedule, space.target, space.threads).cycles for kernel in kernels))

    point = _start(space)
    is_tiny = not space.kernel.sizes and cost(space.schedule(point)) < TINY_CYCLES
    knobs = {knob: options for knob, options in space.knobs.items() if not is_tiny or knob.startswith("registers")}
    for _ in range(1 if is_tiny else ROUNDS):
        for knob, options in knobs.items():
            tried = [point] + [{**point, knob: n} for n in range(len(options)) if n != point[knob]]
            point = min(tried, key=lambda each: cost(space.schedule(each))) if len(tried) > 1 else point
    return point


def _start(space: Space) -> dict[str, int]:
    """Settings that the estimate values only together with others: threads need tiles, streaming needs its order."""
    point = dict.fromkeys(space.knobs, 0)
    for knob, options in space.knobs.items():
        if knob == "parallel" or knob.startswith("stream"):
            point[knob] = len(options) - 1
        elif knob.startswith("unroll"):
            point[knob] = min(1, len(options) - 1)
        elif knob.startswith("order") and f"stream{knob.removeprefix('order')}" in space.knobs:
            point[knob] = len(options) - 1
    return point
