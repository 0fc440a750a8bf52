"""The contents of tensors, for operators whose output shape or structure depends on them.

Shape arithmetic is followed symbolically. A value that depends on the model's data is read at run time, which ends a
region of the graph and makes the value one more symbol.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims, Symbol
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import (
    Call,
    Check,
    Const,
    Expr,
    Load,
    OperandError,
    Reduce,
    Source,
    as_dim,
    as_expr,
    choose,
)
from tilewright.compiler.ir.graph import Assemble, Tensor, ancestors, compute, constant
from tilewright.compiler.ir.term import Term, substitute, transform, walk

SMALL = 32  # Shapes, paddings and their kin have at most this many elements.
_MOST_SIZES = 2**16
_LARGEST_ELEMENT = 64  # In terms. It bounds the work per node, and how deep a traversal of an expression recurses.

Reader = Callable[[Tensor], Dims]
_READER: ContextVar[Reader] = ContextVar("reader")
_ELEMENTS: WeakKeyDictionary[Source, list[Expr] | None] = WeakKeyDictionary()


@contextmanager
def reading(reader: Reader) -> Iterator[None]:
    """`reader` takes an int64 tensor of static shape that depends on data, and returns a size for each element."""
    token = _READER.set(reader)
    try:
        yield
    finally:
        _READER.reset(token)


def from_sizes(values: Sequence[Dim]) -> Tensor:
    """A one-dimensional int64 tensor."""
    return _from_elements(DType.I64, (len(values),), [as_expr(value) for value in values])


def sizes(tensor: Tensor) -> Dims:
    """The elements of an integer or boolean tensor, in row-major order. They stay symbolic where they can."""
    shape = tuple(guards.concrete(extent) for extent in tensor.shape)
    if math.prod(shape) > _MOST_SIZES:
        raise OperandError(f"a tensor of shape {list(shape)} is too large to hold sizes, axes or other settings")
    wide = simplified(compute(shape, lambda i: tensor[i].cast(DType.I64)))
    if wide.is_constant:
        return tuple(evaluate(wide).ravel().tolist())
    if not wide.operands and wide.body is not None:
        found = [_as_size(_at(wide.body, wide, point)) for point in np.ndindex(shape)]
        if None not in found:
            return tuple(size for size in found if size is not None)
    return _READER.get()(tensor if (tensor.dtype, tensor.shape) == (wide.dtype, shape) else wide)


def integers(tensor: Tensor) -> tuple[int, ...]:
    """The very values. If they are not constant, each new set of them costs a compile."""
    return tuple(guards.concrete(size) for size in sizes(tensor))


def array(tensor: Tensor) -> Array:
    """The very values, of any type. If they are not constant, each new set of them costs a compile."""
    tensor = simplified(tensor)
    if tensor.is_constant:
        return evaluate(tensor)
    bits = integers(tensor.cast(DType.F64).bitcast(DType.I64) if tensor.dtype.is_float else tensor)
    values = np.array(bits, np.int64).reshape([guards.concrete(extent) for extent in tensor.shape])
    return (values.view(np.float64) if tensor.dtype.is_float else values).astype(tensor.dtype.numpy)


def simplified(tensor: Tensor) -> Tensor:
    """The same tensor, free of operands if it is small and follows from constants and sizes alone."""
    for step in ancestors([tensor], stop=_ELEMENTS.__contains__):
        _ELEMENTS[step] = _elements(step)
    elements = _ELEMENTS[tensor]
    if elements is None or not tensor.operands:
        return tensor
    return _from_elements(tensor.dtype, tensor.shape, elements)


def _from_elements(dtype: DType, shape: Dims, elements: list[Expr]) -> Tensor:
    if all(isinstance(element, Const) for element in elements):
        data = b"".join(element.data for element in elements if isinstance(element, Const))
        return constant(np.frombuffer(data, dtype.numpy).reshape([dim.value_of(extent) for extent in shape]))
    return compute(shape, lambda i: choose(dim.flatten(i, shape), elements))


def _elements(tensor: Tensor) -> list[Expr] | None:
    """Each element as an expression over sizes, given that its operands have been visited."""
    if not _is_small(tensor.size):
        return None
    if tensor.size == 0:
        return []
    if tensor.is_constant:
        return [Const(tensor.dtype, value.tobytes()) for value in evaluate(tensor).ravel()]
    if any(_ELEMENTS[operand] is None for operand in tensor.operands):
        return None
    if isinstance(tensor.primitive, Assemble):
        placed = {
            substitute(dim.flatten(piece.place, tensor.shape), _binding(piece.tensor, point)): element
            for piece in tensor.primitive.pieces
            for point, element in zip(_points(piece.tensor), _known_elements(piece.tensor), strict=True)
        }
        return [placed[offset] for offset in range(len(placed))]
    if tensor.body is None:
        return None
    elements = [transform(_at(tensor.body, tensor, point), _known) for point in _points(tensor)]
    return None if any(walk(e, Reduce) or len(walk(e)) > _LARGEST_ELEMENT for e in elements) else elements


def _known_elements(source: Source) -> list[Expr]:
    return _ELEMENTS[source] or []


def _known(term: Term) -> Expr | None:
    if isinstance(term, Load):
        return choose(term.offset, _known_elements(term.source))
    if isinstance(term, Reduce) and _is_small(dim.product(axis.extent for axis in term.axes)):
        points = np.ndindex(*[dim.value_of(axis.extent) for axis in term.axes])
        values = [substitute(term.value, dict(zip(term.axes, point, strict=True))) for point in points]
        return functools.reduce(lambda a, b: Expr.call(term.op, a, b), values)
    return None


def _is_small(count: Dim) -> bool:
    return isinstance(count, int) and count <= SMALL


def _points(tensor: Tensor) -> Iterator[tuple[int, ...]]:
    return np.ndindex(*[dim.value_of(extent) for extent in tensor.shape])


def _binding(tensor: Tensor, point: tuple[int, ...]) -> dict[Dim, int]:
    return {axis: index for axis, index in zip(tensor.axes, point, strict=True) if axis != 0}


def _at(body: Expr, tensor: Tensor, point: tuple[int, ...]) -> Expr:
    return substitute(body, _binding(tensor, point))


def _as_size(expr: Expr) -> Dim | None:
    """The integer as a `Dim`, deciding its conditions under guards. None if it takes more than integer arithmetic."""
    if isinstance(expr, Const) and not expr.dtype.is_float:
        return int(expr.value)
    if isinstance(expr, Check):
        if _as_size(expr.ok) == 0:
            raise OperandError(expr.fault)
        return _as_size(expr.value)
    if not isinstance(expr, Call):
        size = as_dim(expr)
        return None if size is None or walk(size, dim.Loaded) else size
    if expr.dtype not in (DType.I64, DType.I32, DType.BOOL):
        return None
    operands = [size for operand in expr.operands if (size := _as_size(operand)) is not None]
    if len(operands) < len(expr.operands) or any(s.hint is None for s in walk(tuple(operands), Symbol)):
        return None
    return _integer_call(expr, operands)


def _integer_call(call: Call, operands: list[Dim]) -> Dim | None:
    match call.op, operands:
        case "cast", [a]:
            return int(bool(a)) if call.dtype is DType.BOOL else a
        case "select", [condition, a, b]:
            return a if condition else b
        case "not", [a] if call.dtype is DType.BOOL:
            return 1 - a
        case "abs", [a]:
            return a if a >= 0 else -a
        case "div" | "rem", [a, b] if b > 0:
            quotient = a // b if a >= 0 else -(-a // b)
            return quotient if call.op == "div" else a - quotient * b
    result = Expr.call(call.op, *map(as_expr, operands))
    return int(bool(result)) if result.dtype is DType.BOOL else as_dim(result)
