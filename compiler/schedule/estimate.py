"""An analytic model of a schedule's time, from physical quantities, with no lowering.

It picks the default schedule, and its parts are the features that the tuner's cost model learns from. The constants are
those of a typical server core. They only have to rank schedules.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.instructions import live_registers, overlap, stage_cycles
from tilewright.compiler.schedule.schedule import Schedule, StageSchedule, Tiles
from tilewright.compiler.schedule.traffic import USABLE_CACHE, Traffic
from tilewright.compiler.schedule.work import Access, Work, work_of
from tilewright.compiler.target import Target

COPY_BYTES_PER_CYCLE = 16
L2_BYTES_PER_CYCLE = 28
L2_EXPOSED = 0.4  # The share of that time which arithmetic does not hide.
MEMORY_BYTES_PER_CYCLE = 4.5  # What one core draws from L3 or beyond.
CROWDING = 0.2  # What stages lose as their tile comes to fill the L2 cache, well before it overflows.
TASK_CYCLES = 80
STAGE_CYCLES = 25  # In each outer tile.
FORK_CYCLES = 2500


@dataclass(frozen=True)
class Estimate:
    """Times are in cycles, summed over all threads, but for `cycles`."""

    cycles: float
    compute: float
    l2_bytes: float  # Read into L1.
    memory_bytes: float  # Read into L2, beyond each operand's first use.
    cold_bytes: float  # What stalls at its first use, by each thread that reads it.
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
    stages = []
    for stage, plan in zip(kernel.stages, schedule.stages, strict=True):
        scales = dict(zip(extents, stage.scales, strict=True))
        tile = tuple((axis, size * scales[axis]) for axis, size in outer.items())
        stages.append(_StageCost.of(work_of(stage), plan, tile, schedule.parallel, target))
    task_bytes = sum({name: size for stage in stages for name, size in stage.tile_bytes}.values())
    evicted = len(stages) > 1 and task_bytes > USABLE_CACHE * target.l2_bytes
    compute = sum(stage.compute for stage in stages) or kernel.bytes
    l2 = sum(stage.l2_bytes[task_bytes <= USABLE_CACHE * target.l1_bytes] for stage in stages)
    sharers = _sharers(dict(zip(list(outer)[: schedule.parallel], counts, strict=False)), threads)
    cold = sum(
        size * math.prod([count for axis, count in sharers.items() if axis not in access.strides])
        for stage in stages
        for access, size in stage.first_reads
    )
    memory = sum(stage.memory_bytes[evicted] for stage in stages)
    serial = overlap(compute, l2 / L2_BYTES_PER_CYCLE) + L2_EXPOSED * l2 / L2_BYTES_PER_CYCLE
    serial += (0.6 * memory + cold) / MEMORY_BYTES_PER_CYCLE
    serial *= 1 + CROWDING * min(task_bytes / target.l2_bytes, 1) * (len(stages) > 1)
    tasks = math.prod(counts[: schedule.parallel])
    serial += TASK_CYCLES * tasks / schedule.grain + STAGE_CYCLES * math.prod(counts) * max(len(stages), 1)
    share = math.prod(size / extents[name] for name, size in list(outer.items())[: schedule.parallel])
    imbalance = _imbalance(tasks, share if kernel.shared else 1 / max(tasks, 1), schedule.grain, threads)
    return Estimate(
        cycles=serial * imbalance / threads + FORK_CYCLES * (tasks > 1 and threads > 1),
        compute=compute,
        l2_bytes=l2,
        memory_bytes=memory,
        cold_bytes=cold,
        registers=max((stage.registers for stage in stages), default=0),
        accumulators=max((stage.accumulators for stage in stages), default=0),
        lane_use=min((stage.lane_use for stage in stages), default=0),
        code_size=max((stage.code_size for stage in stages), default=0),
        tasks=tasks,
        imbalance=imbalance,
        task_bytes=task_bytes,
    )


def _sharers(counts: dict[str, int], threads: int) -> dict[str, int]:
    """Among how many threads each axis is divided. They take contiguous ranges of tiles, so the outer axes go first."""
    sharers = {}
    for axis, count in counts.items():
        sharers[axis] = max(min(count, threads), 1)
        threads = math.ceil(threads / sharers[axis])
    return sharers


def _imbalance(tasks: int, share: float, grain: int, threads: int) -> float:
    """`share` is the part of the work in a full task. Smaller tasks also let a delayed thread be helped."""
    if tasks <= grain or threads == 1:
        return threads
    full = min(share * grain, 1)
    rounds = math.ceil(math.ceil(tasks / grain) / threads)
    return max(1, threads * min(rounds * full, 1 / threads + full / 2 if rounds > 1 else 1)) + 0.08 * full


class _StageCost(NamedTuple):
    compute: float
    l2_bytes: tuple[float, float]  # With what passes between stages, and without.
    memory_bytes: tuple[float, float]  # If the stage keeps its operands in cache from tile to tile, and if not.
    first_reads: list[tuple[Access, float]]
    tile_bytes: list[tuple[str, float]]
    registers: float
    accumulators: float
    lane_use: float
    code_size: float

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(work: Work, plan: StageSchedule, outer: Tiles, parallel: int, target: Target) -> _StageCost:
        spans = {**work.extents, **{axis: min(size, work.extents[axis]) for axis, size in outer}}
        traffic = Traffic(work, plan, dict(outer))
        points = {a: math.ceil(min(n, spans[a]) / (plan.width if a == plan.vector else 1)) for a, n in plan.tile}
        count, copies = math.prod(points.values()), plan.unroll if plan.vector in work.reduced else 1
        lanes, reads = work.extents.get(plan.vector, 1), traffic.into_l1(target.l1_bytes)
        return _StageCost(
            compute=stage_cycles(work, plan, spans, target) + traffic.copied_bytes(parallel) / COPY_BYTES_PER_CYCLE,
            l2_bytes=(sum(n for _, n in reads), sum(n for access, n in reads if access.role != "scratch")),
            memory_bytes=(traffic.into_l2(target.l2_bytes, False), traffic.into_l2(target.l2_bytes, True)),
            first_reads=traffic.first_reads,
            tile_bytes=traffic.tile_bytes,
            registers=live_registers(work, points, copies, target) / target.vector_registers,
            accumulators=count * copies * bool(work.reduced),
            lane_use=lanes / (math.ceil(lanes / plan.width) * target.vector_bytes / work.element_bytes),
            code_size=count * plan.unroll,
        )
