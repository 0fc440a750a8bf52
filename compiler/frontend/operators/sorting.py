"""Operators that put elements in order."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.heap import Heap
from tilewright.compiler.frontend.operators.scans import cumulative
from tilewright.compiler.frontend.operators.scatter import scatter
from tilewright.compiler.frontend.operators.selection import true_offsets
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, checked_shape, compute, elementwise, full, reduction
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import axis_number, concat, narrow, reshape, routine, spliced, transpose


def sort_key(x: Expr) -> Expr:
    """An integer that orders as `x` does. Both zeros are equal, and NaN comes after infinity."""
    x = x.cast(DType.U8 if x.dtype is DType.BOOL else x.dtype.widened)
    if not x.dtype.is_float:
        return x
    bits = x.bitcast(DType.I64 if x.dtype is DType.F64 else DType.I32)
    magnitude = bits & bits.dtype.highest
    return x.ne(x).where(bits.dtype.highest, (bits < 0).where(-magnitude, magnitude))


def _first_in_order(keys: Tensor, count: Dim) -> Tensor:
    """For keys of shape `[..., items, columns]`, the `count` smallest items. Earlier columns decide, then position."""
    rows, (items, columns) = keys.shape[:-2], keys.shape[-2:]
    count, others = checked_shape([count, items - count])
    if count == 0:
        return full((*rows, 0), 0)

    def write(code: Builder, row: Dims, outputs: Sequence[Buffer]) -> None:
        def after(a: Expr, b: Expr) -> Expr:
            verdict = code.register(a > b, "after")
            with code.loop(columns) as step:
                left, right = (keys[(*row, item.as_index(items), columns - 1 - step)] for item in (a, b))
                code.assign(verdict, (left > right) | (left.eq(right) & verdict))
            return verdict

        # The worst of the best so far is on top, so most items are turned away by one comparison.
        best = Heap(code, outputs[0], row, after)
        with code.loop(count) as step:
            best.sink(count - 1 - step, count - 1 - step, count)
        with code.loop(others) as step, code.when(after(best[0], as_expr(count + step))):
            best.sink(count + step, 0, count)
        with code.loop(count - 1) as step:
            code.store(best[count - 1 - step], best.pop(count - 1 - step))

    return routine("sort", [(DType.I64, (*rows, count))], rows, write)[0]


@operator()
def TopK(x: Tensor, *, k: Dim, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = axis_number(axis, x.rank)
    extent = x.shape[axis]
    if k < 0 or k > extent:
        raise OperandError(f"k is {k}, but the axis has {extent} elements")

    def key(i: Dims) -> Expr:
        ascending = sort_key(x[(*i[:axis], i[-2], *i[axis:-2])])
        return ~ascending if largest else ascending

    order = _first_in_order(compute((*spliced(x.shape, axis), extent, 1), key), k)
    indices = compute(spliced(x.shape, axis, k), lambda i: order[(*spliced(i, axis), i[axis])])
    return compute(indices.shape, lambda i: x[spliced(i, axis, indices[i].as_index(extent))]), indices


@operator("TopK", since=10)
def top_k_by_input(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return TopK(x, k=arguments.size(k, "k"), axis=axis, largest=largest)


@operator(since=11)
def Unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    """The distinct slices, where each first occurs, which of them each slice of `x` is, and how often each occurs."""
    x = reshape(x, (x.size,)) if axis is None else x
    axis = axis_number(axis or 0, x.rank)
    total = x.shape[axis]
    slices = transpose(x, [axis, *[n for n in range(x.rank) if n != axis]])
    keys = elementwise(sort_key, reshape(slices, (total, dim.product(slices.shape[1:]))))
    order = _first_in_order(keys, total)
    opens = _opens_run(_picked(keys, order))
    starts = true_offsets(opens)
    ends = narrow(concat([starts, full((1,), total)], 0), 0, 1, starts.size)
    first, counts = _picked(order, starts), ends - starts
    runs = cumulative("add", opens.cast(DType.I64), 0) - 1
    if not sorted:
        arrival = _first_in_order(reshape(first, (first.size, 1)), first.size)
        first, counts, runs = _picked(first, arrival), _picked(counts, arrival), _picked(_inverse(arrival), runs)
    return _picked(x, first, axis), first, _picked(runs, _inverse(order)), counts


def _opens_run(keys: Tensor) -> Tensor:
    """Whether each row differs from the one before it."""

    def differs(i: Dims, r: Dims) -> Expr:
        return keys[i[0], r[0]].ne(keys[dim.greatest(i[0] - 1, 0), r[0]])

    changes = reduction("or", keys.shape[:1], keys.shape[1:], differs)
    return compute(changes.shape, lambda i: changes[i] | as_expr(i[0]).eq(0))


def _picked(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    shape = spliced(x.shape, axis, indices.size)
    return compute(shape, lambda i: x[spliced(i, axis, indices[i[axis]].as_index(x.shape[axis]))])


def _inverse(permutation: Tensor) -> Tensor:
    return scatter(full(permutation.shape, 0), permutation, compute(permutation.shape, lambda i: as_expr(i[0])))
