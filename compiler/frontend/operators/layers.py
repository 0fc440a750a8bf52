"""What the layers of neural networks ask of their operands."""

from __future__ import annotations

from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import OperandError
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
    if x.rank < least:
        raise OperandError(f"{name} must have at least {least} axes, but has the shape {list(x.shape)}")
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


def one_of(name: str, value: object, *options: object) -> None:
    if value not in options:
        raise OperandError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
