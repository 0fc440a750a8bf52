"""Key and value caches with room to spare, by batch, head, row and feature."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.layers import shaped
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import Append, composite
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full


def cached(past: Tensor | None, new: Tensor, start: Tensor, end: Tensor, capacity: Dim) -> Tensor:
    """Each sequence's cache: the past up to its `start`, what is new up to its `end`, then zeros."""
    batch, heads, length, width = new.shape
    old = full((batch, heads, 0, width), 0, new.dtype) if past is None else past
    kept = shaped("a past key or value", old, batch, heads, None, width)[2]

    def element(i: Dims) -> Expr:
        first, last = (limit[i[0], 0, 0, 0] for limit in (start, end))
        earlier = old[*i[:2], dim.least(i[2], kept - 1), i[3]]
        fresh = new[*i[:2], (-first + i[2]).as_index(length), i[3]]
        return (first > i[2]).where(earlier, (last > i[2]).where(fresh, 0))

    plain = compute((batch, heads, capacity, width), element)
    return plain if kept == 0 else composite(plain, Append(old, new, start, end, True, None))


def overwritten(buffer: Tensor, new: Tensor, start: Dim, grown: Tensor | None = None) -> Tensor:
    """The buffer with `new` from row `start` on, where the caller has seen to it that it fits."""
    batch, _, length, _ = new.shape

    def element(i: Dims) -> Expr:
        row = dim.clamp(i[2] - start, 0, length - 1)
        return as_expr(row).eq(i[2] - start).where(new[*i[:2], row, i[3]], buffer[i])

    if length == 0:
        return buffer
    limits = full([batch], start), full([batch], start + length)
    return composite(compute(buffer.shape, element), Append(buffer, new, *limits, False, grown))
