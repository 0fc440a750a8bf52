"""An analytic model of a schedule's time, from physical quantities, with no lowering.

It picks the default schedule, and its parts are the features that the tuner's cost model learns from. The constants are
those of a typical server core. They only have to rank schedules.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.schedule import Schedule, StageSchedule
from tilewright.compiler.schedule.work import Access, Part, Work, work_of
from tilewright.compiler.target import Target

VECTOR_PORTS = 2
LOAD_PORTS = 2
ISSUE_WIDTH = 4
LATENCY = 4  # Of an FMA: so eight independent sums keep both ports busy.
LOOP_INSTRUCTIONS = 2
TILE_CYCLES = 12  # Entering and leaving a register tile.
L2_BYTES_PER_CYCLE = 28
MEMORY_BYTES_PER_CYCLE = 4.5  # What one core draws from L3 or beyond.
USABLE_CACHE = 0.7  # Conflicts evict lines before a cache is full.
TASK_CYCLES = 80
FORK_CYCLES = 2500

Loops = Sequence[tuple[str, float, float]]  # Outermost first: an axis, its trips, and the length of one trip.


@dataclass(frozen=True)
class Estimate:
    """Times are in cycles, summed over all threads, but for `cycles`."""

    cycles: float
    compute: float
    l2_bytes: float  # Read into L1.
    memory_bytes: float  # Read into L2, beyond each operand's first use.
    cold_bytes: float  # Constants that stall their first use.
    registers: float  # The share that the fullest register tile needs.
    accumulators: float
    lane_use: float  # Useful lanes over all lanes.
    code_size: float  # Instructions in the largest inner loop.
    tasks: float
    imbalance: float  # The busiest thread's work over the mean.
    task_bytes: float  # What one task touches.


def estimate(kernel: Kernel, schedule: Schedule, target: Target, threads: int) -> Estimate:
    extents = {axis.name: max(dim.value_of(axis.extent), 1) for axis in kernel.shared}
    outer = {name: min(size or extents[name], extents[name]) for name, size in schedule.tile}
    counts = [math.ceil(extents[name] / size) for name, size in outer.items()]
    if kernel.routine is not None:
        counts = [dim.value_of(kernel.routine.task.extent)]
    tasks = math.prod(counts[: schedule.parallel])
    stages = []
    for stage, plan in zip(kernel.stages, schedule.stages, strict=True):
        scales = {axis.name: scale for axis, scale in zip(kernel.shared, stage.scales, strict=True)}
        stages.append(_Nest(work_of(stage), plan, {name: size * scales[name] for name, size in outer.items()}, target))
    task_bytes = sum(nest.tile_bytes for nest in stages)
    # Several stages take turns in the cache, and keep nothing there from tile to tile unless all of it fits.
    spills = len(stages) > 1 and task_bytes > USABLE_CACHE * target.l2_bytes
    compute = sum(nest.compute for nest in stages) or kernel.bytes
    l2 = sum(nest.traffic(target.l1_bytes) for nest in stages)
    memory = sum(nest.misses(spills) for nest in stages)
    cold = sum(nest.cold_bytes for nest in stages)
    serial = _overlap(compute, l2 / L2_BYTES_PER_CYCLE) + (0.6 * memory + cold) / MEMORY_BYTES_PER_CYCLE
    serial += TASK_CYCLES * math.prod(counts) * max(len(stages), 1)
    share = math.prod(size / extents[name] for name, size in list(outer.items())[: schedule.parallel])
    imbalance = _imbalance(tasks, share if kernel.shared else 1 / max(tasks, 1), schedule.grain, threads)
    return Estimate(
        cycles=serial * imbalance / threads + FORK_CYCLES * (tasks > 1 and threads > 1),
        compute=compute,
        l2_bytes=l2,
        memory_bytes=memory,
        cold_bytes=cold,
        registers=max((nest.registers / target.vector_registers for nest in stages), default=0),
        accumulators=max((nest.accumulators for nest in stages), default=0),
        lane_use=min((nest.lane_use for nest in stages), default=0),
        code_size=max((nest.code_size for nest in stages), default=0),
        tasks=tasks,
        imbalance=imbalance,
        task_bytes=task_bytes,
    )


def _overlap(a: float, b: float) -> float:
    """Two things that go on at once, and get somewhat in each other's way."""
    return float((a**4 + b**4) ** 0.25)


def _imbalance(tasks: int, share: float, grain: int, threads: int) -> float:
    """`share` is the part of the work in a full task. Smaller tasks also let a delayed thread be helped."""
    if tasks <= grain or threads == 1:
        return threads
    full = min(share * grain, 1)
    rounds = math.ceil(math.ceil(tasks / grain) / threads)
    return max(1, threads * min(rounds * full, 1 / threads + full / 2 if rounds > 1 else 1)) + 0.08 * full


