"""Loops over tiles, with their tails. The one place that deals with extents that a tile does not divide."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Lane
from tilewright.compiler.ir.expr import as_expr
from tilewright.compiler.ir.loops import Builder


@dataclass(frozen=True)
class Span:
    """The part of an axis that one outer tile covers."""

    start: Dim
    length: Dim
    longest: Dim  # The bound on `length`, in terms of sizes alone.
    lengths: frozenset[int] | None  # Every value that `length` takes, where that is known when compiling.

    @staticmethod
    def whole(extent: Dim) -> Span:
        return Span(0, extent, extent, frozenset({extent}) if isinstance(extent, int) else None)

    @staticmethod
    def tile(extent: Dim, size: int, number: Dim) -> Span:
        """Tile `number` of an axis cut into tiles of `size`."""
        if dim.provably_at_most(extent, size):
            return Span.whole(extent)
        lengths = frozenset({size, extent % size or size}) if isinstance(extent, int) else None
        return Span(size * number, dim.least(size, extent - size * number), dim.least(size, extent), lengths)

    def part(self, size: int, number: Dim) -> Span:
        """Part `number`, if it is cut into parts of `size`."""
        lengths = self.lengths and frozenset(n for whole in self.lengths for n in (min(size, whole), whole % size) if n)
        return Span(self.start + size * number, dim.least(size, self.length - size * number), size, lengths)

    def count(self, size: int) -> Dim:
        """How many tiles of `size` it holds: at most, where its lengths are known."""
        return dim.ceil_div(self.length if self.lengths is None else max(self.lengths), size)


@dataclass(frozen=True)
class Tile:
    """The indices of one register tile along one axis. With a vector width, each is a whole vector of them."""

    start: Dim
    number: Dim  # Its place among the span's tiles.
    points: tuple[Dim, ...]


def lanes(width: int, active: Dim | None = None) -> Lane:
    return Lane("lane", width if active is None else active, width)


def tiles(code: Builder, name: str, span: Span, size: int, width: int = 1) -> Iterator[Tile]:
    """Yield each form that a tile takes, with `code` inside the loop or branch that runs it.

    Full tiles come first, in a loop. A tail whose size is known gets code of exactly that size. An unknown one is made
    of masked vectors along the lanes, and of tiles of 4, 2 and 1 (and so on) along any other axis.
    """
    full = span.length // size
    if dim.bounds(full)[1] > 0:
        with code.loop(full, name) as number:
            yield _tile(span.start + size * number, number, size, width)
    start, rest = span.start + size * full, span.length - size * full
    if span.lengths is not None:
        for count in sorted({length % size for length in span.lengths} - {0}):
            with code.when(as_expr(rest).eq(count)):
                yield _tile(start, full, count, width)
    elif rest != 0 and width > 1:
        with code.loop(dim.least(dim.ceil_div(rest, width), size // width) if size > width else 1, name) as vector:
            first = start + width * vector
            with code.when(as_expr(rest) > 0 if size == width else as_expr(True)):
                yield Tile(first, full, (first + lanes(width, dim.least(width, rest - width * vector)),))
    elif rest != 0:
        for bit in reversed(range((size - 1).bit_length())):
            count = 1 << bit
            taken = 0 if 2 * count >= size else rest // (2 * count) * (2 * count)
            with code.when(as_expr(rest - taken) >= count):
                yield _tile(start + taken, full, count, 1)


def _tile(start: Dim, number: Dim, size: int, width: int) -> Tile:
    if width == 1:
        return Tile(start, number, tuple(start + step for step in range(size)))
    vectors = (start + step + lanes(width, min(width, size - step)) for step in range(0, size, width))
    return Tile(start, number, tuple(vectors))
