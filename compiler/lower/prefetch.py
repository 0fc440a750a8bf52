"""Software prefetch of packed constants, which a stage reads front to back, one panel after another."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim
from tilewright.compiler.ir.expr import Load
from tilewright.compiler.ir.loops import Buffer, Builder, Prefetch
from tilewright.compiler.lower.packing import Packing, panel_offset
from tilewright.compiler.lower.tiling import Span, Tile

CACHE_LINE = 64


@dataclass(frozen=True)
class Panel:
    """A packed constant, with its axes in packed order: those of the output, then those of the reduction."""

    source: Buffer
    packing: Packing
    axes: tuple[Axis, ...]

    @property
    def line(self) -> int:
        return CACHE_LINE // self.source.dtype.size

    @property
    def step(self) -> int:
        """Elements that one step of the reduction reads."""
        return math.prod(self.packing.periods)

    def offset(self, indices: Mapping[Axis, Dim]) -> Dim:
        position = tuple(indices[axis] for axis in self.axes)
        return panel_offset(position, self.packing.extents, self.packing.periods, self.packing.innermost)

    def lines(self, first: Dim, offsets: range, level: int) -> Prefetch:
        return Prefetch(tuple(Load(self.source.dtype, self.source, (first + offset,)) for offset in offsets), level)


def _is_reduced(axis: Axis) -> bool:
    return axis.name.startswith("r")


def prefetch_ahead(code: Builder, panel: Panel, tiled: Mapping[Axis, Tile], number: int, distance: int) -> None:
    """Into L1: what step `number` of this iteration would read `distance` steps later."""
    last = panel.axes[-1]
    share = panel.step // len(tiled[last].points) if panel.packing.periods[-1] > 1 else panel.step
    first = panel.offset({axis: tile.start for axis, tile in tiled.items()}) + distance * share
    begin = -(-number * share // panel.line) * panel.line
    code.add(panel.lines(first, range(begin, (number + 1) * share, panel.line), 1))


def prefetch_next_panel(
    code: Builder, panel: Panel, tiled: Mapping[Axis, Tile], spans: Mapping[Axis, Span], sizes: Mapping[Axis, int]
) -> None:
    """Into L2: a little of the next panel in each iteration, spread over all the register tiles that reuse this one.

    Memory then works all the time, and no tile waits for it. Past the last panel lie the next kernel's weights.
    """
    outer = [axis for axis in panel.axes if not _is_reduced(axis)]
    if not outer:
        return
    loops = list(tiled)
    inner = loops[loops.index(outer[-1]) + 1 :]
    counts = tuple(spans[axis].count(sizes[axis]) for axis in inner)
    progress = dim.flatten(tuple(tiled[axis].number for axis in inner), counts)
    reduced = [axis for axis in panel.axes if _is_reduced(axis)]
    periods = dict(zip(panel.axes, panel.packing.periods, strict=True))
    elements = panel.step * math.prod(spans[axis].count(periods[axis]) for axis in reduced)
    share = -(-elements // math.prod(counts))
    following = {axis: tiled[axis].start for axis in outer} | {axis: spans[axis].start for axis in reduced}
    following[outer[-1]] += sizes[outer[-1]]
    code.add(panel.lines(panel.offset(following) + progress * share, range(0, share, panel.line), 2))