def live_registers(work: Work, points: Mapping[str, int], copies: int, target: Target) -> int:
    """Accumulators, the operand with fewer values in a step, and one value of the other."""
    if not work.reduced:
        return 0
    values = sorted(math.prod(points.get(axis, 1) for axis in load.strides) for load in work.step.accesses)
    return math.prod(points.values()) * copies + sum(values[:-1]) + 1 + (not target.has_fma)


def tile_cycles(work: Work, points: Mapping[str, int], plan: StageSchedule, target: Target) -> float:
    """One register tile with this many values along each axis, from start to store."""
    across, count = plan.vector in work.reduced, math.prod(points.values())
    last = _instructions(work.epilogue, points, plan, target)
    stores = count * _access_cost(work.store, points, plan)
    cycles = _issue(last[0], last[1], stores) + (TILE_CYCLES if work.reduced else 1)
    if not work.reduced:
        return cycles
    steps = (
        work.steps / work.extents[work.reduced[-1]] * math.ceil(work.extents[work.reduced[-1]] / _lanes(plan, across))
    )
    operations, loads = _instructions(work.step, points, plan, target)
    operations = max(operations, count) * (1 if target.has_fma else 2)
    copies = min(plan.unroll, steps) if across else 1
    loads += 2 * max(0, live_registers(work, points, int(copies), target) - target.vector_registers)
    overhead = LOOP_INSTRUCTIONS / min(plan.unroll, steps) + bool(plan.prefetch) * points.get(plan.vector, 1)
    step = _overlap(max(operations / VECTOR_PORTS, LATENCY / copies), 0.8 * _issue(operations, loads + overhead, 0))
    blocks = math.ceil(work.extents[work.reduced[0]] / plan.depth) if plan.depth else 1
    short = TILE_CYCLES / 2 * (steps > plan.unroll) * steps / work.extents[work.reduced[-1]] * (len(work.reduced) > 1)
    return cycles + step * steps + short + (blocks - 1) * (2 * count + 2 * TILE_CYCLES) + across * count * 8


def _lanes(plan: StageSchedule, applies: bool) -> int:
    return plan.width if applies else 1


def _issue(operations: float, loads: float, stores: float) -> float:
    return max(operations / VECTOR_PORTS, loads / LOAD_PORTS, stores, (operations + loads + stores) / ISSUE_WIDTH)


def _instructions(part: Part, points: Mapping[str, int], plan: StageSchedule, target: Target) -> tuple[float, float]:
    operations = sum(cost * math.prod(points.get(axis, 1) for axis in axes) for axes, cost in part.operations.items())
    loads = sum(
        math.prod(points.get(axis, 1) for axis in load.strides) * _access_cost(load, points, plan)
        for load in part.accesses
    )
    return operations, loads


def _access_cost(load: Access, points: Mapping[str, int], plan: StageSchedule) -> float:
    stride = load.strides.get(plan.vector, 0)
    if stride <= 1 or load.name in plan.pack:
        return 1
    run = max((points.get(axis, 1) for axis, step in load.strides.items() if step == 1), default=1)
    if run > 1 and load.role != "output":
        return 2 * (plan.width / run + math.log2(run))  # Transposed in registers.
    return 3 * stride if stride <= 4 and load.role != "output" else 2 * plan.width


