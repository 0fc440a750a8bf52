"""How closely one engine's outputs match another's."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.compiler.difference import HALF_ROUNDING, ROUNDING, WINOGRAD_ROUNDING, difference
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.runtime.variant import Variant
from tilewright.inspect.explanation import chosen_algorithms
from tilewright.interop.archives import flatten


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

    usual: float = ROUNDING
    tolerance: float | None = None
    cosine: float | None = None

    def judge(self, actual: Mapping[str, Any], expected: Mapping[str, Any]) -> list[Agreement]:
        ours = flatten(actual)
        agreements = [self._judge(name, ours.pop(name, None), array) for name, array in flatten(expected).items()]
        return agreements + [Agreement(name, math.inf, 0, False) for name in ours]

    def _judge(self, name: str, actual: Array | None, expected: Array) -> Agreement:
        if actual is not None and expected.dtype.kind == "U":  # Class labels.
            is_equal = np.array_equal(actual, expected)
            return Agreement(name, float(not is_equal), float(is_equal), is_equal)
        if actual is None or (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return Agreement(name, math.inf, 0, False)
        found = difference(actual, expected)
        error, cosine = found.largest, found.cosine
        dtype = DType.of(expected.dtype)
        if self.cosine is not None:
            return Agreement(name, error, cosine, cosine >= self.cosine)
        if self.tolerance is None and not dtype.is_float:
            return Agreement(name, error, cosine, np.array_equal(actual, expected))
        tolerance = HALF_ROUNDING.get(dtype, self.usual) if self.tolerance is None else self.tolerance
        return Agreement(name, error, cosine, error <= tolerance)


def usual_tolerance(variant: Variant, precision: str = "f32") -> float:
    if precision == "bf16":
        return HALF_ROUNDING[DType.BF16]
    uses_winograd = any("winograd" in option for option in chosen_algorithms(variant).values())
    return WINOGRAD_ROUNDING if uses_winograd else ROUNDING
