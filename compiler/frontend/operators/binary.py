"""Arithmetic, logic and comparison of two or more tensors, which broadcast."""

from __future__ import annotations

import functools

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, const
from tilewright.compiler.ir.graph import Tensor, elementwise

_PRIMITIVES = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Max": "max", "Min": "min", "Sum": "add",
    "And": "and", "Or": "or", "Xor": "xor", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Equal": "eq", "Less": "lt", "LessOrEqual": "le",
}  # fmt: skip

_LARGEST_UNROLLED_POWER = 8  # Each product rounds, so longer chains would be less exact than `pow`.


def _fold(op: str, *operands: Tensor) -> Tensor:
    return functools.reduce(lambda a, b: Tensor.call(op, a, b), operands)


for _name, _op in _PRIMITIVES.items():
    operator(_name)(functools.partial(_fold, _op))


@operator()
def Greater(a: Tensor, b: Tensor) -> Tensor:
    return a > b


@operator(since=12)
def GreaterOrEqual(a: Tensor, b: Tensor) -> Tensor:
    return a >= b


@operator(since=9)
def Where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@operator()
def Mean(*operands: Tensor) -> Tensor:
    dtype = operands[0].dtype
    return (_fold("add", *[x.cast(dtype.widened) for x in operands]) / len(operands)).cast(dtype)


@operator(since=11)
def BitShift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    require_choice(direction, "direction", ("LEFT", "RIGHT"))
    return x << count if direction == "LEFT" else x >> count


@operator()
def Div(a: Tensor, b: Tensor) -> Tensor:
    return a / _divisor(b)


@operator(since=10)
def Mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder has the divisor's sign, or with `fmod` the dividend's."""
    return a.rem(_divisor(b)) if fmod else elementwise(_floored_remainder, a, _divisor(b))


def _divisor(b: Tensor) -> Tensor:
    if b.dtype.is_float or (b.is_constant and values.array(b).all()):
        return b
    return elementwise(lambda v: v.checked(v.ne(0), "integer division by zero"), b)


def _floored_remainder(a: Expr, b: Expr) -> Expr:
    rest = a.rem(b)
    floored = (b < 0).where(rest > 0, rest < 0).where(rest + b, rest)
    # A float zero has the divisor's sign too.
    return (b < 0).where(-abs(floored), abs(floored)) if a.dtype.is_float else floored


@operator()
def Pow(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.size == 1 and exponent.is_constant:
        power = float(values.array(exponent).item())
        is_small = power.is_integer() and abs(power) <= _LARGEST_UNROLLED_POWER
        if (is_small or abs(power) == 0.5) if base.dtype.is_float else (is_small and power >= 0):
            return elementwise(lambda x, _: _small_power(x.cast(x.dtype.widened), power).cast(x.dtype), base, exponent)
    if base.dtype.is_integer and exponent.dtype.is_integer:
        return elementwise(_integer_power, base, exponent)
    wide = base.dtype.widened if base.dtype.is_float and exponent.dtype is not DType.F64 else DType.F64
    return base.cast(wide).pow(exponent.cast(wide)).cast(base.dtype)


def _small_power(x: Expr, power: float) -> Expr:
    if power < 0:
        return _small_power(1 / x, -power) if power.is_integer() else 1 / x.sqrt()
    if power == 0.5:
        return x.sqrt()
    if power == 0:
        return const(1, x.dtype)
    half = _small_power(x, power // 2)
    return half * half * x if power % 2 else half * half


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """By squaring, which stays exact where a double does not.

    Outside 0 to 63, only the bases -1, 0 and 1 have powers that are integers and fit. The parity decides those.
    """
    bits = ((exponent < 0) | (exponent > 63)).where((exponent & 1) + 62, exponent)
    power: Expr = const(1, base.dtype)
    square = base
    for bit in range(6):
        power = (bits & (1 << bit)).ne(0).where(power * square, power)
        square = square * square
    return ((exponent < 0) & abs(base).ne(1)).where(0, power)
