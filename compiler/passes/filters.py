"""Tells learned weights from constructed ones, whose products are exact or of one sign, and are relied on for that."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.term import variables
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded

FEW_VALUES = 16
SAMPLED_VALUES = 4096
LONG_FILTER = 32  # Weights. Shorter learned filters are often of one sign.

_VERDICTS: WeakKeyDictionary[Tensor, bool] = WeakKeyDictionary()


def is_learned(product: Contraction) -> bool:
    """Whether its weights are constant, and are not a few distinct values, whole numbers, or a filter of one sign."""
    if not is_constant(product.weight):
        return False
    weights = loaded(product.weight)
    if weights not in _VERDICTS:
        summed = [not variables(index).isdisjoint(product.reduce.axes) for index in product.weight.indices]
        _VERDICTS[weights] = _looks_learned(evaluate(weights), tuple(np.flatnonzero(summed)))
    return _VERDICTS[weights]


def _looks_learned(weights: Array, summed: tuple[int, ...]) -> bool:
    sample = weights.flat[:: max(weights.size // SAMPLED_VALUES, 1) | 1].astype(np.float64)
    distinct = len(np.unique(sample))
    if distinct <= min(FEW_VALUES, len(sample) // 2) or np.array_equal(sample, sample.round()):
        return False
    lows, highs = weights.min(summed), weights.max(summed)
    is_one_sided = ((lows >= 0) & (highs > 0)) | ((highs <= 0) & (lows < 0))
    return not (is_one_sided.any() if weights.size >= LONG_FILTER * lows.size else is_one_sided.all())
