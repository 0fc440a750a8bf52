"""The cycles that a stage's instructions take, if all its operands are in the L1 cache."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright.compiler.schedule.schedule import StageSchedule, Tiles
from tilewright.compiler.schedule.work import CACHE_LINE, Access, Part, Work
from tilewright.compiler.target import SHUFFLED_STRIDE, Target

VECTOR_PORTS = 2
LOAD_PORTS = 2
LOAD_DELAY = 1.15  # The ports also fill the cache, and split loads that cross a line.
ISSUE_WIDTH = 4
LATENCY = 4.8  # Of an FMA, with slack: eight independent sums keep both ports busy only if nothing ever stalls.
LOOP_INSTRUCTIONS = 3
CONTENTION = 0.08  # Cycles that each other instruction takes from the arithmetic, even where ports are free.
TILE_CYCLES = 24  # Entering and leaving a register tile, with a mispredicted branch.
LONG_LOOP = 160  # Instructions. Longer bodies gain nothing, crowd the decoded-instruction cache, and compile slowly.
FETCH_CYCLES = 8  # For each instruction, once: other kernels have pushed the code out of the caches.

Points = Mapping[str, int]  # The values of a register tile along each axis: vectors along the lanes, else elements.


class _Counts(NamedTuple):
    operations: float
    loads: float
    stores: float = 0

    @property
    def cycles(self) -> float:
        return max(self.operations / VECTOR_PORTS, self.loads / LOAD_PORTS, self.stores, sum(self) / ISSUE_WIDTH)


def overlap(a: float, b: float) -> float:
    """Two things that go on at once, and get somewhat in each other's way."""
    return float((a**4 + b**4) ** 0.25)


def live_registers(work: Work, points: Points, copies: int, target: Target) -> int:
    """Accumulators, the operand with fewer values in a step, one value of the other, and temporaries."""
    if not work.reduced:
        return 0
    values = sorted(math.prod([points.get(axis, 1) for axis in load.strides]) for load in work.step.accesses)
    return math.prod(points.values()) * copies + sum(values[:-1]) + 1 + target.temporaries + work.temporaries


def fits_registers(work: Work, points: Points, copies: int, target: Target) -> bool:
    """With one to spare: LLVM's allocator seldom finds the one assignment that uses them all."""
    return live_registers(work, points, copies, target) < target.vector_registers


def stage_cycles(work: Work, plan: StageSchedule, spans: Mapping[str, int], target: Target) -> float:
    """Of all register tiles, tails included, within outer tiles of these `spans`."""
    sizes = dict(plan.tile)
    forms = [_forms(work, plan, axis, spans[axis]) for axis in work.spatial]
    options = replace(plan, tile=(), prefetch=bool(plan.prefetch), fetch=0)  # Fewer to remember.
    total = 0.0
    versions = math.prod([2 for axis in work.spatial if axis not in work.static and sizes[axis] > 1])  # For any tail.
    for form in itertools.product(*forms):
        points = tuple((axis, values) for axis, (values, _) in zip(work.spatial, form, strict=True) if values > 1)
        cycles, instructions = _tile(work, points, options, target)
        total += cycles * math.prod([times for _, times in form]) + FETCH_CYCLES * instructions * versions
    return total


