"""A cache that takes new rows in place."""

from __future__ import annotations

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import Append
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Source, as_expr
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.loops import Builder, Template
from tilewright.compiler.lower.tiling import Span, tiles
from tilewright.compiler.passes.templates.operands import output, results, store, whole
from tilewright.compiler.target import Target

TASK_ROWS = 32


def _copy_row(code: Builder, target: Source, row: Dims, source: tuple[Source, Dims] | None, width: int) -> None:
    """Without a source, it writes zeros."""
    for tile in tiles(code, "feature", Span.whole(target.shape[-1]), 4 * width, width):
        values = [as_expr(0, target.dtype) if source is None else source[0][*source[1], n] for n in tile.points]
        store(code, [target[*row, n] for n in tile.points], values)


class CarryCache(Template):
    """Each sequence's rows up to `start`, or all if that is None, and then zeros."""

    past: Source
    start: Source | None
    present: Source
    width: int

    @property
    def tasks(self) -> Dim:
        return dim.product(self.present.shape[:2])

    @property
    def carries(self) -> tuple[Source, Source]:
        return self.past, self.present

    def write(self, code: Builder, task: Dim) -> None:
        sequence, head = dim.unflatten(task, self.present.shape[:2])
        capacity = self.present.shape[2]
        most = dim.least(self.past.shape[2], capacity)
        kept = most if self.start is None else self.start[sequence].as_index(most + 1)
        with code.loop(kept, "row") as row:
            _copy_row(code, self.present, (sequence, head, row), (self.past, (sequence, head, row)), self.width)
        with code.loop(capacity - kept, "row") as row:
            _copy_row(code, self.present, (sequence, head, kept + row), None, self.width)


class AppendRows(Template):
    new: Source
    start: Source
    end: Source
    present: Source
    width: int

    @property
    def tasks(self) -> Dim:
        return dim.product(self._grid)

    @property
    def _grid(self) -> Dims:
        return self.new.shape[0], dim.ceil_div(self.new.shape[2], TASK_ROWS)

    def write(self, code: Builder, task: Dim) -> None:
        sequence, number = dim.unflatten(task, self._grid)
        start, end = (limit[sequence].as_index(self.present.shape[2] + 1) for limit in (self.start, self.end))
        first = number * TASK_ROWS
        count = dim.least(TASK_ROWS, dim.least(self.new.shape[2], end - start) - first)
        with code.loop(self.new.shape[1], "head") as head, code.loop(count, "row") as row:
            source = self.new, (sequence, head, first + row)
            _copy_row(code, self.present, (sequence, head, start + first + row), source, self.width)


def appended(form: Append, capacity: Dim, target: Target) -> Tensor:
    batch, heads, _, features = form.new.shape
    present = output(0, form.new.dtype, batch, heads, capacity, features)
    start, end = whole(form.start, (batch,)), whole(form.end, (batch,))
    width = target.vector_bytes // max(present.dtype.size, 4)
    carry = CarryCache(whole(form.past), start if form.clears else None, present, width)
    append = [] if form.new.size == 0 else [AppendRows(whole(form.new), start, end, present, width)]
    return results([present], carry, *append)[0]
