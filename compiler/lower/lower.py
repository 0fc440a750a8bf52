"""A kernel's outer tiles: the tasks that threads share, and the scratch memory that its stages pass values through."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeVar

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.loops import Buffer, Builder, LoopProgram
from tilewright.compiler.ir.term import Term, transform, walk
from tilewright.compiler.lower.attention import without_denormal_weights
from tilewright.compiler.lower.levels import with_quick_levels
from tilewright.compiler.lower.nest import Nest
from tilewright.compiler.lower.packing import Packing
from tilewright.compiler.lower.tiling import Span
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.schedule import WHOLE, Schedule, StageSchedule
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.schedule.work import CACHE_LINE
from tilewright.compiler.target import Target

T = TypeVar("T")

ALIASING_BYTES = 1024  # Rows a multiple of this apart crowd into a few sets of the L1 cache.


@dataclass(frozen=True)
class Lowered:
    program: LoopProgram
    packings: dict[int, Packing]  # By buffer position. Any other constant is passed as it is.


def lower(kernel: Kernel, schedule: Schedule, target: Target) -> Lowered:
    validate(kernel, schedule, target)
    code, packings = Builder(), dict[int, Packing]()
    if kernel.routine is not None:
        task, body = kernel.routine.task, kernel.routine.body
    else:
        with ExitStack() as loops:
            task, numbers = _outer_loops(kernel, schedule, code, loops)
            serial = {name: numbers[name] for name, _ in schedule.tile[schedule.parallel :]}
            stages = tuple(map(with_quick_levels, without_denormal_weights(kernel.stages)))
            repairs = {repair.after: repair for repair in kernel.repairs}
            for number, (stage, plan) in enumerate(zip(stages, schedule.stages, strict=True)):
                spans = _spans(kernel, schedule, stage, numbers)
                stage, repair = _in_tile(kernel, schedule, (stage, repairs.get(number)), numbers)
                nest = Nest(code, stage, plan, spans, serial)
                if repair is None:
                    packings |= {kernel.buffers.index(buffer): how for buffer, how in nest.write().items()}
                else:
                    with code.when(nest.write_probing(repair.probe)):
                        Nest(code, repair.stage, _repairing(plan), spans, serial).write()
        body = code.block
    scratch = []
    end: Dim = 0
    for buffer in walk(body, Buffer):
        if buffer.role == "scratch":
            scratch.append((buffer, end))
            end = end + dim.ceil_div(buffer.size * buffer.dtype.size, CACHE_LINE) * CACHE_LINE
    program = LoopProgram(
        kernel.buffers, kernel.sizes, tuple(scratch), end, task, schedule.grain, schedule.parallel > 0, body
    )
    return Lowered(program, packings)


def _repairing(plan: StageSchedule) -> StageSchedule:
    """The least code that still uses the lanes, since few inputs ever reach it."""
    tile = tuple((name, plan.width if name == plan.vector else 1) for name, _ in plan.tile)
    return StageSchedule(tile, plan.vector, plan.width)


def _outer_loops(kernel: Kernel, schedule: Schedule, code: Builder, loops: ExitStack) -> tuple[Axis, dict[str, Dim]]:
    """Open the loops over outer tiles. Returns the task axis, and the current tile's number on each shared axis."""
    extents = {axis.name: axis.extent for axis in kernel.shared}
    counts = {name: 1 if size == WHOLE else dim.ceil_div(extents[name], size) for name, size in schedule.tile}
    spread = list(counts)[: schedule.parallel]
    grid = tuple(counts[name] for name in spread)
    task = Axis("task", dim.product(grid))
    numbers = dict(zip(spread, dim.unflatten(task, grid), strict=True))
    for name in list(counts)[schedule.parallel :]:
        numbers[name] = loops.enter_context(code.loop(counts[name], f"{name}_tile"))
    return task, {name: 0 if counts[name] == 1 else number for name, number in numbers.items()}


def _span(axis: Axis, size: int, number: Dim) -> Span:
    return Span.whole(axis.extent) if size == WHOLE else Span.tile(axis.extent, size, number)


def _spans(kernel: Kernel, schedule: Schedule, stage: Stage, numbers: dict[str, Dim]) -> dict[Axis, Span]:
    outer = dict(schedule.tile)
    sizes = {shared.name: outer[shared.name] * scale for shared, scale in zip(kernel.shared, stage.scales, strict=True)}
    return {axis: _span(axis, sizes.get(axis.name, WHOLE), numbers.get(axis.name, 0)) for axis in stage.axes}


def _in_tile(kernel: Kernel, schedule: Schedule, stage: T, numbers: dict[str, Dim]) -> T:
    """The stage with each scratch buffer cut down to the current outer tile."""
    outer = dict(schedule.tile)
    spans = [_span(axis, outer[axis.name], numbers[axis.name]) for axis in kernel.shared]

    def localize(load: Term) -> Expr | None:
        if not isinstance(load, Load) or access.role(load) != "scratch":
            return None
        row, size = load.source.shape[-1], load.dtype.size
        if not dim.provably_at_most(row * size, CACHE_LINE):  # A vector that straddles two lines costs two loads.
            row = dim.ceil_div(row, CACHE_LINE // size) * (CACHE_LINE // size)
        if isinstance(row, int) and row * size % ALIASING_BYTES == 0:
            row += CACHE_LINE // size
        tile = Buffer(load.dtype, (*(span.longest for span in spans), row), load.source.sort_key, "scratch")
        return tile[[index - span.start for index, span in zip(load.indices, spans, strict=False)] + [load.indices[-1]]]

    return transform(stage, localize)
