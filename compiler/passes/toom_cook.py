"""The transforms of Winograd's convolution, along one line of a patch.

Lines are read as polynomials, evaluated at 0, at pairs of points +-p and at infinity, multiplied, and interpolated.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import polynomial

from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.expr import Expr, choose

# By the inputs along one side of a patch. Points near 1 in size keep rounding errors small. These are exact in float32,
# and so are their powers.
POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}


def weight_matrix(taps: int, side: int) -> Array:
    """From a window's weights to one for each point. The divisions of the interpolation are done here, once."""
    finite = [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))]
    rows = [[p**n / math.prod(p - q for q in finite if q != p) for n in range(taps)] for p in finite]
    return np.array([*rows, np.eye(taps)[-1]])


def by_lines(cell: Callable[[Dims], Expr], lines: Sequence[Callable[..., Expr]], side: int, at: Dims = ()) -> Expr:
    """Transform a patch along each of its axes in turn."""
    return lines[-1]([by_lines(cell, lines[:-1], side, (n, *at)) for n in range(side)]) if lines else cell(at)


def _combination(weights: Sequence[float], values: Sequence[Expr]) -> Expr:
    """sum(weight * value), for a last weight of 1: one FMA for each of the others."""
    pairs = list(zip(weights[:-1], values[:-1], strict=True))
    return functools.reduce(lambda total, pair: pair[1].fma(float(pair[0]), total), pairs, values[-1])


def evaluated(cells: Sequence[Expr], index: Dim) -> Expr:
    """Value `index` of a transformed line of inputs. Each pair of points shares its even and odd parts."""
    squares = [point**2 for point in POINTS[len(cells)]]
    everywhere = polynomial.polyfromroots(squares).tolist()
    values = [_combination(everywhere, cells[0::2])]
    for point in POINTS[len(cells)]:
        others = polynomial.polyfromroots([square for square in squares if square != point**2]).tolist()
        even, odd = _combination(others, cells[2::2]), _combination(others, cells[1:-1:2])
        values += [odd.fma(point, even), odd.fma(-point, even)]
    return choose(index, [*values, _combination(everywhere, cells[1::2])])


def interpolated(products: Sequence[Expr], index: Dim, size: int) -> Expr:
    """Output `index` of a line of products."""
    at_zero, *paired, at_infinity = products
    outputs = []
    for power in range(size):
        parts = [a - b if power % 2 else a + b for a, b in zip(paired[::2], paired[1::2], strict=True)]
        weights = [point**power for point in POINTS[len(products)]]
        end = at_zero if power == 0 else at_infinity if power == size - 1 else parts.pop() * weights.pop()
        outputs.append(_combination([*weights, 1], [*parts, end]))
    return choose(index, outputs)
