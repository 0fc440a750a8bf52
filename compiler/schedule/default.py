"""The schedule that serves where no record exists: the best that the analytic estimate finds, knob by knob."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tilewright.compiler.ir.composites import TiledRoutine
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.estimate import estimate
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.schedule.work import work_of
from tilewright.compiler.target import Target

Point = dict[str, int]

PATIENCE = 4
LARGE_CYCLES = 300_000  # Worth a second pass over the knobs.
TINY_CYCLES = 20_000  # Too little work for threads or cache tiles to matter.
SMALL_EXTENT, LARGE_EXTENT = 23, 383  # Code for run-time sizes must do well at more than the size that came first.


@functools.lru_cache(maxsize=1024)
def default_schedule(kernel: Kernel, target: Target, threads: int) -> Schedule:
    space = Space(kernel, target, threads)
    return space.schedule(default_point(space))


def default_point(space: Space) -> Point:
    if isinstance(space.kernel.routine, TiledRoutine):  # Its tasks are sized already, however few the hints give.
        return _start(space)
    kernels = {space.kernel.expecting(SMALL_EXTENT), space.roomy}
    if len(space.kernel.stages) > 1:  # Their scratch memory grows with the sizes.
        kernels.add(space.kernel.expecting(LARGE_EXTENT))

    @functools.cache
    def cost(schedule: Schedule) -> float:
        return math.prod(sorted(estimate(kernel, schedule, space.target, space.threads).cycles for kernel in kernels))

    point = _within_cache(space, _start(space))
    cycles = math.inf if space.kernel.sizes else cost(space.schedule(point))
    knobs = [knob for knob in space.knobs if cycles > TINY_CYCLES or knob.startswith("registers")]
    knobs.sort(key=lambda knob: knob.startswith("depth"))  # Outer tiles first: they need no partial results.
    for knob in knobs * (2 if cycles > LARGE_CYCLES else 1):
        point = _best_along(knob, point, space.promising(knob), lambda each: cost(space.schedule(each)))
    return point


def _best_along(knob: str, point: Point, count: int, cost: Callable[[Point], float]) -> Point:
    """Options that grow step by step are followed only a few steps past the best so far."""
    best, lowest = point, cost(point) if count > 1 else 0
    for candidate in ({**point, knob: n} for n in range(count) if n != point[knob]):
        cycles = cost(candidate)
        if cycles < lowest:
            best, lowest = candidate, cycles
        elif knob.startswith(("split", "prefetch", "grain")) and candidate[knob] > best[knob] + PATIENCE:
            break
    return best


def _within_cache(space: Space, point: Point) -> Point:
    """Split the outer axes until several stages' tile fits. Far beyond the cache, the estimate shows no way down."""
    for knob in (f"split_{axis.name}" for axis in space.kernel.shared if len(space.kernel.stages) > 1):
        last = len(space.knobs[knob]) - 1
        while estimate(space.roomy, space.schedule(point), space.target, 1).task_bytes > space.target.l2_bytes:
            if point[knob] == last:
                break
            point = {**point, knob: min(point[knob] + 2, last)}
        else:
            break
    return point


def _start(space: Space) -> Point:
    """Settings that the estimate values only together with others: threads need tiles, streaming needs its order."""
    point = dict.fromkeys(space.knobs, 0)
    for knob, options in space.knobs.items():
        if knob == "parallel" or knob.startswith("stream"):
            point[knob] = len(options) - 1
        elif knob.startswith("split") and len(space.kernel.stages) > 1:
            point[knob] = min(3, len(options) - 1)
        elif knob.startswith("fetch") and space.kernel.bytes > space.target.l2_bytes:
            point[knob] = min(1, len(options) - 1)  # It costs next to nothing, and the estimate is blind to it.
        elif knob.startswith("unroll"):
            point[knob] = min(1, len(options) - 1)
        elif knob.startswith("order") and f"stream{knob.removeprefix('order')}" in space.knobs:
            point[knob] = len(options) - 1
    if space.threads > 1 and _is_mostly_weights(space.kernel):  # Then threads should divide the weights, not the rows.
        columns = f"split_{space.kernel.shared[-1].name}"
        point |= {"order": len(space.knobs["order"]) - 1, columns: min(5, len(space.knobs[columns]) - 1)}
    return point


def _is_mostly_weights(kernel: Kernel) -> bool:
    if len(kernel.stages) != 1 or not kernel.shared:
        return False
    work = work_of(kernel.stages[0])
    return bool(work.constants) and max(work.step.accesses, key=lambda a: a.footprint(work.extents)).role == "constant"
