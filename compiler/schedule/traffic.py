"""The bytes that a stage's loop nest moves through each level of the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping

from tilewright.compiler.schedule.schedule import StageSchedule
from tilewright.compiler.schedule.work import CACHE_LINE, Access, Work

USABLE_CACHE = 0.7  # Conflicts evict lines before a cache is full.
STREAMING_ROWS = 60  # With this many rows for each weight, arithmetic takes well longer than fetching.
HIDING_ROWS = 3
SET_PERIOD = 4096  # Lines this far apart share a set of the L1 cache,
SET_WAYS = 8  # which holds this many.
SHORT_RUN = 256  # Bytes. The hardware prefetches runs shorter than this poorly.


class Traffic:
    """One stage under outer tiles of the given lengths, outermost first."""

    def __init__(self, work: Work, plan: StageSchedule, outer: Mapping[str, int]) -> None:
        self.work, self.plan, self.tile_level = work, plan, len(outer)
        lengths = dict(work.extents)
        depth = [(axis, plan.depth or lengths[axis]) for axis in work.reduced[:1]]
        last = [(axis, 1 if len(work.reduced) > 1 else CACHE_LINE // work.element_bytes) for axis, _ in depth]
        self.accesses = list({a.name: a for a in (*work.step.accesses, *work.epilogue.accesses, work.store)}.values())
        self.loops: list[tuple[str, int]] = []  # Outermost first, with their trips.
        self.footprints = [[self._footprint(a, lengths) for a in self.accesses]]  # In all, then for one trip of each.
        self.lengths: list[int] = []  # What each loop covers.
        self.lanes = [lengths.get(plan.vector, 1)]  # What `footprints` cover of the vector axis.
        for axis, size in [*outer.items(), *depth, *plan.tile, *last]:
            self.lengths.append(lengths[axis])
            trips, lengths[axis] = math.ceil(lengths[axis] / size), min(size, lengths[axis])
            pairs = zip(self.accesses, self.footprints[-1], strict=True)
            moved = [self._footprint(a, lengths) if trips > 1 and axis in a.strides else was for a, was in pairs]
            self.loops.append((axis, trips))
            self.footprints.append(moved)
            self.lanes.append(lengths.get(plan.vector, 1))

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

    def copied_bytes(self, parallel: int) -> float:
        """What tasks pack for themselves. A copy lasts while the task's own outer loops leave the operand in place."""
        own = [] if self.plan.depth else self.loops[parallel : self.tile_level]

        def uses(access: Access) -> int:
            still = itertools.takewhile(lambda loop: loop[0] not in access.strides or loop[1] == 1, reversed(own))
            return math.prod(trips for _, trips in still)

        copied = ((n, a) for n, a in enumerate(self.accesses) if a.name in self.plan.pack and a.role != "constant")
        return sum(self._reads(number, self.tile_level, resident=False) / uses(access) for number, access in copied)

    def into_l1(self, capacity: int) -> list[tuple[Access, float]]:
        """For each operand, weighted by how much of the way shows."""
        pitches = [self._pitch(access) for access in self.accesses]

        def occupied(level: int) -> float:
            """Strips of rows a power of two apart use few of the sets, and fill those as whole rows would."""
            strips = (max(self.lanes[level] * access.element_bytes, CACHE_LINE) for access in self.accesses)
            thinness = (math.gcd(pitch or 1, SET_PERIOD) / strip for pitch, strip in zip(pitches, strips, strict=True))
            return sum(size * max(1, thin) for size, thin in zip(self.footprints[level], thinness, strict=True))

        fitting = range(self._fitting(capacity), len(self.loops))
        level = next((level for level in fitting if occupied(level) <= USABLE_CACHE * capacity), len(self.loops))

        def weight(access: Access, pitch: int) -> float:
            is_strip = self.lanes[level] * access.element_bytes < min(pitch, SHORT_RUN)
            return 16 if self._crowds(access) else 0.5 if self._is_fetched_ahead(access) else 1 + is_strip

        pairs = enumerate(zip(self.accesses, pitches, strict=True))
        return [(access, self._reads(number, level) * weight(access, pitch)) for number, (access, pitch) in pairs]

    def _pitch(self, access: Access) -> int:
        """Bytes from row to row of an unpacked operand that the lanes run along. Else 0."""
        along = access.strides.get(self.plan.vector) == 1 and self.plan.vector in self.work.spatial
        strides = [stride for stride in access.strides.values() if stride > 1]
        return min(strides, default=0) * access.element_bytes if along and access.name not in self.plan.pack else 0

    def _is_fetched_ahead(self, access: Access) -> bool:
        return self.plan.prefetch >= 16 and access.role == "constant" and self._hides(access)

    def _hides(self, access: Access) -> bool:
        """Whether arithmetic can hide a prefetch. With few rows to a weight, it only adds to the loads."""
        return math.prod([size for axis, size in self.plan.tile if axis not in access.strides]) >= HIDING_ROWS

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
                total += max(reads - once, 0) * self._stalls(access)
            elif evicted:
                total += reads * min(1, self.footprints[self.tile_level][number] / capacity)
        return total

    def _stalls(self, access: Access) -> float:
        """The share of a constant's way from memory that nothing hides. Streaming hides more the more rows reuse it."""
        if access.role != "constant":
            return 1
        loops = reversed(list(zip(self.loops, self.lengths, strict=True))[self.tile_level : -1])
        rows = math.prod(n for _, n in itertools.takewhile(lambda loop: loop[0][0] not in access.strides, loops))
        streamed = max(0.2, 1 - (rows - 1) / STREAMING_ROWS) if self.plan.stream else 1
        return streamed * (0.75 if self.plan.prefetch and self._hides(access) else 1)

    @property
    def first_reads(self) -> list[tuple[Access, float]]:
        """Each operand, with the bytes whose first use stalls. Activations are near: another kernel just wrote them."""

        def exposed(access: Access) -> float:
            return self._stalls(access) * {"constant": 1, "input": 0.3}.get(access.role, 0)

        return [
            (access, once * exposed(access)) for access, once in zip(self.accesses, self.footprints[0], strict=True)
        ]
