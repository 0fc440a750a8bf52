"""The anatomy of float32 and float64, and the steps that every elementary function is made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, const


@dataclass(frozen=True)
class Format:
    integer: DType  # The signed type of the same width.
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a smaller number to an integer, which the low bits of the sum then hold."""
        return float(3 << (self.fraction_bits - 1))


FORMATS = {DType.F32: Format(DType.I32, 23, 127), DType.F64: Format(DType.I64, 52, 1023)}


def bits(x: Expr) -> Expr:
    return x.bitcast(FORMATS[x.dtype].integer)


def flip_sign(x: Expr, by: Expr) -> Expr:
    """`x`, negated where the sign bit of `by` is set."""
    return (bits(x) ^ (bits(by) & bits(const(-0.0, by.dtype)))).bitcast(x.dtype)


def horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    total: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def odd_polynomial(x: Expr, table: Mapping[DType, Sequence[float]]) -> Expr:
    return x * horner(x * x, table[x.dtype])


def decompose(x: Expr, least: float) -> tuple[Expr, Expr]:
    """The `m` in `[least, 2 * least)` and the integer `e` with `x = m * 2**e`, for a finite `x > 0`."""
    form = FORMATS[x.dtype]
    denormal = x < 2.0 ** (1 - form.bias)
    normal = bits(denormal.where(x * 2.0**form.fraction_bits, x))
    exponent = (normal - bits(const(least, x.dtype))) >> form.fraction_bits
    significand = (normal - (exponent << form.fraction_bits)).bitcast(x.dtype)
    return significand, denormal.where(exponent - form.fraction_bits, exponent).cast(DType.I32)


def power_of_two(exponent: Expr, dtype: DType) -> Expr:
    """For an integer in the range of normal numbers."""
    form = FORMATS[dtype]
    return ((exponent + form.bias).cast(form.integer) << form.fraction_bits).bitcast(dtype)


def scale(x: Expr, exponent: Expr) -> Expr:
    """`x * 2**exponent`. Two steps reach the denormal numbers and infinity."""
    half = exponent >> 1
    return x * power_of_two(half, x.dtype) * power_of_two(exponent - half, x.dtype)
