"""A binary heap in generated code: it sorts in place, and finds the first few without sorting the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.loops import Buffer, Builder


@dataclass(frozen=True)
class Heap:
    """Integer items in `buffer[*row, :]`. `above(a, b)` says whether item `a` belongs nearer to the top than `b`."""

    code: Builder
    buffer: Buffer
    row: Dims
    above: Callable[[Expr, Expr], Expr]

    def __getitem__(self, slot: Expr | Dim) -> Expr:
        return self.buffer[(*self.row, as_expr(slot).as_index(self.buffer.shape[-1]))]

    def sink(self, item: Expr | Dim, start: Expr | Dim, size: Expr | Dim) -> None:
        """Put `item` in place of the one at `start`, and move it down until the first `size` slots are in order."""
        code = self.code
        sinking, hole = code.register(item, "item"), code.register(start, "hole")
        child = code.register(2 * hole + 1, "child")
        with code.repeat_while(child < size):
            sibling = (as_expr(size) - 1).minimum(child + 1)
            code.assign(child, self.above(self[sibling], self[child]).where(sibling, child))
            rises: Expr = code.register(self.above(self[child], sinking), "rises")
            with code.when(rises):
                code.store(self[hole], self[child])
                code.assign(hole, child)
            code.assign(child, rises.where(2 * child + 1, size))
        code.store(self[hole], sinking)

    def pop(self, last: Expr | Dim) -> Expr:
        """Take the top item off a heap whose last slot is `last`. That slot is free afterwards."""
        top = self.code.register(self[0], "top")
        self.sink(self[last], 0, last)
        return top
