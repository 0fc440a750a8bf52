"""Checked readings of the small inputs and attributes that steer an operator."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tilewright.compiler.frontend import values
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.tensors import axis_number, reshape


def scalar(x: Tensor, name: str) -> Tensor:
    """The tensor at rank 0. Exporters write single values at rank 1 too."""
    if not guards.same(x.size, 1):
        raise OperandError(f"{name} must be a single value, but has the shape {list(x.shape)}")
    return reshape(x, ()) if x.rank else x


def value(x: Tensor, name: str) -> Expr:
    """The single element. It is no load if it follows from constants and sizes."""
    x = values.simplified(scalar(x, name))
    return x[()] if x.operands or x.body is None else x.body


def size(x: Tensor, name: str) -> Dim:
    return values.sizes(scalar(x, name))[0]


def integer(x: Tensor, name: str) -> int:
    return values.integers(scalar(x, name))[0]


def distinct_axes(axes: Iterable[int], rank: int) -> list[int]:
    numbers = [axis_number(axis, rank) for axis in axes]
    if len(set(numbers)) < len(numbers):
        raise OperandError(f"the axes {numbers} name one axis twice")
    return numbers


def require_rank(x: Tensor, name: str, rank: int, or_more: bool = False) -> None:
    if x.rank < rank or (x.rank > rank and not or_more):
        raise OperandError(f"{name} must have rank {rank}{' or more' * or_more}, but has the shape {list(x.shape)}")


def require_shape(x: Tensor, name: str, shape: Dims) -> None:
    if x.rank != len(shape) or not all(map(guards.same, x.shape, shape)):
        raise OperandError(f"{name} must have the shape {list(shape)}, not {list(x.shape)}")


def require_choice(value: str, name: str, options: Iterable[str]) -> None:
    if value not in options:
        raise OperandError(f"{name} is {value!r}, but must be one of {', '.join(options)}")


def require_count(items: Sequence[object], name: str, count: int) -> None:
    if len(items) != count:
        raise OperandError(f"{name} must have {count} elements, not {len(items)}")


def refuse(**features: object) -> None:
    """Inputs that must be absent, and attributes that must be zero."""
    for name, given in features.items():
        if isinstance(given, Tensor) or given:
            raise OperandError(f"{name} is not supported; export the model without it")
