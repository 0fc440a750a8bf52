"""How far an array is from the one that it should equal."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir.dtype import Array, DType


@dataclass(frozen=True)
class Difference:
    """Infinities and NaNs must be in the same places, and are left out of the figures."""

    largest: float  # The largest difference, over the largest expected magnitude.
    relative: float  # The norm of the differences, over that of the expected values.
    cosine: float


NONE = Difference(0, 0, 1)
TOTAL = Difference(math.inf, math.inf, 0)


def difference(actual: Array, expected: Array) -> Difference:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return TOTAL
    if np.array_equal(actual, expected):
        return NONE
    ours, theirs = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not finite.all():
        if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return TOTAL
        ours, theirs = ours[finite], theirs[finite]
    if np.array_equal(ours, theirs):
        return NONE
    magnitude = np.abs(theirs).max()
    if magnitude == 0:
        return TOTAL
    with np.errstate(all="ignore"):
        ours, theirs = ours / magnitude, theirs / magnitude
        errors = ours - theirs
        norms = _norm(ours) * _norm(theirs)
        cosine = float((ours * theirs).sum()) / norms if norms else 0.0
        return Difference(float(np.abs(errors).max()), _norm(errors) / _norm(theirs), cosine)


def _norm(values: Array) -> float:
    """Without BLAS, whose threads would go on spinning beside the next timing."""
    return math.sqrt(np.square(values).sum())


ROUNDING = 1e-4  # By `largest`: what float32 results may differ by, whose sums go in different orders.
WINOGRAD_ROUNDING = 1e-3  # Its transforms subtract large, nearly equal sums.
# Half floats round to 11 or 8 bits, and engines differ in which intermediates they keep.
HALF_ROUNDING = {DType.F16: 1e-2, DType.BF16: 5e-2}
