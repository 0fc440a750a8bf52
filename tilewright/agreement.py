"""How closely one engine's outputs match another's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.archives import flatten
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.runtime.variant import Variant
from tilewright.explanation import chosen_algorithms

TOLERANCE = 1e-4
WINOGRAD_TOLERANCE = 1e-3  # Its transforms subtract large, nearly equal sums.
# Half floats round each intermediate to 11 or 8 bits, and engines differ in which intermediates they keep.
_HALF_TOLERANCES = {DType.F16: 1e-2, DType.BF16: 5e-2}


@dataclass(frozen=True)
class Agreement:
    """`error` is the largest difference over the reference's largest magnitude. It is infinite if the shapes differ."""

    output: str
    error: float
    cosine: float
    agrees: bool


@dataclass(frozen=True)
class Criterion:
    """Floats may differ by the `usual` error, half floats by more, and integers not at all.

    A `tolerance` replaces that for every type. So does a least `cosine` similarity, for models that amplify rounding.
    """

    usual: float = TOLERANCE
    tolerance: float | None = None
    cosine: float | None = None

    def judge(self, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> list[Agreement]:
        ours = flatten(actual)
        agreements = [self._judge(name, ours.pop(name, None), array) for name, array in flatten(expected).items()]
        return agreements + [Agreement(name, math.inf, 0, False) for name in ours]

    def _judge(self, name: str, actual: Array | None, expected: Array) -> Agreement:
        if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return Agreement(name, math.inf, 0, False)
        error, cosine = _distance(actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel())
        dtype = DType.of(expected.dtype)
        if self.cosine is not None:
            return Agreement(name, error, cosine, cosine >= self.cosine)
        if self.tolerance is None and not dtype.is_float:
            return Agreement(name, error, cosine, np.array_equal(actual, expected))
        tolerance = _HALF_TOLERANCES.get(dtype, self.usual) if self.tolerance is None else self.tolerance
        return Agreement(name, error, cosine, error <= tolerance)


def usual_tolerance(variant: Variant, precision: str = "f32") -> float:
    if precision == "bf16":
        return _HALF_TOLERANCES[DType.BF16]
    uses_winograd = any("winograd" in option for option in chosen_algorithms(variant).values())
    return WINOGRAD_TOLERANCE if uses_winograd else TOLERANCE


def _distance(actual: Array, expected: Array) -> tuple[float, float]:
    """Infinities and NaNs must be in the same places. They are left out of both figures."""
    finite = np.isfinite(actual) & np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf, 0
    actual, expected = actual[finite], expected[finite]
    if np.array_equal(actual, expected):
        return 0, 1
    magnitude, norms = np.abs(expected).max(), np.linalg.norm(actual) * np.linalg.norm(expected)
    error = np.abs(actual - expected).max() / magnitude if magnitude else math.inf
    return float(error), float(actual @ expected / norms) if norms else 0
