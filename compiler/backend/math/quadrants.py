"""An angle of any size, as whole quarter turns and a rest.

The quarter turns are `x * 2/pi`, and only their value modulo 4 matters. A large `x` is a multiple of a large power of
two, so the leading digits of 2/pi add only multiples of 4. The size of `x` selects a window of the digits that count.
"""

from __future__ import annotations

import functools
import math
from fractions import Fraction

from tilewright.compiler.backend.math.coefficients import TWO_OVER_PI
from tilewright.compiler.backend.math.floats import FORMATS, bits
from tilewright.compiler.backend.math.pairs import Pair, exact_product, exact_sum
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, const

_HALF_PI = Pair.of(math.pi / 2, float(1 / TWO_OVER_PI - Fraction(math.pi / 2)))


def reduce_angle(x: Expr) -> tuple[Expr, Expr]:
    """The `r` in about `[-pi/4, pi/4]` and an int32 `k` with `x = r + k * pi/2`, modulo whole turns."""
    rest, quadrant = _reduce_single(x) if x.dtype is DType.F32 else _reduce_double(x)
    return (abs(x) < 0.75).where(x, rest), quadrant


def _reduce_single(x: Expr) -> tuple[Expr, Expr]:
    """In float64, where 24 bits times 29 are exact. The windows keep the first product below the rounder."""
    windows = {shift: [piece / 2**shift for piece in _digits(shift, (28, 28, 53))] for shift in range(0, 105, 27)}
    first, second, third = _select_window(x, windows)
    wide, rounder = x.cast(DType.F64), FORMATS[DType.F64].rounder
    rough = wide.fma(first, rounder)
    rest = wide.fma(second, wide.fma(first, rounder - rough))
    whole = rough + rest
    rest = wide.fma(third, rest - (whole - rough))
    return (rest * _HALF_PI.high).cast(DType.F32), bits(whole).cast(DType.I32)


def _reduce_double(x: Expr) -> tuple[Expr, Expr]:
    windows = {shift: [2.0**-shift, *_digits(shift, (53, 53, 53, 53))] for shift in range(0, 972, 44)}
    factor, *pieces = _select_window(x, windows)
    whole: Expr = const(0, DType.F64)
    rest = Pair.of(0, 0)
    for piece in pieces:
        product = exact_product(x * factor, piece)
        for term in (product.high, product.low):
            rest += (term * 0.25).round().fma(-4, term)
            turns = rest.high.round()
            whole, rest = whole + turns, exact_sum(rest.high - turns, rest.low)
    angle = rest * _HALF_PI
    return angle.high + angle.low, bits(whole + FORMATS[DType.F64].rounder).cast(DType.I32)


@functools.cache
def _digits(shift: int, widths: tuple[int, ...]) -> tuple[float, ...]:
    """`2**shift * 2/pi` modulo 4, between -2 and 2, as a sum of pieces with so many significant bits."""
    rest = (TWO_OVER_PI * 2**shift + 2) % 4 - 2
    pieces = []
    for width in widths:
        unit = Fraction(2) ** (math.frexp(rest)[1] - width)
        pieces.append(round(rest / unit) * unit)
        rest -= pieces[-1]
    return tuple(map(float, pieces))


def _select_window(x: Expr, windows: dict[int, list[float]]) -> list[Expr]:
    """The window of the largest shift for which `x / 2**shift` is surely whole, or else that of no shift."""
    chosen: list[Expr] = [const(value, DType.F64) for value in windows[0]]
    for shift, window in list(windows.items())[1:]:
        reached = abs(x) >= 2.0 ** (shift + FORMATS[x.dtype].fraction_bits)
        chosen = [reached.where(value, before) for value, before in zip(window, chosen, strict=True)]
    return chosen
