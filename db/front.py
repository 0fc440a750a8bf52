"""The front of error against speed: the plans that no other is both faster and more exact than."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from tilewright.db.rows import Accuracy

T = TypeVar("T")


def front_of(points: Iterable[T], error: Callable[[T], float], time: Callable[[T], float]) -> list[T]:
    """The fastest first."""
    front: list[T] = []
    for point in sorted(points, key=time):
        if not front or error(point) < error(front[-1]):
            front.append(point)
    return front


def show_formats(accuracy: Accuracy) -> str:
    counts = Counter(layer.format for layer in accuracy.layers)
    return "; ".join(f"{count} {name}" for name, count in counts.most_common())


def show_error(error: float) -> str:
    return f"{error:.3g}"


def bound_for(accuracy: Accuracy) -> float:
    """A short number that admits this plan, and hardly a less exact one."""
    short = float(show_error(accuracy.error * 1.006))
    return min(short, accuracy.bound) or accuracy.bound
