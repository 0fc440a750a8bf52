"""Operands laid out in the order in which a schedule reads them."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array


def panel_shape(extents: Dims, periods: tuple[int, ...]) -> Dims:
    """Each axis is cut into tiles of its period. Tile numbers come first, then the places within a tile."""
    return (*(dim.ceil_div(extent, period) for extent, period in zip(extents, periods, strict=True)), *periods)


def panel_offset(indices: Dims, extents: Dims, periods: tuple[int, ...], innermost: int) -> Dim:
    """Where an element lies in the packed operand. Within a tile, the axis at position `innermost` comes last."""
    order = _order(len(periods), innermost)
    pairs = list(zip(indices, periods, strict=True))
    split = [index // period for index, period in pairs] + [index % period for index, period in pairs]
    shape = panel_shape(extents, periods)
    return dim.flatten(tuple(split[n] for n in order), tuple(shape[n] for n in order))


def _order(rank: int, innermost: int) -> list[int]:
    return [n for n in range(2 * rank) if n != rank + innermost] + [rank + innermost]


@dataclass(frozen=True)
class Packing:
    """Packs a constant that the kernel would read at `start + sum(index * stride)`. Partial tiles are zero-filled."""

    start: int
    strides: tuple[int, ...]
    extents: tuple[int, ...]
    periods: tuple[int, ...]
    innermost: int

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def _shape(self) -> list[int]:
        return [dim.value_of(extent) for extent in panel_shape(self.extents, self.periods)]

    def pack(self, source: Array, out: Array) -> None:
        rank, bits = len(self.extents), f"u{source.itemsize}"
        order = _order(rank, self.innermost)
        panels = out.view(bits).reshape([self._shape[n] for n in order]).transpose(np.argsort(order))
        if self.size != math.prod(self.extents):
            panels[...] = 0
        flat = np.ascontiguousarray(source).view(bits)
        steps = [stride * period for stride, period in zip(self.strides, self.periods, strict=True)]
        # Along each axis: the full tiles, then the partial one, as (first tile, tiles, places in each).
        parts = [[(0, e // p, p), (e // p, 1, e % p)] for e, p in zip(self.extents, self.periods, strict=True)]
        for part in itertools.product(*parts):
            firsts, counts, places = zip(*part, strict=True)
            if 0 not in counts + places:
                corner = flat[self.start + int(np.dot(firsts, steps)) :]
                strides = [step * flat.itemsize for step in (*steps, *self.strides)]
                region = [slice(first, first + count) for first, count, _ in part] + [slice(n) for n in places]
                panels[tuple(region)] = np.lib.stride_tricks.as_strided(corner, counts + places, strides)
