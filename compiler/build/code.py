"""One kernel under one schedule as object code, with all that it takes to launch it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from tilewright.compiler.backend import jit
from tilewright.compiler.backend.emit import emit
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Least, Quotient, Sum, Symbol
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.lower.packing import Packing
from tilewright.compiler.plain import Codec
from tilewright.compiler.runtime import cache
from tilewright.compiler.schedule.schedule import WHOLE, Schedule
from tilewright.compiler.target import Target

SLICE_POINTS = 2**31  # What a thread does between two chances to stop: a twentieth of a second of a matrix product.
_MOST_SLICES_IN_A_TASK = 8


@dataclass(frozen=True)
class Interface:
    """Its dims are in terms of `sizes`. There is a packing, or None, for each buffer."""

    sizes: tuple[Symbol, ...]
    tasks: Dim
    grain: int
    parallel: bool
    scratch_bytes: Dim
    packings: tuple[Packing | None, ...]
    points: Dim = 0  # Of its stages' loop nests.


@dataclass(frozen=True, eq=False)
class Code:
    """`image` defines one function, `name`."""

    name: str
    image: bytes
    interface: Interface


_CODEC = Codec(Code, Interface, Packing, Symbol, Sum, Quotient, Least)


def compile_kernel(kernel: Kernel, schedule: Schedule, target: Target, use_cache: bool = True) -> Code:
    """A hit in the cache skips lowering too. Kernels of one family share their code."""
    key = cache.digest(kernel.family, str([size.low for size in kernel.sizes]), schedule.to_json(), target.key)
    name = f"kernel_{key[:24]}"
    build = functools.partial(_build, kernel, schedule, target, name)
    code: Code = _CODEC.decode(cache.fetch(key, build) if use_cache else build())
    return code


def kernel_ir(kernel: Kernel, schedule: Schedule, target: Target, name: str) -> str:
    return emit(lower(kernel, schedule, target).program, name)


def stoppable(kernel: Kernel, schedule: Schedule) -> Schedule:
    """A launch stops only between tasks. So a very long one on one thread makes tasks of its outer tiles."""
    slices = dim.value_of(_points(kernel)) // SLICE_POINTS
    if schedule.parallel or not kernel.shared or slices <= _MOST_SLICES_IN_A_TASK:
        return schedule
    for loops, (_, size) in enumerate(schedule.tile, 1):
        if size != WHOLE:
            return replace(schedule, parallel=loops)
    longest = max(kernel.shared, key=lambda axis: dim.value_of(axis.extent))
    unit = math.lcm(*(dict(stage.tile).get(longest.name, 1) for stage in schedule.stages))
    size = (dim.value_of(longest.extent) // (slices * unit) + 1) * unit
    tile = tuple((name, size if name == longest.name else WHOLE) for name, _ in schedule.tile)
    return replace(schedule, tile=tile, parallel=len(tile))


def _points(kernel: Kernel) -> Dim:
    nests = [dim.product(axis.extent for axis in (*stage.axes, *stage.reduce_axes)) for stage in kernel.stages]
    return sum(filter(dim.is_size, nests))


def _build(kernel: Kernel, schedule: Schedule, target: Target, name: str) -> bytes:
    lowered = lower(kernel, schedule, target)
    loops = lowered.program
    packings = tuple(lowered.packings.get(position) for position in range(len(kernel.buffers)))
    interface = Interface(
        loops.sizes, loops.task.extent, loops.grain, loops.parallel, loops.scratch_bytes, packings, _points(kernel)
    )
    return _CODEC.encode(Code(name, jit.compile_object(emit(loops, name), target), interface))
