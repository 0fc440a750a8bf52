"""From logits to a token."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array


class Sampler:
    """The steps are in the order of Transformers': the penalty, the temperature, `top_k`, and `top_p`."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, penalty: float, seed: int | None
    ) -> None:
        require_count("top_k", top_k, 1)
        require_count("seed", seed, 0)
        _require(temperature is None or _is_within(temperature, math.inf), "temperature", temperature, "0 or more")
        _require(top_p is None or (_is_within(top_p, 1) and top_p > 0), "top_p", top_p, "above 0, and at most 1")
        _require(_is_within(penalty, math.inf) and penalty > 0, "repetition_penalty", penalty, "above 0")
        is_greedy = top_k is None and top_p is None
        self._temperature = float(not is_greedy) if temperature is None else temperature
        self._top_k, self._top_p, self._penalty = top_k, top_p, penalty
        self._random = np.random.default_rng(seed) if self._temperature else None

    def pick(self, logits: Array, earlier: Sequence[int]) -> int:
        """It changes `logits`."""
        if self._penalty != 1:
            seen = logits[earlier]
            logits[earlier] = np.where(seen > 0, seen / self._penalty, seen * self._penalty)
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise InputError(f"the model's largest logit is {logits[best]}, so there is no token to choose")
        if self._random is None:
            return best
        tokens = np.arange(logits.size)
        if self._top_k is not None and self._top_k < logits.size:
            tokens = np.argpartition(logits, -self._top_k)[-self._top_k :]
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens] - logits[best]).astype(np.float64) / self._temperature)
        if self._top_p is not None:
            kept = _nucleus(weights, self._top_p)
            tokens, weights = tokens[kept], weights[kept]
        bounds = weights.cumsum()
        return int(tokens[bounds.searchsorted(self._random.random() * bounds[-1], "right")])


def _nucleus(weights: Array, share: float) -> Array:
    """The fewest positions that hold this share. Most are too light even all together, and need no sorting."""
    total = weights.sum()
    (heavy,) = np.nonzero(weights >= (1 - share) * total / weights.size)
    order = heavy[np.argsort(-weights[heavy], kind="stable")]
    return order[: weights[order].cumsum().searchsorted(share * total) + 1]


def require_count(name: str, value: object, least: int) -> None:
    is_count = isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
    _require(value is None or is_count, name, value, f"a whole number of {least} or more")


def _is_within(value: object, most: float) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value) and 0 <= float(value) <= most


def _require(holds: bool, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {wanted}, not {value!r}")
