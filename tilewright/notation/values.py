"""What a kernel's function computes with: values that compute nothing, and remember how they came about."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tilewright.base.errors import TilewrightError
from tilewright.compiler.ir.dtype import DType

Operand: TypeAlias = "Value | int | float"

_REDUCTIONS = {"sum": "add", "product": "mul", "max": "max", "min": "min"}
_MOST_FACTORS = 16  # Up to this whole exponent, a power is a product.


class NotationError(TilewrightError):
    """A kernel is written wrongly."""


def _unary(op: str) -> Callable[[Value], Value]:
    return lambda self: _arithmetic(op, self)


def _binary(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: _arithmetic(op, self, other)


def _reflected(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: _arithmetic(op, other, self)


class Value:
    """A tensor, or at rank 0 an element, an index or a size. Operators on whole tensors broadcast as NumPy's do."""

    __array_ufunc__ = None  # A NumPy scalar on the left defers to the reflected operator.

    def __init__(
        self, op: str, operands: Sequence[Operand] = (), detail: int | float | str | None = None, rank: int = 0
    ) -> None:
        self._op, self._operands, self._detail, self._rank = op, tuple(map(as_value, operands)), detail, rank

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __and__, __rand__ = _binary("and"), _reflected("and")
    __or__, __ror__ = _binary("or"), _reflected("or")
    __xor__, __rxor__ = _binary("xor"), _reflected("xor")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]
    __rpow__ = _reflected("pow")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    maximum, minimum = _binary("max"), _binary("min")
    floor, ceil, trunc, round = _unary("floor"), _unary("ceil"), _unary("trunc"), _unary("round")
    sqrt, sigmoid, erf = _unary("sqrt"), _unary("sigmoid"), _unary("erf")
    exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")

    def __pow__(self, exponent: Operand) -> Value:
        if type(exponent) is not int or not 1 <= exponent <= _MOST_FACTORS:
            return _arithmetic("pow", self, exponent)
        if exponent == 1:
            return self
        square = (self * self) ** (exponent // 2)
        return square * self if exponent % 2 else square

    def __getitem__(self, indices: Operand | tuple[Operand, ...]) -> Value:
        position = [_scalar(index, "an index") for index in (indices if isinstance(indices, tuple) else (indices,))]
        if len(position) != self._rank:
            raise NotationError(f"a value of rank {self._rank} takes as many indices, not {len(position)}")
        return Value("load", (self, *position)) if position else self

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(Value("size", (self,), axis) for axis in range(self._rank))

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.maximum(low).minimum(high)

    def astype(self, dtype: DTypeLike) -> Value:
        return Value("cast", (self,), element_type(dtype).value, self._rank)

    def pad(self, widths: Sequence[tuple[Operand, Operand]], fill: Operand = 0) -> Value:
        """With a border: for each axis, so many elements before it and after it."""
        pairs = widths if isinstance(widths, list | tuple) else ()
        if len(pairs) != self._rank or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise NotationError(f"`pad` takes a pair of widths for each of {self._rank} axes", "[(0, 0), (1, 1)]")
        sizes = [_scalar(width, "a width") for pair in pairs for width in pair]
        return Value("pad", (self, _scalar(fill, "`fill`"), *sizes), rank=self._rank)

    def __bool__(self) -> NoReturn:
        raise NotationError(
            "`if`, `and`, `or`, `max` and `min` need a truth value, which is not known until the kernel runs",
            "where(condition, a, b), the operators & and |, or a.maximum(b)",
        )

    def __index__(self) -> NoReturn:
        raise NotationError(
            "Python needs a number here, which is not known until the kernel runs",
            "`reduce` in place of a loop over `range`, and x.exp() in place of math.exp(x)",
        )

    def __iter__(self) -> Iterator[Value]:
        raise NotationError("a tensor cannot be iterated over", "reduce('sum', n, lambda k: x[k])")

    def __repr__(self) -> str:
        return f"<Value of rank {self._rank}>"


def compute(shape: Operand | Sequence[Operand], element: Callable[..., Operand]) -> Value:
    """The tensor of this shape whose elements are `element(i, j, ...)`."""
    body, indices = _called(element, shape)
    return Value("compute", (body, *indices), rank=len(indices))


def reduce(
    op: Literal["sum", "product", "max", "min"], over: Operand | Sequence[Operand], term: Callable[..., Operand]
) -> Value:
    """`term(k)` combined, in any order, for each k below the size `over`. Several sizes give several indices."""
    if not isinstance(op, str) or op not in _REDUCTIONS:
        raise NotationError(f"there is no reduction named {op!r}", f"one of: {', '.join(map(repr, _REDUCTIONS))}")
    body, indices = _called(term, over)
    return Value("reduce", (body, *indices), _REDUCTIONS[op])


def einsum(equation: str, *operands: Value) -> Value:
    """As `numpy.einsum`, with an explicit result: `einsum("mk,kn->mn", a, b)`."""
    tensors = tuple(map(as_value, operands))
    left, arrow, right = equation.replace(" ", "").partition("->") if isinstance(equation, str) else ("", "", "")
    if not arrow or "." in equation:
        raise NotationError(f"{equation!r} is no equation with a letter for each axis, and a result", "'mk,kn->mn'")
    if list(map(len, left.split(","))) != (ranks := [x._rank for x in tensors]):
        raise NotationError(f"the equation {equation!r} does not fit operands of the ranks {ranks}")
    return Value("einsum", tensors, f"{left}->{right}", len(right))


def where(condition: Value, then: Operand, otherwise: Operand) -> Value:
    """Both sides are computed, so both must stay inside their tensors."""
    return _arithmetic("select", condition, then, otherwise)


def as_value(operand: object) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, bool | np.bool_):
        return Value("number", detail=bool(operand))
    if isinstance(operand, numbers.Integral):
        if not DType.I64.lowest <= int(operand) <= DType.I64.highest:
            raise NotationError(f"the number {operand} does not fit into int64", "write it as a float")
        return Value("number", detail=int(operand))
    if isinstance(operand, numbers.Real):
        return Value("number", detail=float(operand))
    remedy = "give the array to `kernel`, as a constant" if isinstance(operand, np.ndarray) else ""
    raise NotationError(
        f"a kernel computes with its inputs and with numbers, not with {type(operand).__name__}", remedy
    )


def element_type(dtype: DTypeLike) -> DType:
    try:
        return DType(dtype) if isinstance(dtype, str) else DType.of(dtype)
    except (TypeError, ValueError):
        raise NotationError(f"{dtype!r} is no element type", "float32, float16, int64, uint8 or bool") from None


def _arithmetic(op: str, *operands: Operand) -> Value:
    values = tuple(map(as_value, operands))
    return Value(op, values, rank=max(value._rank for value in values))


def _scalar(operand: object, what: str) -> Value:
    value = as_value(operand)
    if value._rank:
        raise NotationError(f"{what} must be one number, not a tensor of rank {value._rank}", "index that tensor")
    return value


def _called(function: Callable[..., Operand], shape: Operand | Sequence[Operand]) -> tuple[Value, list[Value]]:
    """What a function gives for new indices, one for each size, and those indices."""
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    indices = [Value("index", (_scalar(size, "a size"),)) for size in sizes]
    try:
        inspect.signature(function).bind(*indices)
    except TypeError:
        raise NotationError(f"expected a function of {len(indices)} indices, one for each size") from None
    return _scalar(function(*indices), "the result of a function of indices"), indices
