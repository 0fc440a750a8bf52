"""Cheaper forms of elementary functions, for values that 8 or 16 bits have rounded, or are about to."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, const

_FRACTION_BITS = 23
_ONE = 127 << _FRACTION_BITS
# 2**(m - 1) for m from 1 to 2, from the constant term up. The relative errors are 1.7e-3 and 7.5e-5.
_COARSE_POWER = (0.68127359, -0.01673966, 0.33718951)
_FINE_POWER = (0.45213484, 0.47777242, -0.00800668, 0.0780247)
# erf(x) = x p(x^2) within 4.3e-4. It reaches 1 at the bound.
_ERF_BOUND = 2.5
_ERF = (1.12607297, -0.36490752, 0.09687283, -0.01656560, 0.00159184704, -6.43957466e-05)


def _polynomial(x: Expr, coefficients: Sequence[Expr | float]) -> Expr:
    *lower, highest = (each if isinstance(each, Expr) else const(each, x.dtype) for each in coefficients)
    return functools.reduce(lambda total, coefficient: total.fma(x, coefficient), reversed(lower), highest)


def rough_exp_factors(x: Expr, scale: Expr, *, is_fine: bool) -> tuple[Expr, Expr]:
    """Two factors of `exp(x) * scale`, for x <= 0. In fixed point, x / log(2) is the result's exponent and fraction."""
    fixed = x.fma(2**_FRACTION_BITS / math.log(2), float(_ONE)).larger(0).cast(DType.I32)
    fraction = ((fixed & (1 << _FRACTION_BITS) - 1) | _ONE).bitcast(DType.F32)
    power = (fixed & -1 << _FRACTION_BITS).bitcast(DType.F32)
    return _polynomial(fraction, [scale * each for each in (_FINE_POWER if is_fine else _COARSE_POWER)]), power


def rough_erf(x: Expr) -> Expr:
    bounded = x.larger(-_ERF_BOUND).smaller(_ERF_BOUND)
    return bounded * _polynomial(bounded * bounded, _ERF)
