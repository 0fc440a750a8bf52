"""Writing at indices that another tensor holds."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice, require_shape
from tilewright.compiler.frontend.operators.gather import element_positions, tuple_positions
from tilewright.compiler.frontend.operators.vectors import vectors
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, constant, full
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import axis_number, reshape, routine, spliced
from tilewright.compiler.lower.tiling import Span

_ON_BOOLEANS = {"add": "or", "max": "or", "mul": "and", "min": "and"}
_LONG_ROW = 8  # Elements. A table of each row's writer would outweigh shorter rows.


@operator("Scatter", "ScatterElements", since=9)
def ScatterElements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = axis_number(axis, data.rank)
    require_shape(updates, "updates", indices.shape)
    at = element_positions(data, indices, axis)
    batch = axis if indices.shape[:axis] == data.shape[:axis] else 0
    rows = compute(indices.shape, lambda i: as_expr(dim.flatten(at(i)[batch:], data.shape[batch:])))
    return scatter(data, rows, updates, reduction, batch)


@operator(since=11)
def ScatterND(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    coordinates = tuple_positions(indices, data.shape)
    indexed = data.shape[: len(coordinates)]
    require_shape(updates, "updates", (*indices.shape[:-1], *data.shape[len(indexed) :]))
    rows = compute(indices.shape[:-1], lambda i: as_expr(dim.flatten(tuple(at(i) for at in coordinates), indexed)))
    return scatter(data, rows, updates, reduction)


def scatter(data: Tensor, rows: Tensor, updates: Tensor, op: str = "none", batch: int = 0) -> Tensor:
    """`data[b, rows[b, u]] = op(data[b, rows[b, u]], updates[b, u])`, in the order of `u`.

    `b` is the first `batch` axes. A row has the shape that `updates` has beyond `rows`, and rows are numbered flat.
    """
    require_choice(op, "reduction", ("none", "mean", *_ON_BOOLEANS))
    if updates.size == 0:
        return data
    batches, count = dim.product(rows.shape[:batch]), dim.product(rows.shape[batch:])
    row = updates.shape[rows.rank :]
    height, width = dim.product(data.shape[batch : data.rank - len(row)]), dim.product(row)
    operands = (
        reshape(data, (batches, height, width)),
        reshape(rows, (batches, count)),
        reshape(updates, (batches, count, width)),
    )
    if op == "none" and (values.simplified(operands[1]).is_constant or dim.value_of(width) >= _LONG_ROW):
        return reshape(_overwritten(*operands), data.shape)
    return reshape(_averaged(*operands), data.shape) if op == "mean" else _combined(op, *operands, data.shape)


def _overwritten(data: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """A gather by the inverse of `rows`. So the elements move in vector code, and fuse with their neighbours."""
    writers = _last_writers(values.simplified(rows), data.shape[:2])

    def element(i: Dims) -> Expr:
        writer = writers[i[:2]]
        return (writer < 0).where(data[i], updates[i[0], writer.as_index(rows.shape[1]), i[2]])

    return compute(data.shape, element)


def _last_writers(rows: Tensor, shape: Dims) -> Tensor:
    """For each row, the last update that lands on it, or -1."""
    if rows.is_constant and isinstance(shape[1], int):
        known = values.array(rows)
        table = np.full((len(known), shape[1]), -1, np.int64)
        np.maximum.at(table, (np.arange(len(known))[:, None], known), np.arange(known.shape[1]))
        return constant(table)

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        (b,), (writers,) = task, outputs
        with code.loop(shape[1]) as row:
            code.store(writers[b, row], -1)
        with code.loop(rows.shape[1]) as update:
            code.store(writers[b, rows[b, update].as_index(shape[1])], update)

    return routine("invert", [(DType.I64, shape)], shape[:1], write)[0]


def _combined(op: str, data: Tensor, rows: Tensor, updates: Tensor, shape: Dims | None = None) -> Tensor:
    """The result has `shape`, if one is given: a reshape after a routine would be a copy."""
    op = _ON_BOOLEANS.get(op, op) if data.dtype is DType.BOOL else op
    (batches, height, width), whole = data.shape, data.shape if shape is None else shape

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        (b,), (out,) = task, outputs

        def place(row: Dim, column: Dim) -> Expr:
            return out[dim.unflatten(dim.flatten((b, row, column), data.shape), whole)]

        if width == 1:
            for row in vectors(code, Span.whole(height)):
                code.store(place(row, 0), data[b, row, 0])
        else:
            with code.loop(height) as row:
                for column in vectors(code, Span.whole(width)):
                    code.store(place(row, column), data[b, row, column])
        with code.loop(rows.shape[1]) as update:
            landing = code.register(rows[b, update], "row").as_index(height)
            for column in vectors(code, Span.whole(width)):
                old, new = place(landing, column), updates[b, update, column]
                code.store(old, new if op == "none" else Expr.call(op, old, new))

    return routine("scatter", [(data.dtype, whole)], (batches,), write)[0]


def _averaged(data: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    """The original value counts as one of the group. Integers round down."""
    if data.dtype is DType.BOOL:
        raise OperandError("booleans have no mean")
    wide = DType.F64 if data.dtype.is_float else DType.I64 if data.dtype.is_signed else DType.U64
    totals = _combined("add", data.cast(wide), rows, updates.cast(wide))
    counts = _combined("add", full((*data.shape[:2], 1), 1, wide), rows, full((*rows.shape, 1), 1, wide))
    means = totals / counts
    return (means if wide is DType.F64 else means - (totals.rem(counts) < 0).cast(wide)).cast(data.dtype)


@operator(since=24)
def TensorScatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, mode: str = "linear", axis: int = -2
) -> Tensor:
    require_choice(mode, "mode", ("linear", "circular"))
    axis = axis_number(axis, min(cache.rank, update.rank))
    capacity, length = cache.shape[axis], update.shape[axis]
    if axis == 0 or length > capacity:
        raise OperandError(f"an update of shape {list(update.shape)} does not fit along axis {axis} of the cache")
    require_shape(update, "update", spliced(cache.shape, axis, length))
    given = full(cache.shape[:1], 0) if starts is None else starts
    require_shape(given, "write_indices", cache.shape[:1])

    def first(i: Dims) -> Expr:
        if mode == "circular":
            return (given[i].rem(capacity) + capacity).rem(capacity)
        return given[i].checked((given[i] >= 0) & (given[i] <= capacity - length), "a write index is out of range")

    firsts = compute(given.shape, first)

    def element(i: Dims) -> Expr:
        ahead = i[axis] - firsts[i[0]]
        ahead = (ahead < 0).where(ahead + capacity, ahead)
        return (ahead < length).where(update[spliced(i, axis, ahead.as_index(length))], cache[i])

    return cache if update.size == 0 else compute(cache.shape, element)
