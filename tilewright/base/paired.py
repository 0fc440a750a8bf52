"""Comparing two contestants by samples that they took in turns, one of each in every round."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

CONFIDENCE = 0.95


def ratio(times: Sequence[float], others: Sequence[float]) -> float:
    """The typical ratio between two contestants' samples of the same round."""
    return statistics.median(time / other for time, other in zip(times, others, strict=True))


def interval(times: Sequence[float], others: Sequence[float]) -> tuple[float, float]:
    """Bounds that hold `ratio` with `CONFIDENCE`, whatever the noise's distribution. That takes at least six rounds.

    Each round falls below the true median as a coin falls, which says how many rounds may lie outside the bounds.
    """
    ratios = sorted(time / other for time, other in zip(times, others, strict=True))
    count, outside = len(ratios), 0
    while 2 * sum(math.comb(count, below) for below in range(outside + 2)) / 2**count <= 1 - CONFIDENCE:
        outside += 1
    return ratios[outside], ratios[-1 - outside]
