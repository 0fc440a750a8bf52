"""The operators and methods that single elements and whole tensors have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar

from tilewright.compiler.ir.dim import Index
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.term import Term

Number = int | float | Index
A = TypeVar("A", bound="Arithmetic")


def _unary(op: str) -> Callable[[A], A]:
    return lambda self: self.call(op, self)


def _binary(op: str) -> Callable[[A, A | Number], A]:
    return lambda self, other: self.call(op, self, other)


def _reflected(op: str) -> Callable[[A, A | Number], A]:
    return lambda self, other: self.call(op, other, self)


class Arithmetic(Term):
    """Operands have one type, which plain numbers adopt. `ir.ops` defines each operation.

    `==` is identity, as for every term: compare values with `eq` and `ne`.
    """

    __array_ufunc__ = None  # A NumPy scalar on the left defers to the reflected operator.

    @classmethod
    def call(cls, op: str, *operands: Any, dtype: DType | None = None) -> Self:
        raise NotImplementedError

    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("sub"), _reflected("sub")
    __mul__, __rmul__ = _binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _binary("div"), _reflected("div")
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __lt__, __gt__ = _binary("lt"), _reflected("lt")
    __le__, __ge__ = _binary("le"), _reflected("le")
    __neg__, __abs__, __invert__ = _unary("neg"), _unary("abs"), _unary("not")
    eq, ne = _binary("eq"), _binary("ne")
    rem, pow = _binary("rem"), _binary("pow")
    maximum, minimum = _binary("max"), _binary("min")
    larger, smaller = _binary("larger"), _binary("smaller")
    floor, ceil, trunc, round = _unary("floor"), _unary("ceil"), _unary("trunc"), _unary("round")
    sqrt, sigmoid, erf = _unary("sqrt"), _unary("sigmoid"), _unary("erf")
    exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
    sin, cos, tan = _unary("sin"), _unary("cos"), _unary("tan")
    asin, acos, atan = _unary("asin"), _unary("acos"), _unary("atan")
    sinh, cosh, tanh = _unary("sinh"), _unary("cosh"), _unary("tanh")
    asinh, acosh, atanh = _unary("asinh"), _unary("acosh"), _unary("atanh")

    def fma(self, factor: Self | Number, addend: Self | Number) -> Self:
        return self.call("fma", self, factor, addend)

    def clamp(self, low: Self | Number, high: Self | Number) -> Self:
        return self.maximum(low).minimum(high)

    def where(self, then: Self | Number, otherwise: Self | Number) -> Self:
        """Select by this condition. Both sides are evaluated, so the loads in both must be in bounds."""
        return self.call("select", self, then, otherwise)

    def cast(self, dtype: DType) -> Self:
        return self.call("cast", self, dtype=dtype)

    def converted(self, dtype: DType) -> Self:
        """A cast that the model asks for. Passes keep a plain cast to half floats in float32, but never this one."""
        result = self.cast(dtype)
        is_half = dtype in (DType.F16, DType.BF16)
        return result.bitcast(DType.U16).bitcast(dtype) if is_half and result is not self else result

    def bitcast(self, dtype: DType) -> Self:
        return self.call("bitcast", self, dtype=dtype)
