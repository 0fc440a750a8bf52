"""Vectors in routines, which have no schedule to choose a width. LLVM splits them where the target's are narrower."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.loops import Builder
from tilewright.compiler.lower.tiling import Span, tiles

WIDTH = 16
FEWEST_LANES = 4


def vectors(code: Builder, span: Span) -> Iterator[Dim]:
    """Yield the indices of a vector inside each loop that it takes to cover the span. A short one goes by elements."""
    width = 1 if dim.provably_at_most(span.longest, FEWEST_LANES - 1) else WIDTH
    for tile in tiles(code, "column", span, width, width):
        yield from tile.points
