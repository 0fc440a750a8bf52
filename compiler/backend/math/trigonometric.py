"""The circular functions and their inverses."""

from __future__ import annotations

import math

from tilewright.compiler.backend.math import coefficients
from tilewright.compiler.backend.math.floats import flip_sign, horner, odd_polynomial
from tilewright.compiler.backend.math.quadrants import reduce_angle
from tilewright.compiler.ir.expr import Expr, const


def _sine_in_quadrant(angle: Expr, quadrant: Expr) -> Expr:
    """sin(angle + quadrant * pi / 2)"""
    sine, cosine = odd_polynomial(angle, coefficients.SIN), horner(angle * angle, coefficients.COS[angle.dtype])
    value = (quadrant & 1).eq(0).where(sine, cosine)
    return (quadrant & 2).eq(0).where(value, -value)


def sin(x: Expr) -> Expr:
    return _sine_in_quadrant(*reduce_angle(x))


def cos(x: Expr) -> Expr:
    angle, quadrant = reduce_angle(x)
    return _sine_in_quadrant(angle, quadrant + 1)


def tan(x: Expr) -> Expr:
    return sin(x) / cos(x)


def _direction(rise: Expr, run: Expr) -> Expr:
    """atan(rise / run) for two numbers >= 0, measured from the nearest of the axes and the diagonal."""
    flat, steep = 2 * rise <= run, rise > 2 * run
    across = flat.where(rise, steep.where(-run, rise - run))
    along = flat.where(run, steep.where(rise, rise + run))
    start = flat.where(0, steep.where(const(math.pi / 2, rise.dtype), math.pi / 4))
    return start + odd_polynomial(across / along, coefficients.ATAN)


def _other_leg(x: Expr) -> Expr:
    return ((1 - x) * (1 + x)).sqrt()


def atan(x: Expr) -> Expr:
    return flip_sign(_direction(abs(x), const(1, x.dtype)), x)


def asin(x: Expr) -> Expr:
    return flip_sign(_direction(abs(x), _other_leg(x)), x)


def acos(x: Expr) -> Expr:
    acute = _direction(_other_leg(x), abs(x))
    return (x < 0).where(math.pi - acute, acute)
