"""The common ways to build one tensor from others. Axes may be negative, and count from the end then."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.arithmetic import Number
from tilewright.compiler.ir.dim import Axis, Dim, Dims, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import (
    Assemble,
    Piece,
    Repeat,
    Result,
    Routine,
    Tensor,
    broadcast_shape,
    checked_shape,
    compute,
    full,
    reduction,
)
from tilewright.compiler.ir.loops import Buffer, Builder


def axis_number(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OperandError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def spliced(dims: Dims, position: int, *items: Dim) -> Dims:
    """`dims` with the one at `position` replaced by any number of others."""
    return (*dims[:position], *items, *dims[position + 1 :])


def reshape(x: Tensor, shape: Iterable[Dim]) -> Tensor:
    extents = checked_shape(shape)
    if not guards.same(dim.product(extents), x.size):
        raise OperandError(f"cannot reshape {list(x.shape)} to {list(extents)}")
    if x.size == 0:
        return full(extents, 0, x.dtype)
    return compute(extents, lambda i: x[dim.unflatten(dim.flatten(i, extents), x.shape)])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if sorted(order) != list(range(x.rank)):
        raise OperandError(f"{list(order)} is no permutation of {x.rank} axes")
    return compute([x.shape[n] for n in order], lambda i: x[[i[order.index(n)] for n in range(x.rank)]])


def expand(x: Tensor, shape: Dims) -> Tensor:
    return compute(broadcast_shape(x.shape, checked_shape(shape)), x.broadcast_at)


def narrow(x: Tensor, axis: int, start: Dim, length: Dim, step: int = 1) -> Tensor:
    """`length` elements along `axis`, which the caller keeps in bounds."""
    axis = axis_number(axis, x.rank)
    return compute(spliced(x.shape, axis, length), lambda i: x[spliced(i, axis, start + i[axis] * step)])


def reduce(op: str, x: Tensor, axes: Iterable[int], keep: bool = True) -> Tensor:
    """Combine by `op` along `axes`, which stay with size 1 if `keep` is set."""
    gone = sorted({axis_number(axis, x.rank) for axis in axes})
    shape = [1 if n in gone else extent for n, extent in enumerate(x.shape)]

    def element(i: Dims, r: Dims) -> Expr:
        return x[[r[gone.index(n)] if n in gone else i[n] for n in range(x.rank)]]

    kept = reduction(op, shape, [x.shape[n] for n in gone], element)
    return kept if keep else reshape(kept, [extent for n, extent in enumerate(shape) if n not in gone])


def assemble(shape: Iterable[Dim], pieces: Sequence[tuple[Tensor, Callable[[Dims], Dims]]]) -> Tensor:
    """Each piece comes with the function from its indices to theirs in the whole, which they must cover exactly."""
    extents, dtype = checked_shape(shape), pieces[0][0].dtype
    if any(piece.dtype is not dtype for piece, _ in pieces):
        raise OperandError(f"operands have different types: {' and '.join(piece.dtype.value for piece, _ in pieces)}")
    placed = tuple(Piece(piece, place(piece.axes)) for piece, place in pieces if piece.size != 0)
    if len(placed) == 1 and placed[0].tensor.shape == extents and placed[0].place == placed[0].tensor.axes:
        return placed[0].tensor
    return Tensor(dtype, extents, Assemble(placed)) if placed and 0 not in extents else full(extents, 0, dtype)


def shifted(starts: Dims) -> Callable[[Dims], Dims]:
    return lambda indices: tuple(index + start for index, start in zip(indices, starts, strict=True))


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = axis_number(axis, first.rank)
    pieces = []
    end: Dim = 0
    for part in parts:
        others = zip(spliced(part.shape, axis), spliced(first.shape, axis), strict=False)
        if part.rank != first.rank or not all(guards.same(a, b) for a, b in others):
            raise OperandError(f"cannot join {list(first.shape)} and {list(part.shape)} along axis {axis}")
        pieces.append((part, shifted(spliced((0,) * first.rank, axis, end))))
        end = end + part.shape[axis]
    return assemble(spliced(first.shape, axis, end), pieces)


def pad(x: Tensor, before: Dims, after: Dims, fill: Expr | Number = 0) -> Tensor:
    """Surround with a border, of no negative width. Readers then need no test for being inside."""
    shape = tuple(b + extent + a for b, extent, a in zip(before, x.shape, after, strict=True))
    value = as_expr(fill, x.dtype)
    pieces = [(x, shifted(before))]
    for n in range(x.rank):
        for start, width in ((0, before[n]), (before[n] + x.shape[n], after[n])):
            border = full((*x.shape[:n], width, *shape[n + 1 :]), value)
            pieces.append((border, shifted((*before[:n], start, *[0] * (x.rank - n - 1)))))
    return assemble(shape, pieces)


def element_or(x: Tensor, indices: Dims, otherwise: Expr | Number) -> Expr:
    """The element at indices that may lie outside the tensor."""
    inside = as_expr(True)
    for index, extent in zip(indices, x.shape, strict=True):
        inside &= (as_expr(index) >= 0) & (as_expr(index) < extent)
    clamped = [dim.clamp(index, 0, extent - 1) for index, extent in zip(indices, x.shape, strict=True)]
    return inside.where(x[clamped], as_expr(otherwise, x.dtype))


def routine(
    name: str,
    results: Sequence[tuple[DType, Iterable[Dim]]],
    tasks: Dims,
    write: Callable[[Builder, Dims, Sequence[Buffer]], None],
) -> tuple[Tensor, ...]:
    """Tensors that `write(builder, task, outputs)` fills with statements. Each point of `tasks` runs independently.

    The outputs start with arbitrary content, and can be read back: working memory is an output that nobody uses.
    """
    outputs = tuple(Buffer(t, checked_shape(shape), f"out{n}", "output") for n, (t, shape) in enumerate(results))
    grid = checked_shape(tasks)
    task, builder = Axis("task", dim.product(grid)), Builder()
    if task.extent != 0:
        write(builder, dim.unflatten(task, grid), outputs)
    whole = Routine(name, outputs, task, builder.block)
    return tuple(Tensor(output.dtype, output.shape, Result(whole, n)) for n, output in enumerate(outputs))


def repeat(
    trips: Dim,
    step: Symbol,
    states: Sequence[tuple[Tensor, Tensor, Tensor]],
    records: Sequence[Tensor] = (),
    proceed: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """The results of a `Repeat`. Each state is its placeholder, its initial value and its update, all of one shape."""
    (trips,) = checked_shape([trips])
    inputs, initial, updates = (tuple(state[n] for state in states) for n in range(3))
    loop = Repeat(trips, step, inputs, initial, updates, tuple(records), proceed)
    types = [(x.dtype, x.shape) for x in inputs] + [(x.dtype, (trips, *x.shape)) for x in records]
    return tuple(Tensor(dtype, shape, Result(loop, n)) for n, (dtype, shape) in enumerate(types))
