"""What the cost model sees of a schedule. Nothing here lowers a kernel, and no feature depends on its kind."""

from __future__ import annotations

import math

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.estimate import Estimate
from tilewright.compiler.schedule.schedule import Schedule


def features(kernel: Kernel, schedule: Schedule, estimate: Estimate) -> tuple[float, ...]:
    """Logarithms all, so that the difference between two schedules' features is a ratio. The analytic time is first."""
    parts = [value for name, value in vars(estimate).items() if name != "cycles"]
    values = (estimate.cycles, *parts, *_outer_knobs(kernel, schedule), *_inner_knobs(kernel, schedule))
    return tuple(math.log(min(max(value, 0), 1e30) + 1e-3) for value in values)


def _outer_knobs(kernel: Kernel, schedule: Schedule) -> tuple[float, ...]:
    extents = {axis.name: dim.value_of(axis.extent) for axis in kernel.shared}
    sizes = [min(size or extents[name], extents[name]) for name, size in schedule.tile] or [1]
    order = [list(extents).index(name) for name, _ in schedule.tile] or [0]
    return (
        kernel.flops,
        kernel.bytes,
        schedule.parallel,
        schedule.grain,
        sizes[0],
        sizes[-1],
        math.prod(sizes),
        order[0],
    )


def _inner_knobs(kernel: Kernel, schedule: Schedule) -> tuple[float, ...]:
    """Those of the stage that does most of the work, and a summary of the others."""
    if not kernel.stages:
        return (0,) * 13
    stage, plan = max(zip(kernel.stages, schedule.stages, strict=True), key=lambda pair: pair[0].flops)
    sizes = dict(plan.tile)
    along = sizes.get(plan.vector, 0)
    innermost = plan.tile[-1][0] if plan.tile else ""
    return (
        math.prod(dim.value_of(axis.extent) for axis in stage.reduce_axes),
        math.prod(sizes.values()) / max(along, 1),
        along / plan.width,
        innermost == plan.vector,
        plan.width,
        plan.unroll,
        plan.depth,
        plan.prefetch,
        plan.stream,
        len(plan.pack),
        len(schedule.stages),
        sum(math.prod(size for _, size in other.tile) for other in schedule.stages),
        sum(other.unroll for other in schedule.stages),
    )