def _forms(work: Work, plan: StageSchedule, axis: str, span: int) -> list[tuple[int, int]]:
    """The register tiles along an axis, as `lower.tiling` makes them: each kind's values, and how often it runs."""
    extent, size, width = work.extents[axis], dict(plan.tile)[axis], plan.width if axis == plan.vector else 1
    times: Counter[int] = Counter()
    for length, repeats in ((span, extent // span), (extent % span, 1)):
        times[size // width] += length // size * repeats
        rest = -(-(length % size) // width)
        if axis in work.static:
            times[rest] += repeats
        elif width > 1:
            times[1] += rest * repeats
        else:
            times.update({1 << bit: repeats for bit in range(rest.bit_length()) if rest >> bit & 1})
    return [(values, count) for values, count in times.items() if values and count]


@functools.lru_cache(maxsize=4096)
def _tile(work: Work, tile: Tiles, plan: StageSchedule, target: Target) -> tuple[float, float]:
    """The cycles of one register tile, from start to store, and the instructions in its code."""
    points = dict(tile)
    count = math.prod(points.values())
    stores = count * _store_cost(work, points, plan)
    last = _counts(work.epilogue, points, plan)._replace(stores=stores)
    if not work.reduced:
        return last.cycles + 1, sum(last)
    across, innermost = plan.vector in work.reduced, work.extents[work.reduced[-1]]
    rows = work.steps / innermost
    steps = rows * math.ceil(innermost / (plan.width if across else 1))
    unroll = min(plan.unroll, steps)
    copies = int(unroll) if across else 1
    operations, loads, _ = _counts(work.step, points, plan)
    loads -= 0 if across else _saved_by_windows(work, points, plan, target)
    operations = max(operations, count) * (1 if target.has_fma else 2)
    loads += 2 * max(0, live_registers(work, points, copies, target) - target.vector_registers)
    loads += (LOOP_INSTRUCTIONS + plan.stream) / unroll + plan.prefetch * (
        count if across else points.get(plan.vector, 1)
    )
    feeding = max(LOAD_DELAY * loads / LOAD_PORTS, (operations + loads) / ISSUE_WIDTH)
    step = overlap(max(operations / VECTOR_PORTS, LATENCY / copies), feeding)
    step += CONTENTION * loads
    step *= 1 + max(0, (operations + loads) * unroll / LONG_LOOP - 1) / 20
    blocks = math.ceil(work.extents[work.reduced[0]] / plan.depth) if plan.depth else 1
    entries = blocks + (rows / 4 if rows > 1 and steps / rows > unroll else 0)
    cycles = last.cycles + step * steps + entries * TILE_CYCLES + (blocks - 1) * 2 * stores + across * count * 8
    return cycles, sum(last) + (operations + loads) * unroll + across * count * 8


def _counts(part: Part, points: Points, plan: StageSchedule) -> _Counts:
    def instances(axes: Iterable[str]) -> int:
        return math.prod([points.get(axis, 1) for axis in axes])

    operations = sum(cost * instances(axes) for axes, cost in part.operations.items())
    return _Counts(
        operations, sum(instances(load.strides) * _access_cost(load, points, plan) for load in part.accesses)
    )


def _saved_by_windows(work: Work, points: Points, plan: StageSchedule, target: Target) -> float:
    """Loads in each step, as `lower.windows` orders them. Weights that find no register are loaded for each use."""
    unrolled, count = plan.unrolled({axis: work.extents[axis] for axis in work.reduced}), math.prod(points.values())
    shared = sum(_shared_loads(load, points, unrolled) for load in work.step.accesses)
    constants = [load for load in work.step.accesses if load.role == "constant"]
    weights = sum(math.prod([points.get(a, 1) * unrolled.get(a, 1) for a in load.strides]) for load in constants)
    spilled = max(0, count + weights + 2 - target.vector_registers)
    return shared - 3 * count * spilled / max(weights, 1) if shared else 0


def _shared_loads(load: Access, points: Points, unrolled: Points) -> float:
    """Loads saved in each step where unrolled windows overlap: x[i + r] is one value for many i and r."""
    apart = distinct = math.prod([points.get(axis, 1) * unrolled.get(axis, 1) for axis in load.strides])
    for tap, taps in unrolled.items():
        for axis, count in points.items():
            step, rest = divmod(load.strides.get(axis, 0), load.strides.get(tap) or 2**62)
            if rest == 0 and 0 < step < taps:
                distinct = distinct * ((count - 1) * step + taps) // (count * taps)
    return (apart - distinct) / math.prod(unrolled.values())


def _store_cost(work: Work, points: Points, plan: StageSchedule) -> float:
    stride = work.store.strides.get(plan.vector, 0)
    if stride <= 1:
        return 1
    is_masked = work.extents[plan.vector] < plan.width
    run = 1 if is_masked else min(_run(work.store, points), SHUFFLED_STRIDE)
    return run if run == stride else 2 * plan.width / run  # Interleaved in registers.


def _run(access: Access, points: Points) -> int:
    """How many of a register tile's values lie side by side in memory."""
    return max((points.get(axis, 1) for axis, step in access.strides.items() if step == 1), default=1)


def _access_cost(load: Access, points: Points, plan: StageSchedule) -> float:
    stride = load.strides.get(plan.vector, 0)
    if stride == 0 or load.name in plan.pack:
        return 1
    if stride == 1:
        vector = plan.width * load.element_bytes
        is_aligned = all(step == 1 or step % plan.width == 0 for step in load.strides.values())
        return 1 if is_aligned or load.role == "scratch" else 1 + vector / CACHE_LINE  # It may straddle two lines.
    run = _run(load, points)
    if stride <= SHUFFLED_STRIDE:
        return 2 * stride
    return 2 * (plan.width / run + math.log2(run))  # Gathered, or transposed in registers.
