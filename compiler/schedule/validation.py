"""Whether a schedule fits a kernel. One from the log or from a user gets no further unless it does."""

from __future__ import annotations

import math

from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.schedule import (
    MOST_TILE_POINTS,
    WHOLE,
    Schedule,
    StageSchedule,
    Tiles,
    check_types,
    most_unroll,
    require,
)
from tilewright.compiler.target import Target


def validate(kernel: Kernel, schedule: Schedule, target: Target) -> None:
    """Raise `ScheduleError` unless lowering gives right code of bounded size."""
    check_types(schedule)
    _require_axes("tiles", schedule.tile, kernel.shared)
    loops = max(len(kernel.shared), 1)
    require(schedule.parallel <= loops, f"parallel counts outer loops, and can be at most {loops}")
    require(schedule.grain > 0, "grain must be at least 1")
    stages = len(kernel.stages)
    require(len(schedule.stages) == stages, f"it needs one registers(...) for each stage, and the kernel has {stages}")
    for stage, plan in zip(kernel.stages, schedule.stages, strict=True):
        _validate_tile(stage, plan, target)
        _validate_reduction(kernel, stage, plan, dict(schedule.tile))


def _require_axes(keyword: str, tiles: Tiles, axes: tuple[Axis, ...]) -> None:
    names = sorted(axis.name for axis in axes)
    require(sorted(name for name, _ in tiles) == names, f"{keyword}(...) must name each of the axes {names} once")


def _validate_tile(stage: Stage, plan: StageSchedule, target: Target) -> None:
    _require_axes("registers", plan.tile, stage.axes)
    sizes, lanes = dict(plan.tile), target.vector_bytes // 4
    if plan.vector:
        names = [axis.name for axis in (*stage.axes, *stage.reduce_axes[-1:])]
        require(plan.vector in names, f"the vector axis must be one of {names}")
        require(plan.width > 1 and lanes % plan.width == 0, f"a vector has a power of two of lanes, from 2 to {lanes}")
        require(sizes.get(plan.vector, 0) % plan.width == 0, f"the tile of {plan.vector} holds part of a vector")
    else:
        require(plan.width == 1, "it has a width but no vector axis")
    points = math.prod(sizes.values()) // (plan.width if plan.vector in sizes else 1)
    require(0 < points <= MOST_TILE_POINTS, f"a register tile must take 1 to {MOST_TILE_POINTS} registers")
    steps = most_unroll(points)
    require(0 < plan.unroll <= steps, f"with this register tile, unroll must be 1 to {steps}")


def _validate_reduction(kernel: Kernel, stage: Stage, plan: StageSchedule, outer: dict[str, int]) -> None:
    sizes = dict(plan.tile)
    if plan.depth:
        spatial = not plan.vector or plan.vector in sizes
        require(access.can_block_reduction(stage) and spatial, "depth cannot split this stage's reduction")
    packable = sorted(load.source.sort_key for load in access.packable(kernel, stage))
    are_known = len(set(plan.pack)) == len(plan.pack) and set(plan.pack) <= set(packable)
    require(are_known, f"the operands that can be packed, each once, are {packable}")
    cut = outer.get(plan.vector, WHOLE) % plan.width
    require(not (plan.pack and cut), "an outer tile cuts through the vectors of a packed operand")
