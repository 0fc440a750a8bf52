"""log, and the functions built on it."""

from __future__ import annotations

import math

from tilewright.compiler.backend.math import coefficients
from tilewright.compiler.backend.math.exponential import LN2, LN2_PARTS
from tilewright.compiler.backend.math.floats import decompose, flip_sign, horner
from tilewright.compiler.ir.expr import Expr, const

# From here on, x * x + 1 rounds to x * x.
_HUGE = 2.0**28


def log(x: Expr) -> Expr:
    """log(1 + f) = 2 atanh(s) for s = f / (2 + f). Since 2s = f - sf, the largest term carries no rounding error."""
    significand, exponent = decompose(x, math.sqrt(0.5))
    f = significand - 1
    s = f / (f + 2)
    square = s * s
    tail = horner(square, [2 * c for c in coefficients.ATANH[x.dtype][1:]])
    n = exponent.cast(x.dtype)
    high, low = LN2_PARTS[x.dtype]
    return with_log_limits(x, n.fma(high, n.fma(low, s.fma(square.fma(tail, -f), f))))


def with_log_limits(x: Expr, ordinary: Expr) -> Expr:
    """The logarithm of any `x`, given that of a finite and positive one."""
    outside = x.eq(0).where(const(-math.inf, x.dtype), math.nan)
    return (x > 0).where((x < math.inf).where(ordinary, x), outside)


def log1p(x: Expr) -> Expr:
    """The logarithm of the rounded sum, corrected by its slope times what the rounding lost."""
    total = 1 + x
    corrected = log(total) + (x - (total - 1)) / total.larger(2.0**-100)
    return (total.eq(1) | x.eq(math.inf)).where(x, corrected)


def _log1p_or_log_of_twice(x: Expr, excess: Expr) -> Expr:
    """`log(1 + excess)`, where `1 + excess` tends to `2x`, and may have overflowed on its way."""
    huge = x > _HUGE
    logarithm = log1p(huge.where(x, excess))
    return huge.where(logarithm + (LN2 - 1 / x), logarithm)


def asinh(x: Expr) -> Expr:
    a = abs(x)
    return flip_sign(_log1p_or_log_of_twice(a, a + a * a / (1 + a.fma(a, 1).sqrt())), x)


def acosh(x: Expr) -> Expr:
    excess = x - 1
    return (x < 1).where(math.nan, _log1p_or_log_of_twice(x, excess + (excess * (x + 1)).sqrt()))


def atanh(x: Expr) -> Expr:
    a = abs(x)
    return flip_sign(0.5 * log1p(2 * a / (1 - a)), x)
