"""Twice the precision of float64, as the unevaluated sum of two of them."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.backend.math.floats import bits
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, const


@dataclass(frozen=True)
class Pair:
    high: Expr
    low: Expr

    @staticmethod
    def of(high: float, low: float) -> Pair:
        return Pair(const(high, DType.F64), const(low, DType.F64))

    def __add__(self, other: Pair | Expr) -> Pair:
        if isinstance(other, Pair):
            return Pair(self.high, self.low + other.low) + other.high
        total = exact_sum(self.high, other)
        return Pair(total.high, total.low + self.low)

    def __mul__(self, other: Pair) -> Pair:
        product = exact_product(self.high, other.high)
        return Pair(product.high, self.high.fma(other.low, self.low.fma(other.high, product.low)))


def exact_sum(a: Expr, b: Expr) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Expr, b: Expr) -> Pair:
    """Products of halves are exact, so it does not matter whether `fma` rounds once or twice."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return Pair(product, a_low.fma(b_low, a_low.fma(b_high, a_high.fma(b_low, a_high.fma(b_high, -product)))))


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """Two numbers of 26 bits each. The sign of the second stands for the 53rd."""
    high = ((bits(x) + (1 << 26)) & -(1 << 27)).bitcast(DType.F64)
    return high, x - high
