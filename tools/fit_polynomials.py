"""Fit the polynomials of the vector math, by the Remez exchange.

python tools/fit_polynomials.py > compiler/backend/math/coefficients.py
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpmath import mp

Function = Callable[[Any], Any]

mp.dps = 60
GRID_POINTS = 600
EXCHANGES = 12
TWO_OVER_PI_BITS = 1280  # The exponent range of float64, and four significands more.


@dataclass(frozen=True)
class Fit:
    """`function` on `[low, high]`, with the least largest error. `weight` turns an error of it into the result's."""

    name: str
    meaning: str
    function: Function
    low: Any
    high: Any
    degrees: dict[str, int]
    starts_with_one: bool = True  # An exact constant term makes the result exact at 0.
    weight: Function | None = None  # Relative error, if left out.
    divisor_degree: int = 0  # Of q, for a rational function p / q.


def over_root(odd: Function) -> Function:
    """The p with odd(x) = x p(x^2)."""
    return lambda z: odd(mp.sqrt(z)) / mp.sqrt(z)


def erf_gap(x: Any) -> Any:
    return mp.sqrt(x / mp.erf(x) - x)


HALF_STEP = mp.log(2) / 2 * 1.001  # The margins allow for rounding while the argument is reduced.
OCTANT = mp.pi / 4 * 1.02

FITS = (
    Fit("EXP", "exp(x) = p(x)", mp.exp, -HALF_STEP, HALF_STEP, {"F32": 5, "F64": 11}),
    Fit("EXPM1", "expm1(x) = x p(x)", lambda x: mp.expm1(x) / x, -HALF_STEP, HALF_STEP, {"F32": 5, "F64": 11}),
    Fit("TANH", "tanh(x) = x p(x^2)", over_root(mp.tanh), 0, (HALF_STEP / 2) ** 2, {"F32": 2, "F64": 6}),
    Fit("SINH", "sinh(x) = x p(x^2)", over_root(mp.sinh), 0, 1, {"F32": 3, "F64": 7}),
    Fit("ATANH", "atanh(x) = x p(x^2)", over_root(mp.atanh), 0, (3 - mp.sqrt(8)) ** 2, {"F32": 3, "F64": 7}),
    Fit("SIN", "sin(x) = x p(x^2)", over_root(mp.sin), 0, OCTANT**2, {"F32": 3, "F64": 6}),
    Fit("COS", "cos(x) = p(x^2)", lambda z: mp.cos(mp.sqrt(z)), 0, OCTANT**2, {"F32": 4, "F64": 7}),
    Fit("ATAN", "atan(x) = x p(x^2)", over_root(mp.atan), 0, 0.25, {"F32": 5, "F64": 12}),
    Fit("ERF", "erf(x) = x p(x^2)", over_root(mp.erf), 0, 1, {"F64": 11}, starts_with_one=False),
    Fit(
        "ERF_GAP", "erf(x) = x / (x + (p(x) / q(x))^2)", erf_gap, 0, 3.9, {"F32": 4}, divisor_degree=4,
        starts_with_one=False, weight=lambda x: 2 * mp.erfc(x) / erf_gap(x) * (mp.erf(x) + 0.6) / 1.6,
    ),
    Fit(
        "ERFC_LOG", "log(erfc(1 + x)) = p(x)", lambda x: mp.log(mp.erfc(1 + x)), 0, 5, {"F64": 17},
        starts_with_one=False, weight=lambda x: mp.erfc(1 + x),
    ),
)  # fmt: skip


def remez(fit: Fit, degree: int) -> tuple[list[Any], list[Any], float]:
    """The coefficients of p and of q, from the constant term up, and the largest weighted error."""
    middle, radius = (fit.high + fit.low) / mp.mpf(2), (fit.high - fit.low) / mp.mpf(2)
    grid = [middle - radius * mp.cospi((i + mp.mpf(0.5)) / GRID_POINTS) for i in range(GRID_POINTS)]
    values = [fit.function(x) for x in grid]
    weights = [fit.weight(x) if fit.weight else 1 / value for x, value in zip(grid, values, strict=True)]
    fixed = [1] if fit.starts_with_one else []
    if fixed:  # Fit (f(x) - 1) / x.
        values = [(value - 1) / x for x, value in zip(grid, values, strict=True)]
        weights = [weight * abs(x) for x, weight in zip(grid, weights, strict=True)]
    terms = degree + 1 - len(fixed)
    unknowns = terms + fit.divisor_degree + 1  # The last is the error.
    nodes = [(2 * i + 1) * GRID_POINTS // (2 * unknowns) for i in range(unknowns)]
    q = [1]
    for _ in range(EXCHANGES):
        # p - f q = ±error * q / weight is linear, if the q on the right is that of the round before.
        rows = [
            [grid[i] ** k for k in range(terms)]
            + [-values[i] * grid[i] ** (k + 1) for k in range(fit.divisor_degree)]
            + [(-1) ** n * value_at(q, grid[i]) / weights[i]]
            for n, i in enumerate(nodes)
        ]
        *solution, _ = mp.lu_solve(rows, [values[i] for i in nodes])
        p, q = solution[:terms], [1, *solution[terms:]]
        errors = [(value_at(p, x) / value_at(q, x) - f) * w for x, f, w in zip(grid, values, weights, strict=True)]
        nodes = alternating_peaks(errors, unknowns)
    return fixed + p, q, float(max(map(abs, errors)))


def value_at(coefficients: list[Any], x: Any) -> Any:
    return mp.fsum(c * x**k for k, c in enumerate(coefficients))


def alternating_peaks(errors: list[Any], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def table(fit: Fit) -> str:
    lines, divisors = [f"# {fit.meaning}", f"{fit.name} = {{"], []
    for dtype, degree in fit.degrees.items():
        p, q, error = remez(fit, degree)
        lines += [f"    DType.{dtype}: (  # Error {error:.1e}", *wrapped(numbers(p, dtype), 8), "    ),"]
        divisors.append(f"DType.{dtype}: ({numbers(q, dtype).rstrip(',')})")
    lines.append("}")
    if fit.divisor_degree:
        lines.append(f"{fit.name}_DIVISOR = {{{', '.join(divisors)}}}")
    return "\n".join(lines)


def numbers(coefficients: list[Any], dtype: str) -> str:
    return " ".join(f"{float(c)!r}," if dtype == "F64" else f"{float(c):.9e}," for c in coefficients)


def two_over_pi() -> str:
    with mp.workprec(TWO_OVER_PI_BITS + 64):
        digits = f"{int(mp.ldexp(2 / mp.pi, TWO_OVER_PI_BITS)):x}"
    lines = [f'    "{line}"' for line in textwrap.wrap(digits, 80)]
    return "\n".join(["TWO_OVER_PI = Fraction(int(", *lines, f"    , 16), 1 << {TWO_OVER_PI_BITS})"])


def wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, 120, initial_indent=" " * indent, subsequent_indent=" " * indent, break_on_hyphens=False)


if __name__ == "__main__":
    print('"""Minimax polynomials, from the constant term up. Written by tools/fit_polynomials.py."""\n')
    print("from fractions import Fraction\n\nfrom tilewright.compiler.ir.dtype import DType\n\n# fmt: off")
    print(*map(table, FITS), two_over_pi(), sep="\n\n")
