"""The remainder of floats, exact for any quotient, in a fixed number of steps."""

from __future__ import annotations

import math

from tilewright.compiler.backend.math.floats import decompose, flip_sign, power_of_two, scale
from tilewright.compiler.backend.math.pairs import exact_product
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr

# So many halvings bring the widest gap between two exponents under 52.
_SQUARINGS = {DType.F32: 3, DType.F64: 6}


def remainder(x: Expr, y: Expr) -> Expr:
    """With integers A and B: A * 2**a mod B * 2**b = (A * 2**(a - b) mod B) * 2**b. The power comes by squaring."""
    dividend, dividend_exponent = decompose(abs(x).cast(DType.F64), 2.0**52)
    divisor, divisor_exponent = decompose(abs(y).cast(DType.F64), 2.0**52)
    gap = dividend_exponent - divisor_exponent
    squarings = _SQUARINGS[x.dtype]
    power = power_of_two(gap >> squarings, DType.F64)
    for bit in reversed(range(squarings)):
        power = _product_residue(power, (gap & (1 << bit)).eq(0).where(power, power * 2), divisor)
    residue = _product_residue(power, dividend, divisor)
    magnitude = scale((residue < 0).where(residue + divisor, abs(residue)), divisor_exponent).cast(x.dtype)
    defined = (abs(x) < math.inf) & (abs(y) > 0)
    return defined.where((abs(x) < abs(y)).where(x, flip_sign(magnitude, x)), math.nan)


def _product_residue(a: Expr, b: Expr, modulus: Expr) -> Expr:
    product = exact_product(a, b)
    rest = _residue(product.high, modulus) + product.low
    return (rest / modulus).round().fma(-modulus, rest)


def _residue(x: Expr, modulus: Expr) -> Expr:
    """`x` less a nearby multiple of `modulus`. Either sign may result, which keeps it within 53 bits."""
    multiple = exact_product((x / modulus).round(), modulus)
    return x - multiple.high - multiple.low
