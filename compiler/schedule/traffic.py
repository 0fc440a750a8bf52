"""The bytes that a stage's loop nest moves through each level of the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from tilewright.compiler.schedule.schedule import StageSchedule
from tilewright.compiler.schedule.work import Access, Work

USABLE_CACHE = 0.7  # Conflicts evict lines before a cache is full.
SET_PERIOD = 4096  # Lines this far apart share a set of the L1 cache,
SET_WAYS = 8  # which holds this many.


class Traffic:
    """One stage under outer tiles of the given lengths, outermost first."""

    def __init__(self, work: Work, plan: StageSchedule, outer: Mapping[str, int]) -> None:
        self.work, self.plan, self.tile_level = work, plan, len(outer)
        lengths = dict(work.extents)
        depth = [(axis, plan.depth or lengths[axis]) for axis in work.reduced[:1]]
        self.accesses = list({a.name: a for a in (*work.step.accesses, *work.epilogue.accesses, work.store)}.values())
        self.loops: list[tuple[str, int]] = []  # Outermost first, with their trips.
        self.footprints = [[self._footprint(a, lengths) for a in self.accesses]]  # In all, then for one trip of each.
        for axis, size in [*outer.items(), *depth, *plan.tile, *((axis, 1) for axis, _ in depth)]:
            trips, lengths[axis] = math.ceil(lengths[axis] / size), min(size, lengths[axis])
            pairs = zip(self.accesses, self.footprints[-1], strict=True)
            moved = [self._footprint(a, lengths) if trips > 1 and axis in a.strides else was for a, was in pairs]
            self.loops.append((axis, trips))
            self.footprints.append(moved)

    def _footprint(self, access: Access, lengths: Mapping[str, int]) -> float:
        if access.name in self.plan.pack:
            return access.element_bytes * math.prod([lengths[axis] for axis in access.strides])
        return access.footprint(lengths)

    def _reads(self, number: int, level: int, resident: bool = True) -> float:
        """Bytes read if one trip of loop `level` fits the cache. The loop around it reuses what it does not move."""
        around = [(axis, trips) for axis, trips in self.loops[:level] if trips > 1]
        while resident and around and around[-1][0] not in self.accesses[number].strides:
            around.pop()
        return self.footprints[level][number] * math.prod([trips for _, trips in around])

    def _fitting(self, capacity: int) -> int:
        fits = (level for level, sizes in enumerate(self.footprints) if sum(sizes) <= USABLE_CACHE * capacity)
        return next(fits, len(self.loops))

    @property
    def tile_bytes(self) -> list[tuple[str, float]]:
        """What one outer tile touches of each buffer."""
        return [(a.name, size) for a, size in zip(self.accesses, self.footprints[self.tile_level], strict=True)]

    @property
    def copied_bytes(self) -> float:
        """What tasks pack for themselves."""
        copied = (n for n, a in enumerate(self.accesses) if a.name in self.plan.pack and a.role != "constant")
        return sum(self._reads(number, self.tile_level, resident=False) for number in copied)

    def into_l1(self, capacity: int) -> float:
        level = self._fitting(capacity)
        return sum(self._reads(n, level) * (16 if self._crowds(a) else 1) for n, a in enumerate(self.accesses))

    def _crowds(self, access: Access) -> bool:
        """Whether a register tile reads more rows of one set than the set holds."""
        if access.name in self.plan.pack or access.role == "scratch" or access not in self.work.step.accesses:
            return False
        strides = {axis: stride * access.element_bytes for axis, stride in access.strides.items()}
        return math.prod([n for axis, n in self.plan.tile if strides.get(axis, 1) % SET_PERIOD == 0]) >= SET_WAYS

    def into_l2(self, capacity: int, evicted: bool) -> float:
        """Beyond first use, and not hidden by prefetch. `evicted`: other stages empty the cache after each tile."""
        level, total = max(self._fitting(capacity), self.tile_level if evicted else 0), 0.0
        for number, (access, once) in enumerate(zip(self.accesses, self.footprints[0], strict=True)):
            reads = self._reads(number, level, resident=not evicted or level > self.tile_level)
            if access.role != "scratch":
                total += max(reads - once, 0) * (0.25 if self._streams(access) else 1)
            elif evicted:
                total += reads * min(1, self.footprints[self.tile_level][number] / capacity)
        return total

    def _streams(self, access: Access) -> bool:
        """Whether the next panel arrives while several register tiles reuse this one."""
        loops = reversed(self.loops[self.tile_level : -1])
        reusing = itertools.takewhile(lambda loop: loop[0] not in access.strides, loops)
        return self.plan.stream and access.role == "constant" and math.prod(trips for _, trips in reusing) > 1

    @property
    def cold_bytes(self) -> float:
        """Constants whose first use stalls."""
        pairs = zip(self.accesses, self.footprints[0], strict=True)
        exposed = 0.7 if self.plan.prefetch else 1
        return sum(once * (0.25 if self._streams(a) else exposed) for a, once in pairs if a.role == "constant")
