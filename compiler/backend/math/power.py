"""pow. An error in `y * log(x)` is the relative error of the result, so that product needs extra precision."""

from __future__ import annotations

import math

from tilewright.compiler.backend.math import coefficients
from tilewright.compiler.backend.math.exponential import LN2, LN2_PARTS, exp, minus_ln2_times
from tilewright.compiler.backend.math.floats import decompose, flip_sign, horner, scale
from tilewright.compiler.backend.math.logarithm import log, with_log_limits
from tilewright.compiler.backend.math.pairs import Pair, exact_product, exact_sum
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Const, Expr, const

_MOST_FACTORS = 4  # Each multiplication adds half a unit in the last place.
_TWO_THIRDS = Pair.of(2 / 3, 2.0**-53 / 3)
_ATANH_TAIL = [2 / k for k in range(5, 29, 2)]
_EXP_SATURATES = 750.0  # Past this, a float64 is 0 or infinite.


def power(x: Expr, y: Expr) -> Expr:
    if isinstance(y, Const) and (simple := _constant_power(x, y.value)) is not None:
        return simple
    a = abs(x)
    if x.dtype is DType.F32:
        magnitude = exp(y.cast(DType.F64) * log(a.cast(DType.F64))).cast(DType.F32)
    else:
        magnitude = _power_in_pairs(a, y)
    magnitude = (y.eq(0) | x.eq(1) | (a.eq(1) & y.eq(y))).where(1, magnitude)
    whole = y.trunc().eq(y)
    odd = whole & (y * 0.5).trunc().ne(y * 0.5)
    undefined = (x < 0) & (x > -math.inf) & ~whole
    return undefined.where(math.nan, odd.where(flip_sign(magnitude, x), magnitude))


def _constant_power(x: Expr, y: float) -> Expr | None:
    if y == 0.5:
        return x.eq(-math.inf).where(math.inf, abs(x.sqrt()))
    if y in range(-_MOST_FACTORS // 2, _MOST_FACTORS + 1):
        return math.prod([x if y > 0 else 1 / x] * abs(int(y)), start=const(1, x.dtype))
    return None


def _power_in_pairs(x: Expr, y: Expr) -> Expr:
    logarithm = _log_in_pairs(x)
    rough = y * with_log_limits(x, logarithm.high)
    clamped = rough.larger(-_EXP_SATURATES).smaller(_EXP_SATURATES)
    correction = clamped.eq(rough).where(y.fma(logarithm.low, exact_product(y, logarithm.high).low), 0)
    n = (clamped * (1 / LN2)).round()
    fraction = horner(minus_ln2_times(n, clamped) + correction, coefficients.EXP[DType.F64])
    return scale(fraction, n.eq(n).where(n, 0).cast(DType.I32))


def _log_in_pairs(x: Expr) -> Pair:
    """e log(2) + 2s + s**3 (2/3 + 2/5 s**2 + ...), for x = m * 2**e and s = (m - 1) / (m + 1)."""
    significand, exponent = decompose(x, math.sqrt(0.5))
    numerator, denominator = significand - 1, exact_sum(significand, const(1, DType.F64))
    quotient = numerator / denominator.high
    back = exact_product(quotient, denominator.high)
    s = Pair(quotient, (numerator - back.high - back.low - quotient * denominator.low) / denominator.high)
    square = s * s
    series = square * s * (_TWO_THIRDS + square.high * horner(square.high, _ATANH_TAIL))
    n = exponent.cast(DType.F64)
    high, low = LN2_PARTS[DType.F64]
    total = Pair(2 * s.high, 2 * s.low) + series + Pair(n * high, n * low)
    return exact_sum(total.high, total.low)
