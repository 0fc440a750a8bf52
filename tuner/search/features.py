"""What the cost model sees of a schedule. Nothing here lowers a kernel, and no feature depends on its kind.

Sizes are measured in the target's caches, vectors and registers, so that what one CPU teaches holds on another.
"""

from __future__ import annotations

import math

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.schedule.estimate import Estimate, estimate
from tilewright.compiler.schedule.instructions import VECTOR_PORTS
from tilewright.compiler.schedule.schedule import Schedule, StageSchedule
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.schedule.work import Work, work_of
from tilewright.compiler.target import Target

_STAGE_FEATURES = 14
OWN_FEATURES = 20 + 2 * _STAGE_FEATURES


class Features:
    """Of one kernel's schedules. They are logarithms, so a difference is a ratio."""

    def __init__(self, space: Space) -> None:
        self._kernel, self._target, self._threads = space.kernel, space.target, space.threads
        self._works = [work_of(stage) for stage in space.kernel.stages]
        self._extents = {axis.name: max(dim.value_of(axis.extent), 1) for axis in space.kernel.shared}
        flops = [stage.flops for stage in space.kernel.stages]
        self._heaviest = flops.index(max(flops)) if flops else None
        self._bytes = max(space.kernel.bytes, 1)
        weights = sum(dim.value_of(b.size) * b.dtype.size for b in space.kernel.buffers if b.role == "constant")
        work = None if self._heaviest is None else self._works[self._heaviest]
        self._of_kernel = _logarithms(
            self._threads,
            len(flops),
            max(flops, default=0) / max(sum(flops), 1),
            sum(flops) / peak_flops_per_cycle(space.target) / self._bytes,
            self._bytes / space.target.l2_bytes,
            weights / self._bytes,
            space.target.vector_bytes,
            *((work.steps, len(work.reduced), len(work.spatial), work.temporaries) if work else (0,) * 4),
        )

    def of(self, schedule: Schedule, default: Array | None = None) -> Array:
        """Its changes from the `default`'s features, then its own, the kernel's, and how much has changed in all.

        The analytic time is first, and its arithmetic second.
        """
        whole = estimate(self._kernel, schedule, self._target, self._threads)
        own = _logarithms(*self._physical(whole), *self._outer(schedule), *self._inner(schedule))
        changes = own - (own if default is None else default[OWN_FEATURES : 2 * OWN_FEATURES].astype(own.dtype))
        return np.concatenate([changes, own, self._of_kernel, np.abs(changes).sum(keepdims=True)], dtype=np.float32)

    def _physical(self, whole: Estimate) -> tuple[float, ...]:
        compute = max(whole.compute, 1)
        return (
            whole.cycles,
            compute,
            compute / max(whole.cycles * self._threads, 1),
            whole.l2_bytes / compute,
            whole.memory_bytes / compute,
            whole.cold_bytes / compute,
            whole.registers,
            whole.accumulators,
            whole.lane_use,
            whole.code_size,
            whole.tasks / self._threads,
            whole.imbalance,
            whole.task_bytes / self._target.l1_bytes,
            whole.task_bytes / self._target.l2_bytes,
        )

    def _outer(self, schedule: Schedule) -> tuple[float, ...]:
        splits = {name: math.ceil(self._extents[name] / size) if size else 1 for name, size in schedule.tile}
        in_memory = [splits[name] for name in self._extents] or [1]
        leading = next((name for name, count in splits.items() if count > 1), None)
        return (
            schedule.parallel > 0,
            schedule.grain,
            math.prod(in_memory),
            in_memory[0],
            in_memory[-1],
            0 if leading is None else len(self._extents) - list(self._extents).index(leading),
        )

    def _inner(self, schedule: Schedule) -> tuple[float, ...]:
        """The stage that does most of the work, and the mean of the others."""
        stages = [_stage(work, plan, self._target) for work, plan in zip(self._works, schedule.stages, strict=True)]
        absent = (0.0,) * _STAGE_FEATURES
        heaviest = absent if self._heaviest is None else stages.pop(self._heaviest)
        return *heaviest, *([sum(column) / len(stages) for column in zip(*stages, strict=True)] or absent)


def _stage(work: Work, plan: StageSchedule, target: Target) -> tuple[float, ...]:
    sizes = dict(plan.tile)
    along = sizes.get(plan.vector, 0)
    loops = [axis for axis, size in plan.tile if size < work.extents[axis]]
    return (
        math.prod(sizes.values()) / max(along, 1),
        along / plan.width,
        plan.width * work.element_bytes / target.vector_bytes,
        len(work.spatial) - work.spatial.index(plan.vector) if along else 0,
        len(loops) - loops.index(plan.vector) if plan.vector in loops else 0,
        math.prod([math.ceil(work.extents[axis] / size) * size / work.extents[axis] for axis, size in plan.tile]),
        plan.unroll,
        plan.unroll / max(work.steps, 1),
        math.ceil(work.extents[work.reduced[0]] / plan.depth) if plan.depth else 1,
        (plan.depth or work.steps) * along * work.element_bytes / target.l1_bytes,
        plan.prefetch,
        plan.stream,
        plan.fetch,
        len(set(plan.pack) - set(work.constants)),
    )


def peak_flops_per_cycle(target: Target) -> float:
    """Of one core, in float32."""
    return VECTOR_PORTS * target.vector_bytes / 4 * (2 if target.has_fma else 1)


def _logarithms(*values: float) -> Array:
    """Rounded as the log keeps them. Trees split at the very values that they have seen, so all must round alike."""
    return np.log(np.clip(np.array(values, np.float64), 0, 1e30) + 1e-3).astype(np.float16)