class _Nest:
    """One stage under its outer tiles."""

    def __init__(self, work: Work, plan: StageSchedule, outer: Mapping[str, int], target: Target) -> None:
        self.work, self.plan, self.target = work, plan, target
        extents = work.extents
        spans = {axis: min(outer.get(axis, extents[axis]), extents[axis]) for axis in work.spatial}
        sizes = {axis: min(size, spans[axis]) for axis, size in plan.tile}
        depth = [(axis, min(plan.depth or extents[axis], extents[axis])) for axis in work.reduced[:1]]
        self.outer_loops = len(outer)
        self.loops = [(axis, math.ceil(extents[axis] / spans[axis]), spans[axis]) for axis in outer]
        self.loops += [(axis, math.ceil(extents[axis] / size), size) for axis, size in depth]
        self.loops += [(axis, math.ceil(spans[axis] / size), size) for axis, size in sizes.items()]
        self.loops += [(axis, size, 1) for axis, size in depth]
        self.accesses = list({a.name: a for a in (*work.step.accesses, *work.epilogue.accesses, work.store)}.values())
        self.footprints = self._footprints()
        self.tile_bytes = sum(self.footprints[self.outer_loops])

        forms = [self._forms(axis, extents[axis], spans[axis], size) for axis, size in sizes.items()]
        self.compute = sum(
            math.prod(times for _, _, times in form) * tile_cycles(work, {a: n for a, n, _ in form}, plan, target)
            for form in itertools.product(*forms)
        )
        packed = [a for a in work.step.accesses if a.name in plan.pack and a.role != "constant"]
        self.compute += sum(self._reads(a, self.outer_loops, resident=False) / 16 for a in packed)
        points = {form[0][0]: form[0][1] for form in forms}
        copies = plan.unroll if plan.vector in work.reduced else 1
        self.accumulators = math.prod(points.values()) * copies * bool(work.reduced)
        self.registers = live_registers(work, points, copies, target)
        self.code_size = math.prod(points.values()) * plan.unroll
        self.compute *= 1 + self.code_size / 10_000  # Long loop bodies fall out of the decoded-instruction cache.
        lanes = extents.get(plan.vector, 1)
        self.lane_use = lanes / (math.ceil(lanes / plan.width) * target.vector_bytes / work.element_bytes)

    def _forms(self, axis: str, extent: int, span: int, size: int) -> list[tuple[str, int, int]]:
        """The register tiles along an axis: how many values each kind holds, and how often it runs."""
        width, times = _lanes(self.plan, axis == self.plan.vector), dict[int, int]()
        for length, repeats in ((span, extent // span), (extent % span, 1)):
            for elements, count in ((size, length // size), (length % size, 1)):
                if elements and count:
                    values = math.ceil(elements / width)
                    times[values] = times.get(values, 0) + count * repeats
        return [(axis, values, count) for values, count in times.items()]

    def _footprints(self) -> list[list[float]]:
        """Of each operand: for the whole nest, then for one trip of each loop."""
        ranges: dict[str, float] = dict(self.work.extents)
        levels = [[self._footprint(access, ranges) for access in self.accesses]]
        for axis, trips, length in self.loops:
            ranges[axis] = length
            pairs = zip(self.accesses, levels[-1], strict=True)
            levels.append([self._footprint(a, ranges) if trips > 1 and axis in a.strides else was for a, was in pairs])
        return levels

    def _footprint(self, access: Access, ranges: Mapping[str, float]) -> float:
        if access.name in self.plan.pack:
            return access.element_bytes * math.prod(ranges[axis] for axis in access.strides)
        return access.footprint(ranges)

    def _reads(self, access: Access, level: int, resident: bool = True) -> float:
        """Bytes read if one trip of loop `level` fits the cache. The loop around it reuses what it does not move."""
        around = [(axis, trips) for axis, trips, _ in self.loops[:level] if trips > 1]
        while resident and around and around[-1][0] not in access.strides:
            around.pop()
        return self.footprints[level][self.accesses.index(access)] * math.prod(trips for _, trips in around)

    def _fitting(self, capacity: int) -> int:
        fits = (n for n, bytes_ in enumerate(self.footprints) if sum(bytes_) <= USABLE_CACHE * capacity)
        return next(fits, len(self.loops))

    def traffic(self, capacity: int) -> float:
        level = self._fitting(capacity)
        return sum(self._reads(access, level) * self._conflicts(access) for access in self.accesses)

    def _conflicts(self, access: Access) -> float:
        """Lines 4 KiB apart share a set of the L1 cache, which has eight ways."""
        if access.name in self.plan.pack or access.role == "scratch" or access not in self.work.step.accesses:
            return 1
        apart = [
            size for axis, size in self.plan.tile if access.strides.get(axis, 1) * access.element_bytes % 4096 == 0
        ]
        return 16 if math.prod(apart) > 7 else 1

    def misses(self, spills: bool) -> float:
        level = max(self._fitting(self.target.l2_bytes), self.outer_loops if spills else 0)
        total = 0.0
        for access, once in zip(self.accesses, self.footprints[0], strict=True):
            again = self._reads(access, level, resident=not spills or level > self.outer_loops) - once
            hidden = self._streams(access) or (access.role == "scratch" and not spills)
            total += (max(again, 0) + once * (access.role == "scratch")) * (0.1 if hidden else 1)
        return total

    def _streams(self, access: Access) -> bool:
        """Whether the next panel arrives while several register tiles reuse this one."""
        inner = itertools.takewhile(
            lambda loop: loop[0] not in access.strides, reversed(self.loops[self.outer_loops : -1])
        )
        return self.plan.stream and access.role == "constant" and math.prod(trips for _, trips, _ in inner) > 1

    @property
    def cold_bytes(self) -> float:
        pairs = zip(self.accesses, self.footprints[0], strict=True)
        exposed = 0.7 if self.plan.prefetch else 1
        return sum(once * (0.25 if self._streams(a) else exposed) for a, once in pairs if a.role == "constant")
