"""What a kernel's own trials add to the cost model: a Gaussian process over the model's errors on them.

Trees need dozens of trials to learn anything. This learns from the first, and knows which knobs it has not seen moved.
Its matrices stay so small that no BLAS thread wakes, to spin while the next candidate is timed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.compiler.ir.dtype import Array
from tilewright.tuner.search.features import OWN_FEATURES
from tilewright.tuner.search.task import Candidate

SPREAD = 0.1  # Of the cost model's errors, as a logarithm.
KNOB_REACH, FEATURE_REACH = 24, 20  # Errors go together over about so many knobs, and such a sum of changed features.
NOISE = 0.015
NOISE_OF_LOSERS = 0.12  # For each unit behind the best: why a schedule is far behind says little about good ones.
CURIOSITY = 0.7  # Standard deviations in a candidate's favour.


class Correction:
    """`times` of the `timed` candidates are logarithms, and `expected` is what the cost model says of them."""

    def __init__(self, timed: Sequence[Candidate], times: Array, expected: Array) -> None:
        self._timed = timed
        noise = NOISE + NOISE_OF_LOSERS * (times - times.min())
        self._inverse = np.linalg.inv(_covariance(timed, timed) + np.diag(noise**2))
        self._weights = np.einsum("ij,j", self._inverse, times - expected)

    def of(self, candidates: Sequence[Candidate]) -> Array:
        return np.asarray(np.einsum("ij,j", _covariance(candidates, self._timed), self._weights))

    def choose(self, candidates: Sequence[Candidate], scores: Array, count: int) -> list[int]:
        """Positions of the most promising. Each choice uses up the doubt about those like it, so a batch is varied."""
        across = _covariance(candidates, self._timed)
        explained = np.einsum("ik,jk", np.einsum("ij,jk", across, self._inverse), across)
        doubt, left, chosen = _covariance(candidates, candidates) - explained, scores.astype(np.float64), []
        for _ in range(min(count, len(candidates))):
            at = int(np.argmin(left - CURIOSITY * np.sqrt(np.maximum(np.diag(doubt), 0))))
            doubt = doubt - np.outer(doubt[at], doubt[at]) / (doubt[at, at] + NOISE**2)
            left[at] = np.inf
            chosen.append(at)
        return chosen


def _covariance(rows: Sequence[Candidate], columns: Sequence[Candidate]) -> Array:
    ours, theirs = (np.array([candidate.point for candidate in side]) for side in (rows, columns))
    knobs = (ours[:, None] != theirs[None]).sum(axis=2)
    ours, theirs = (np.array([candidate.features[:OWN_FEATURES] for candidate in side]) for side in (rows, columns))
    features = np.abs(ours[:, None] - theirs[None]).sum(axis=2)
    return np.asarray(SPREAD**2 * np.exp(-knobs / KNOB_REACH - features / FEATURE_REACH))
