"""The register tiles that suit a stage: which axis runs along the lanes, and how many values along each axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from tilewright.compiler.schedule.instructions import fits_registers, stage_cycles
from tilewright.compiler.schedule.schedule import MOST_TILE_POINTS, StageSchedule, Tiles
from tilewright.compiler.schedule.work import Work
from tilewright.compiler.target import SHUFFLED_STRIDE, Target

PROMISING_TILES, KEPT_TILES = 16, 48
LONG_SUM = 64
WORST_KEPT = 2.0  # Tiles whose arithmetic alone takes this many times the best one's are not worth timing.


class RegisterTile(NamedTuple):
    vector: str
    width: int
    points: Tiles  # Values along each axis that has more than one: vectors along the vector axis, else elements.

    def size(self, axis: str) -> int:
        return dict(self.points).get(axis, 1) * (self.width if axis == self.vector else 1)


def register_tiles(work: Work, target: Target) -> tuple[tuple[RegisterTile, ...], tuple[RegisterTile, ...]]:
    """Of the tiles that do not spill: the most promising, and the next best, for CPUs that the estimate misjudges."""
    costs = {
        tile: _cycles(work, tile, target)
        for vector, width in _vector_axes(work, target)
        for tile in _tiles(work, vector, width, target)
    }
    best = sorted(costs, key=costs.__getitem__)[:KEPT_TILES]
    kept = [tile for tile in best if costs[tile] <= WORST_KEPT * costs[best[0]]]
    return _by_likeness(kept[:PROMISING_TILES]), _by_likeness(kept[PROMISING_TILES:])


def _by_likeness(tiles: list[RegisterTile]) -> tuple[RegisterTile, ...]:
    return tuple(sorted(tiles, key=lambda tile: (tile.vector, tile.size(tile.vector), tile.points)))


def _vector_axes(work: Work, target: Target) -> Iterator[tuple[str, int]]:
    """The innermost axis of the output, any along which an operand is contiguous, and others if the first is short."""
    operands = [load for load in (*work.step.accesses, *work.epilogue.accesses) if load.role != "constant"]
    contiguous = [
        axis for axis in (*work.spatial, *work.reduced[-1:]) if any(a.strides.get(axis) == 1 for a in operands)
    ]
    # Packing makes the weights' own axis contiguous. After a long sum, scattering the results costs little.
    data = [load for load in work.step.accesses if load.role != "constant"]
    packed = [axis for axis in work.spatial if all(axis not in load.strides for load in data)]
    channels = packed[-1:] if work.constants and work.steps >= LONG_SUM else []
    interleaved = [axis for axis in work.spatial[-2:-1] if 1 < work.store.strides.get(axis, 0) <= SHUFFLED_STRIDE]
    for axis in dict.fromkeys([*work.spatial[-1:], *contiguous, *channels, *interleaved]):
        width = target.vector_bytes // work.element_bytes
        while width > 4 and work.extents[axis] <= width // 2 and axis in work.static:
            width //= 2
        yield axis, width
    if not work.spatial or work.extents[work.spatial[-1]] < 4:
        yield "", 1


def _tiles(work: Work, vector: str, width: int, target: Target) -> Iterator[RegisterTile]:
    fixed = {axis: granule for axis, granule in work.granules.items() if granule > 1 and axis != vector}
    if math.prod(fixed.values()) > MOST_TILE_POINTS:
        fixed = {}
    ranges = {axis: [size] for axis, size in fixed.items()}
    if vector in work.spatial:
        most = 1 if fixed else 8 if work.reduced else 4
        ranges[vector] = list(range(1, min(most, math.ceil(work.extents[vector] / width)) + 1))
    for axis in _row_axes(work, vector, exclude={vector, *fixed}):
        ranges[axis] = _row_counts(work, axis, width)
    most = target.vector_registers if work.reduced else MOST_TILE_POINTS
    fitting = (counts for counts in itertools.product(*ranges.values()) if math.prod(counts) <= most)
    tiles = [dict(zip(ranges, counts, strict=True)) for counts in fitting]
    tiles = [points for points in tiles if fits_registers(work, points, 1, target)] or [{}]
    # A long sum of vectors needs enough of them side by side. Tiles that are far too small are not even estimated.
    is_long = vector in work.spatial and work.steps >= 16 and math.prod(work.extents.values()) > 2**20
    fewest = max(math.prod(points.values()) for points in tiles) / 3 if is_long else 0
    for points in tiles:
        if math.prod(points.values()) >= fewest:
            yield RegisterTile(vector, width, tuple(sorted((a, n) for a, n in points.items() if n > 1)))


def _row_axes(work: Work, vector: str, exclude: set[str]) -> list[str]:
    """Where more than one row pays: for reuse, for independent sums, or to transpose in registers."""
    others = [axis for axis in work.spatial if axis not in exclude]
    if not work.reduced:
        strided = [load for load in work.epilogue.accesses if load.strides.get(vector, 0) > 1]
        loaded = [axis for axis in others if any(load.strides.get(axis) == 1 for load in strided)][-1:]
        is_scattered = work.store.strides.get(vector, 0) > 1
        stored = [axis for axis in others if is_scattered and work.store.strides.get(axis) == 1]
        return list(dict.fromkeys([*loaded, *stored]))
    reusing = [axis for axis in others if any(axis not in load.strides for load in work.step.accesses)]
    return reusing[-2:] or others[-1:]


def _row_counts(work: Work, axis: str, width: int) -> list[int]:
    extent = work.extents[axis] if axis in work.static else max(work.extents[axis], 64)
    if not work.reduced:
        return [count for count in (1, 2, 3, 4, 8, 16) if count <= min(extent, width) and (count != 3 or extent == 3)]
    # Of the sizes that give one number of tiles, only the smallest is worth having.
    return sorted({math.ceil(extent / math.ceil(extent / count)) for count in range(1, min(extent, 16) + 1)})


def _cycles(work: Work, tile: RegisterTile, target: Target) -> float:
    sizes = tuple((axis, tile.size(axis)) for axis in work.spatial)
    unroll = 2 if tile.vector in work.reduced else 1
    plan = StageSchedule(sizes, tile.vector, tile.width, unroll, pack=work.constants)
    return stage_cycles(work, plan, work.extents, target)
