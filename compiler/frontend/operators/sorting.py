"""Operators that put elements in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.heap import Heap
from tilewright.compiler.frontend.operators.scans import cumulative
from tilewright.compiler.frontend.operators.scatter import scatter
from tilewright.compiler.frontend.operators.selection import true_offsets
from tilewright.compiler.frontend.operators.vectors import WIDTH
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, axes_of, checked_shape, compute, elementwise, full, reduction
from tilewright.compiler.ir.loops import Across, Buffer, Builder
from tilewright.compiler.ir.tensors import axis_number, concat, narrow, reshape, routine, spliced, transpose
from tilewright.compiler.lower.tiling import lanes

_ITEM_BITS = 32


def sort_key(x: Expr) -> Expr:
    """An integer that orders as `x` does. Both zeros are equal, and NaN comes after infinity."""
    x = x.cast(DType.U8 if x.dtype is DType.BOOL else x.dtype.widened)
    if not x.dtype.is_float:
        return x
    bits = x.bitcast(DType.I64 if x.dtype is DType.F64 else DType.I32)
    magnitude = bits & bits.dtype.highest
    return x.ne(x).where(bits.dtype.highest, (bits < 0).where(-magnitude, magnitude))


@dataclass(frozen=True)
class _Ranking:
    """The order of one row's items. An entry in the heap is an item, with its key above it if that `is_narrow`."""

    code: Builder
    key: Callable[[Dim, Dim], Expr]  # By item and column.
    items: Dim
    columns: Dim
    is_narrow: bool

    def entry(self, item: Dim) -> Expr:
        return (self.key(item, 0).cast(DType.I64) << _ITEM_BITS) | as_expr(item) if self.is_narrow else as_expr(item)

    def after(self, a: Expr, b: Expr) -> Expr:
        if self.is_narrow:
            return a > b
        verdict = self.code.register(a > b, "after")
        with self.code.loop(self.columns) as step:
            left, right = (self.key(entry.as_index(self.items), self.columns - 1 - step) for entry in (a, b))
            self.code.assign(verdict, (left > right) | (left.eq(right) & verdict))
        return verdict

    def may_precede(self, first: Dim, entry: Expr) -> Expr:
        """False only if a whole vector of items from `first` on comes after this earlier one."""
        if self.columns != 1:
            return as_expr(True)
        start = dim.greatest(dim.least(first, self.items - WIDTH), 0)
        keys = self.key(start + lanes(WIDTH, dim.least(WIDTH, self.items)), 0)
        bar = (entry >> _ITEM_BITS).cast(keys.dtype) if self.is_narrow else self.key(entry.as_index(self.items), 0)
        return Across(DType.BOOL, "or", keys < bar)


def _first_in_order(shape: Dims, key: Callable[[Dims], Expr], count: Dim) -> Tensor:
    """For keys of shape `[..., items, columns]`, the `count` smallest items. Earlier columns decide, then position."""
    rows, (items, columns) = shape[:-2], shape[-2:]
    count, others = checked_shape([count, items - count])
    if count == 0:
        return full((*rows, 0), 0)
    is_narrow = columns == 1 and key(axes_of(shape)).dtype.size <= 4 and bool(items < 2**_ITEM_BITS)

    def write(code: Builder, row: Dims, outputs: Sequence[Buffer]) -> None:
        ranking = _Ranking(code, lambda item, column: key((*row, item, column)), items, columns, is_narrow)
        # The worst of the best so far is on top, so most items are turned away a vector at a time.
        best = Heap(code, outputs[0], row, ranking.after)
        with code.loop(count) as step:
            best.sink(ranking.entry(count - 1 - step), count - 1 - step, count)
        with code.loop(dim.ceil_div(others, WIDTH)) as block:
            first = count + WIDTH * block
            with code.when(ranking.may_precede(first, best[0])), code.loop(dim.least(WIDTH, items - first)) as step:
                entry = code.register(ranking.entry(first + step), "entry")
                with code.when(ranking.after(best[0], entry)):
                    best.sink(entry, 0, count)
        with code.loop(count - 1) as step:
            code.store(best[count - 1 - step], best.pop(count - 1 - step))

    entries = routine("sort", [(DType.I64, (*rows, count))], rows, write)[0]
    return entries & (2**_ITEM_BITS - 1) if is_narrow else entries


@operator()
def TopK(x: Tensor, *, k: Dim, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = axis_number(axis, x.rank)
    extent = x.shape[axis]
    if k < 0 or k > extent:
        raise OperandError(f"k is {k}, but the axis has {extent} elements")

    def key(i: Dims) -> Expr:
        ascending = sort_key(x[(*i[:axis], i[-2], *i[axis:-2])])
        return ~ascending if largest else ascending

    keys = compute((*spliced(x.shape, axis), extent, 1), key)
    order = _first_in_order(
        keys.shape, key if axis == x.rank - 1 else keys.__getitem__, k
    )  # Else a copy has them in rows.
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
    order = _first_in_order(keys.shape, keys.__getitem__, total)
    opens = _opens_run(_picked(keys, order))
    starts = true_offsets(opens)
    ends = narrow(concat([starts, full((1,), total)], 0), 0, 1, starts.size)
    first, counts = _picked(order, starts), ends - starts
    runs = cumulative("add", opens.cast(DType.I64), 0) - 1
    if not sorted:
        arrival = _first_in_order((first.size, 1), lambda i: first[i[0]], first.size)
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
