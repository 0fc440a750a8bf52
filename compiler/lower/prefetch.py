"""Software prefetch: of packed constants, and of the activations around a register tile."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Lane, Loaded
from tilewright.compiler.ir.expr import Load
from tilewright.compiler.ir.loops import Buffer, Prefetch
from tilewright.compiler.ir.term import substitute, walk
from tilewright.compiler.lower.packing import Packing, panel_offset
from tilewright.compiler.lower.tiling import Span, Tile
from tilewright.compiler.schedule import access
from tilewright.compiler.schedule.work import CACHE_LINE

PLANNED_TURNS = 8  # Where only the run knows how many tiles reuse a panel. With fewer, part of the next is not fetched.


@dataclass(frozen=True)
class Panels:
    """A packed constant, with its axes in packed order: those of the output, then those of the reduction."""

    source: Buffer
    packing: Packing
    outer: tuple[Axis, ...]
    reduced: tuple[Axis, ...]

    @property
    def line(self) -> int:
        return CACHE_LINE // self.source.dtype.size

    def offset(self, indices: Mapping[Axis, Dim]) -> Dim:
        position = tuple(indices[axis] for axis in (*self.outer, *self.reduced))
        return panel_offset(position, self.packing.extents, self.packing.vector, self.packing.width)

    def _starts(self, tiled: Mapping[Axis, Tile], at: Mapping[Axis, Dim]) -> list[Dim]:
        """For each panel that the register tile reads: its offset at this point of the reduction."""
        vector = (*self.outer, *self.reduced)[self.packing.vector]
        steps = [self.packing.width if axis is vector else 1 for axis in self.outer]
        along = [
            [at[a] + n * step for n in range(len(tiled[a].points))] for a, step in zip(self.outer, steps, strict=True)
        ]
        return [self.offset({**at, **dict(zip(self.outer, each, strict=True))}) for each in itertools.product(*along)]

    def _lines(self, starts: list[Dim], offsets: range, level: int) -> Prefetch:
        places = (Load(self.source.dtype, self.source, (start + n,)) for start in starts for n in offsets)
        return Prefetch(tuple(places), level)

    def ahead(self, tiled: Mapping[Axis, Tile], number: int, distance: int) -> Prefetch:
        """Into L1: what step `number` of this iteration would read `distance` steps later."""
        width = self.packing.width
        starts = self._starts(tiled, {axis: tile.start for axis, tile in tiled.items()})
        first = -(-number * width // self.line) * self.line
        return self._lines([s + distance * width for s in starts], range(first, (number + 1) * width, self.line), 1)

    def following(self, tiled: Mapping[Axis, Tile], spans: Mapping[Axis, Span], sizes: Mapping[Axis, int]) -> Prefetch:
        """Into L2: a little of the next panels in each iteration, spread over all the tiles that reuse these ones.

        Memory then works all the time, and no tile waits for it. Past the last panel lie the next kernel's weights.
        """
        moving = [a for a in tiled if a in self.outer and spans[a].count(sizes[a]) != 1] or self.outer
        if not moving:
            return Prefetch((), 2)
        inner = list(tiled)[list(tiled).index(moving[-1]) + 1 :]
        turn, turns = _progress([axis for axis in inner if axis not in self.reduced], tiled, spans, sizes)
        step, steps = _progress([axis for axis in inner if axis in self.reduced], tiled, spans, sizes)
        at = {axis: tiled[axis].start for axis in self.outer} | {axis: spans[axis].start for axis in self.reduced}
        at[moving[-1]] += sizes[moving[-1]]
        starts, length = self._starts(tiled, at), dim.product(spans[axis].count(1) for axis in self.reduced)
        length *= self.packing.width if self.packing.vector < len(self.outer) else 1
        gaps, count = {after - before for before, after in itertools.pairwise(starts)}, len(starts)
        planned = turns if isinstance(turns, int) else PLANNED_TURNS
        if gaps == {length}:
            starts, length = starts[:1], length * count
        elif len(gaps) == 1 and planned >= count:  # Blocks of panels lie apart. The tiles take turns at them.
            starts = [starts[0] + turn % count * gaps.pop()]
            turn, turns, planned = turn // count, dim.greatest(turns // count, 1), planned // count
        if not isinstance(length, int) or not isinstance(steps, int):
            return Prefetch((), 2)
        done = (turn * steps + step) * dim.ceil_div(length, turns * steps)
        return self._lines([start + done for start in starts], range(0, -(-length // (planned * steps)), self.line), 2)


def lines_at(loads: Iterable[Load]) -> Prefetch:
    """Into L1: the line where each of these vectors starts, once."""
    lines: dict[object, Load] = {}
    for load in (load for load in loads if not walk(load, Loaded)):
        first = substitute(load.offset, dict.fromkeys(walk(load, Lane), 0))
        monomial, constant = dim.terms(first)[-1] if first != 0 else ((), 0)
        within = 0 if monomial else constant % (CACHE_LINE // load.dtype.size)
        lines.setdefault((load.source, first - within), _flat(load, first))
    return Prefetch(tuple(lines.values()), 1)


def next_rows(
    load: Load,
    tiled: Mapping[Axis, Tile],
    steps: Mapping[Axis, Tile],
    spans: Mapping[Axis, Span],
    sizes: Mapping[Axis, int],
) -> Prefetch:
    """Into L1: a little of the next tile's rows of an input in each iteration, where those rows lie end to end."""
    moving = [axis for axis in tiled if axis in load.variables and spans[axis].count(sizes[axis]) != 1]
    if access.role(load) != "input" or walk(load, Loaded) or not moving:
        return Prefetch((), 1)
    row, (step, count) = dim.coefficient(load.offset, moving[-1]), _progress(list(steps), steps, spans, sizes)
    length = dim.product(spans[axis].count(1) for axis in steps)
    if not (isinstance(row, int) and isinstance(count, int) and isinstance(length, int) and 0 < row <= length):
        return Prefetch((), 1)
    # Overlapping windows have read all but the end of each row already.
    at = {axis: tile.start for axis, tile in tiled.items()} | {axis: axis.extent - 1 for axis in steps}
    start = substitute(load.offset, at) + row * sizes[moving[-1]] - (row - 1)
    share = -(-row * sizes[moving[-1]] // count)
    offsets = range(0, share, CACHE_LINE // load.dtype.size)
    return Prefetch(tuple(_flat(load, start + step * share + n) for n in offsets), 1)


def _flat(like: Load, offset: Dim) -> Load:
    return Load(like.dtype, like.source, (*[0] * (like.source.rank - 1), offset))


def _progress(
    axes: list[Axis], tiled: Mapping[Axis, Tile], spans: Mapping[Axis, Span], sizes: Mapping[Axis, int]
) -> tuple[Dim, Dim]:
    """The number of the current iteration of these loops, and how many there are."""
    counts = tuple(spans[axis].count(sizes[axis]) for axis in axes)
    return dim.flatten(tuple(tiled[axis].number for axis in axes), counts), dim.product(counts)
