"""How the layers of neural networks check and arrange their operands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.compiler.frontend.operators.arguments import require_rank
from tilewright.compiler.ir import guards, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, broadcast_shape, compute


def widened(x: Tensor) -> Tensor:
    """In the type that arithmetic runs in, so that a chain of steps on half floats rounds only once."""
    return x if x.dtype.widened is x.dtype else x.cast(x.dtype.widened)


def narrowed(y: Tensor, like: Tensor) -> Tensor:
    return y if y.dtype is like.dtype else y.cast(like.dtype)


def shaped(name: str, x: Tensor, *shape: Dim | None) -> Dims:
    """The shape of an operand that must have this one. None stands for any size."""
    pairs = zip(x.shape, shape, strict=False)
    if x.rank != len(shape) or not all(wanted is None or guards.same(size, wanted) for size, wanted in pairs):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise OperandError(f"{name} must have the shape [{expected}], not {list(x.shape)}")
    return x.shape


def ranked(name: str, x: Tensor, least: int) -> Dims:
    """The shape of an operand that must have at least this rank."""
    require_rank(x, name, least, or_more=True)
    return x.shape


def fitting(name: str, x: Tensor, shape: Dims) -> Tensor:
    """An operand that must broadcast to this shape, without enlarging it."""
    if x.rank > len(shape) or not all(map(guards.same, broadcast_shape(shape, x.shape), shape)):
        raise OperandError(f"{name} has the shape {list(x.shape)}, which does not broadcast to {list(shape)}")
    return x


def share(name: str, total: Dim, parts: Dim) -> Dim:
    """The size of each of these equal parts."""
    if parts < 1 or not guards.same(total % parts, 0):
        raise OperandError(f"cannot divide {total} {name} into {parts} equal parts")
    return total // parts


def per_channel(name: str, values: Tensor, like: Tensor, axis: int = 1) -> Tensor:
    """One value for each position along an axis of `like`, shaped to broadcast against it."""
    shaped(name, values, like.shape[axis])
    return compute((*values.shape, *[1] * (like.rank - axis - 1)), lambda i: values[i[0]])


def row_of(table: Tensor, index: Expr) -> Dim:
    """Data as an index into the first axis. The run fails if there is no such row."""
    number = index.cast(DType.I64)
    found = number.checked((number >= 0) & (number < table.shape[0]), "an index is out of range")
    return found.as_index(table.shape[0])


def looked_up(table: Tensor, indices: Tensor) -> Tensor:
    """The rows of a matrix that the indices name."""
    _, width = shaped("a table", table, None, None)
    return compute((*indices.shape, width), lambda i: table[row_of(table, indices[i[:-1]]), i[-1]])


def slab(x: Tensor, index: Dim) -> Tensor:
    """`x[index]`, along the first axis."""
    return compute(x.shape[1:], lambda i: x[index, *i])


def stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    return tensors.concat([tensors.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def split_features(name: str, x: Tensor, widths: Sequence[Dim]) -> list[Tensor]:
    """Split along the last axis."""
    *starts, total = itertools.accumulate(widths, initial=0)
    shaped(name, x, *x.shape[:-1], total)
    return [tensors.narrow(x, -1, start, width) for start, width in zip(starts, widths, strict=True)]


def channels_to_front(x: Tensor, is_last: int = 1) -> Tensor:
    """NHWC to NCHW, in any number of spatial axes."""
    return tensors.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)]) if is_last else x


def channels_to_back(x: Tensor, is_last: int = 1) -> Tensor:
    return tensors.transpose(x, [0, *range(2, x.rank), 1]) if is_last else x
