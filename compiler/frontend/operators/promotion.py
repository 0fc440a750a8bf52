"""The arithmetic of a user's formula: Python's meaning of each operator, and NumPy's rule for plain numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim, guards, ops
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Const, Expr, OperandError, as_dim, as_expr, call


@dataclass(frozen=True)
class Element:
    """Numbers, sizes, indices and what follows from them alone are plain. They have 64 bits, until they meet a type."""

    expr: Expr
    is_plain: bool = False

    @property
    def settled(self) -> Expr:
        """As it is stored."""
        return self.expr.cast(DType.F32) if self.is_plain and self.expr.dtype.is_float else self.expr

    def to(self, dtype: DType) -> Expr:
        own = self.expr.dtype
        if own is not dtype and (not self.is_plain or dtype is DType.BOOL or own.is_float > dtype.is_float):
            raise OperandError(f"it mixes {own.value} and {dtype.value}: convert one of them with `astype`")
        if isinstance(self.expr, Const) and dtype.is_integer and not dtype.lowest <= self.expr.value <= dtype.highest:
            raise OperandError(f"the number {self.expr.value} does not fit into {dtype.value}")
        return self.expr.cast(dtype)


def positive_size(value: Expr) -> Dim | None:
    size = as_dim(value)
    return size if size is not None and dim.is_size(size) and guards.at_most(1, size) else None


def _modulo(a: Expr, b: Expr) -> Expr:
    """It has the sign of `b`."""
    if (index := as_dim(a)) is not None and (size := positive_size(b)) is not None:
        return as_expr(index % size)
    rest = a.rem(b)
    return (rest.ne(0) & (rest < 0).ne(b < 0)).where(rest + b, rest)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if (index := as_dim(a)) is not None and (size := positive_size(b)) is not None:
        return as_expr(index // size)
    rest = a.rem(b)
    truncated = ((a - rest) / b).round()
    return b.eq(0).where(a / b, _modulo(a, b).eq(rest).where(truncated, truncated - 1))


_COMPOUND: dict[str, Callable[[Expr, Expr], Expr]] = {"mod": _modulo, "floordiv": _floor_divide}
_ON_FLOATS = {*ops.ELEMENTARY, "sqrt", "div"}
_ON_BITS = {"and", "or", "xor", "not"}
_ON_BOOLEANS = {*_ON_BITS, "eq", "ne", "select"}
_UNARY = {*ops.ELEMENTARY, "sqrt", "neg", "abs", "not", "floor", "ceil", "trunc", "round"} - {"pow"}
_BINARY = {*ops.COMPARISONS, *_COMPOUND, "add", "sub", "mul", "div", "pow", "max", "min", "and", "or", "xor"}
_OPERANDS = dict.fromkeys(_UNARY, 1) | dict.fromkeys(_BINARY, 2) | {"select": 3}


def apply(op: str, operands: Sequence[Element]) -> Element:
    if _OPERANDS.get(op) != len(operands):
        raise OperandError(f"its formula has an unknown operation: {op!r} of {len(operands)} operands")
    conditions = [operands[0].expr] if op == "select" else []
    values = operands[len(conditions) :]
    typed = [value.expr.dtype for value in values if not value.is_plain]
    is_float = op in _ON_FLOATS or any(value.expr.dtype.is_float for value in values)
    dtype = typed[0] if typed else DType.F64 if is_float else DType.I64
    converted = [value.to(dtype) for value in values]
    _check_type(op, dtype)
    result = _COMPOUND[op](*converted) if op in _COMPOUND else call(op, *conditions, *converted)
    return Element(result, not typed and op not in ops.COMPARISONS)


def _check_type(op: str, dtype: DType) -> None:
    wrong_kind = op in _ON_BITS if dtype.is_float else op in _ON_FLOATS
    if wrong_kind or (dtype is DType.BOOL and op not in _ON_BOOLEANS):
        raise OperandError(f"{op!r} does not take {dtype.value}: convert it with `astype`")
