"""exp, and the functions built on it.

Softmax and the activations spend their time here, so the float32 forms count every instruction.
"""

from __future__ import annotations

import math

from tilewright.compiler.backend.math import coefficients
from tilewright.compiler.backend.math.floats import FORMATS, bits, flip_sign, horner, odd_polynomial
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr

LN2 = math.log(2)

# The first part is so short that its product with any exponent is exact, with or without FMA.
LN2_PARTS = {
    DType.F32: (0.693145751953125, 1.4286068203094173e-06),
    DType.F64: (0.6931471805598903, 5.497923018708371e-14),
}

# Past these, float32's erf and any tanh round to 1, and expm1 to -1.
_ERF_SATURATES = 4.0
_TANH_SATURATES = 20.0
_EXPM1_SATURATES = -40.0


def _nearest_power(x: Expr, step: float, shift: int) -> tuple[Expr, Expr]:
    """The integer `n` nearest to `x / step`, and `2**(n + shift)`, which is 0 just below the normal numbers."""
    form = FORMATS[x.dtype]
    rounder = form.rounder + form.bias + shift
    biased = x.fma(1 / step, rounder)
    return biased - rounder, (bits(biased) << form.fraction_bits).bitcast(x.dtype)


def minus_ln2_times(n: Expr, x: Expr, sign: int = 1) -> Expr:
    """`x - sign * n * log(2)`, to the precision of the difference."""
    high, low = LN2_PARTS[x.dtype]
    return n.fma(-sign * low, n.fma(-sign * high, x))


def _exp_factors(x: Expr, sign: int = 1, shift: int = 0) -> tuple[Expr, Expr]:
    """Two factors of `exp(sign * x) * 2**shift`.

    The polynomial is doubled and the power of two halved. So the power stays finite until the product overflows, and
    is 0 before the product could be denormal, which would cost a microcode assist for each masked attention score.
    """
    bias = FORMATS[x.dtype].bias
    low, high = sorted(sign * (n - shift) * LN2 for n in (1 - bias, bias + 1.25))
    x = x.larger(low).smaller(high)
    n, power = _nearest_power(x, sign * LN2, shift - 1)
    doubled = [2 * c * sign**k for k, c in enumerate(coefficients.EXP[x.dtype])]
    return horner(minus_ln2_times(n, x, sign), doubled), power


def exp(x: Expr) -> Expr:
    """Two powers of two reach the denormal numbers. Far below those both are 0, which spares a microcode assist."""
    form = FORMATS[x.dtype]
    x = x.larger(-2 * form.bias * LN2).smaller((form.bias + 2) * LN2)
    rounder = form.rounder + 2 * form.bias
    biased = x.fma(1 / LN2, rounder)
    half = bits(biased) >> 1
    first, second = ((part << form.fraction_bits).bitcast(x.dtype) for part in (half, bits(biased) - half))
    return horner(minus_ln2_times(biased - rounder, x), coefficients.EXP[x.dtype]) * first * second


def normal_exp(x: Expr) -> Expr:
    fraction, power = _exp_factors(x)
    return fraction * power


def sigmoid(x: Expr) -> Expr:
    fraction, power = _exp_factors(x, sign=-1)
    return 1 / fraction.fma(power, 1)


def expm1(x: Expr) -> Expr:
    clamped = x.larger(_EXPM1_SATURATES).smaller((FORMATS[x.dtype].bias + 1.25) * LN2)
    n, half_power = _nearest_power(clamped, LN2, -1)
    r = minus_ln2_times(n, clamped)
    near_zero = r * horner(r, coefficients.EXPM1[x.dtype])
    return n.eq(0).where(near_zero, half_power.fma(near_zero, half_power - 0.5) * 2)


def tanh(x: Expr) -> Expr:
    """tanh(a + r) = (tanh a + tanh r) / (1 + tanh a tanh r), where tanh a = (2**n - 1) / (2**n + 1).

    Unlike one rational function of `x`, this never passes 1 and ends there exactly, with no clamp after it.
    """
    x = x.larger(-_TANH_SATURATES).smaller(_TANH_SATURATES)
    n, power = _nearest_power(x, LN2 / 2, 0)
    rest = odd_polynomial(n.fma(-LN2 / 2, x), coefficients.TANH)
    total, difference = 1 + power, 1 - power
    return total.fma(rest, -difference) / (-difference).fma(rest, total)


def _half_exp(x: Expr) -> Expr:
    fraction, power = _exp_factors(abs(x), shift=-1)
    return fraction * power


def sinh(x: Expr) -> Expr:
    half = _half_exp(x)
    return (abs(x) < 1).where(odd_polynomial(x, coefficients.SINH), flip_sign(half - 0.25 / half, x))


def cosh(x: Expr) -> Expr:
    half = _half_exp(x)
    return half + 0.25 / half


def erf(x: Expr) -> Expr:
    return _erf_as_share(x) if x.dtype is DType.F32 else _erf_in_two_ranges(x)


def _erf_as_share(x: Expr) -> Expr:
    """erf = x / (|x| + gap**2), where the gap falls to 0. So this never passes 1, and ends there exactly."""
    x = x.larger(-_ERF_SATURATES).smaller(_ERF_SATURATES)
    gap, divisor = (horner(abs(x), table[x.dtype]) for table in (coefficients.ERF_GAP, coefficients.ERF_GAP_DIVISOR))
    weight = divisor * divisor
    return x * weight / abs(x).fma(weight, gap * gap)


def _erf_in_two_ranges(x: Expr) -> Expr:
    tail = exp(horner(abs(x).smaller(6) - 1, coefficients.ERFC_LOG[x.dtype]))
    return (abs(x) < 1).where(odd_polynomial(x, coefficients.ERF), flip_sign(1 - tail, x))
