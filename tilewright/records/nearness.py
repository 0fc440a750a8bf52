"""How alike two kernels of one pattern are in size."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.db.rows import KernelPattern

FARTHEST = 2  # No extent and no operand may differ by more than this factor.


def are_twins(one: KernelPattern, other: KernelPattern) -> bool:
    """Whether a symbolic kernel stands for the other one: they differ only where either has a free extent."""
    free = {*one.free, *other.free}
    if one.digest != other.digest or len(one.extents) != len(other.extents) or not free:
        return False
    return all(
        a == b or position in free for position, (a, b) in enumerate(zip(one.extents, other.extents, strict=True))
    )


def distance(sizes: Sequence[int], others: Sequence[int]) -> float:
    """By ratios: 16 is as far from 32 as 128 is from 256."""
    if len(sizes) != len(others):
        return math.inf
    return sum(abs(math.log(max(a, 1)) - math.log(max(b, 1))) for a, b in zip(sizes, others, strict=True))


def is_near(one: KernelPattern, other: KernelPattern) -> bool:
    if one.digest != other.digest or len(one.extents) != len(other.extents):
        return False
    return all(max(pair) <= FARTHEST * min(pair) for pair in zip(one.extents, other.extents, strict=True))
