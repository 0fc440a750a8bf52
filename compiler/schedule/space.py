"""The schedules worth trying for a kernel, as independent knobs. Every setting of them is a legal schedule."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.expr import Load
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.term import walk
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.instructions import fits_registers
from tilewright.compiler.schedule.registers import RegisterTile, register_tiles
from tilewright.compiler.schedule.schedule import KNOBS, WHOLE, Schedule, StageSchedule, most_unroll
from tilewright.compiler.schedule.work import Work, work_of
from tilewright.compiler.target import Target

SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512, 1024, 4096)
DEPTHS = (1024, 512, 256, 128, 64)  # Reduction steps in one block.
PREFETCH_STEPS = (0, 8, 16, 32)
ROOMY_EXTENT = 127  # A run-time extent gets the options of at least this one, a prime, which favours no tile.

Options = tuple[Hashable, ...]


class Space:
    """`knobs` lists each knob's options, with similar ones side by side. A stage's knobs end in its number."""

    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel, self.target, self.threads = kernel, target, threads
        self.roomy = kernel = kernel.expecting(ROOMY_EXTENT)
        self._works = [work_of(stage) for stage in kernel.stages]
        self._packable = [_worth_packing(kernel, stage) for stage in kernel.stages]
        self._own_knobs: list[list[str]] = []
        self._stages: dict[tuple[int, ...], StageSchedule] = {}
        self.knobs: dict[str, Options] = {}
        self._long_shots: dict[str, int] = {}
        for number, (stage, work) in enumerate(zip(kernel.stages, self._works, strict=True)):
            own = {f"{name}{number}": options for name, options in self._stage_knobs(number, stage, work).items()}
            self._own_knobs.append(list(own))
            self.knobs |= own
        for axis in kernel.shared:
            extent = max(dim.value_of(axis.extent), 1)
            self.knobs[f"split_{axis.name}"] = (*(n for n in SPLITS if n < extent), extent)
        names = tuple(axis.name for axis in kernel.shared)
        self.knobs["order"] = tuple(dict.fromkeys([names, names[-1:] + names[:-1]]))
        has_tasks = threads > 1 and (kernel.routine is not None or bool(names))
        self.knobs["parallel"] = tuple(range(max(len(names), 1) + 1)) if has_tasks else (0,)
        self.knobs["grain"] = (1, 2, 4) if has_tasks and names else (1, 16, 256) if has_tasks else (1,)

    def _stage_knobs(self, number: int, stage: Stage, work: Work) -> dict[str, Options]:
        promising, long_shots = register_tiles(work, self.target)
        self._long_shots[f"registers{number}"] = len(long_shots)
        knobs: dict[str, Options] = {"registers": promising + long_shots, "order": _orders(work)}
        if work.reduced:
            knobs["unroll"] = _unrolls(work)
            knobs["depth"] = _depths(work) if access.can_block_reduction(stage) else (WHOLE,)
            roles = {access.role(load) for load in self._packable[number]}
            knobs["pack"] = (False, True) if "input" in roles and len(work.step.accesses) > 1 else (False,)
            knobs["prefetch"] = PREFETCH_STEPS if "constant" in roles and work.steps > 32 else (0,)
            is_large = work.store.footprint(work.extents) > self.target.l1_bytes and len(self.kernel.stages) == 1
            knobs["fetch"] = (0, 1, 2) if is_large and len(work.step.accesses) > 1 else (0,)
            knobs["stream"] = (False, True) if "constant" in roles and work.steps > 32 else (False,)
        return knobs

    def promising(self, knob: str) -> int:
        """How many of a knob's options the estimate believes in. They come first."""
        return len(self.knobs[knob]) - self._long_shots.get(knob, 0)

    def schedule(self, point: Mapping[str, int]) -> Schedule:
        """`point` holds the position of an option for each knob."""
        picked: dict[str, Any] = {name: options[point[name]] for name, options in self.knobs.items()}
        stages = []
        for number, knobs in enumerate(self._own_knobs):
            key = (number, *[point[knob] for knob in knobs])
            stages.append(self._stages.get(key) or self._stages.setdefault(key, self._stage(number, picked)))
        tile = tuple((name, self._outer_tile(name, picked[f"split_{name}"], stages)) for name in picked["order"])
        return Schedule(tile, picked["parallel"], picked["grain"] if picked["parallel"] else 1, tuple(stages))

    def _stage(self, number: int, picked: Mapping[str, Any]) -> StageSchedule:
        work = self._works[number]
        registers: RegisterTile = picked[f"registers{number}"]
        tile = tuple((axis, registers.size(axis)) for axis in picked[f"order{number}"])
        if not work.reduced:
            return StageSchedule(tile, registers.vector, registers.width)
        points, across = dict(registers.points), registers.vector in work.reduced
        unroll = min(picked[f"unroll{number}"], most_unroll(math.prod(points.values())))
        # Without FMA, LLVM sums each unrolled step into the registers of its products: a second set.
        sets = 1 if self.target.has_fma else 2
        while unroll > 1 and not fits_registers(work, points, unroll if across else sets, self.target):
            unroll //= 2
        # Copying pays only for an operand that is read by vectors: a broadcast does not care about layout.
        pack = tuple(
            load.source.sort_key
            for load in self._packable[number]
            if access.role(load) == "constant"
            or (picked[f"pack{number}"] and not across and any(a.name == registers.vector for a in walk(load, Axis)))
        )
        knobs = {name: picked.get(f"{name}{number}", unset) for name, unset in KNOBS.items()}
        knobs |= {"unroll": unroll, "depth": WHOLE if across else knobs["depth"]}
        return StageSchedule(tile, registers.vector, registers.width, pack=pack, **knobs)

    def _outer_tile(self, name: str, splits: int, stages: list[StageSchedule]) -> int:
        """About `splits` tiles along a shared axis, each a whole number of the heaviest stage's register tiles."""
        position, axis = next((n, axis) for n, axis in enumerate(self.roomy.shared) if axis.name == name)
        unit = math.lcm(*(plan.width for plan in stages if plan.vector == name))
        if stages:
            stage, plan = max(zip(self.roomy.stages, stages, strict=True), key=lambda pair: pair[0].flops)
            unit = math.lcm(unit, math.lcm(dict(plan.tile)[name], stage.scales[position]) // stage.scales[position])
        extent = max(dim.value_of(axis.extent), 1)
        size = math.ceil(extent / unit / splits) * unit
        # A run-time extent may be far above its hint, where a whole axis would outgrow the cache.
        return WHOLE if splits == 1 and isinstance(axis.extent, int) else size


def _worth_packing(kernel: Kernel, stage: Stage) -> list[Load]:
    """A task's copy pays only if several outputs read each element of it."""
    loads = access.packable(kernel, stage)
    return [load for load in loads if access.role(load) == "constant" or not load.variables.issuperset(stage.axes)]


def _orders(work: Work) -> Options:
    """As in memory; with each operand's axes outermost, so that it is the one to stay in cache; lanes outermost."""
    orders = [work.spatial]
    for load in work.step.accesses:
        common = [axis for axis in work.spatial if all(axis in other.strides for other in work.step.accesses)]
        own = [axis for axis in work.spatial if axis in load.strides]
        orders.append(tuple(dict.fromkeys([*common, *own, *work.spatial])))
    orders.append(work.spatial[-1:] + work.spatial[:-1])
    return tuple(dict.fromkeys(orders))


def _unrolls(work: Work) -> Options:
    """A short window is unrolled whole or not at all: its last taps would hold on to the loads of the first."""
    windows = {math.prod(work.extents[axis] for axis in work.reduced[n:]) for n in range(len(work.reduced))}
    is_short = len(work.reduced) > 1 and work.extents[work.reduced[-1]] < 8
    steps = {1} if is_short else {1, 2, 4, 8}
    return tuple(sorted(n for n in steps | windows if n <= min(work.steps, 32)))


def _depths(work: Work) -> Options:
    """Blocks of equal length, each near one of `DEPTHS`."""
    extent = work.extents[work.reduced[0]]
    blocks = {min(round(work.steps / depth), extent) for depth in DEPTHS}
    return (WHOLE, *sorted({math.ceil(extent / count) for count in blocks if count > 1}, reverse=True))
