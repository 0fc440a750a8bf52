"""The front of error against speed: the plans that no other is both faster and more exact than."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.db.rows import Accuracy


@dataclass(frozen=True)
class TradeOff:
    """A lossy plan in the log, which `compile` takes with this `max_error`."""

    error: float
    max_error: float
    speedup: float
    formats: str


def front_of(plans: Iterable[tuple[Accuracy, float]]) -> tuple[TradeOff, ...]:
    """From accuracies with their speed-ups. The fastest comes first."""
    front: list[TradeOff] = []
    for accuracy, speedup in sorted(plans, key=lambda pair: -pair[1]):
        if speedup > 1 and (not front or accuracy.error < front[-1].error):
            counts = Counter(layer.format for layer in accuracy.layers)
            formats = "; ".join(f"{count} {name}" for name, count in counts.most_common())
            front.append(TradeOff(accuracy.error, bound_for(accuracy), speedup, formats))
    return tuple(front)


def show_error(error: float) -> str:
    return f"{error:.3g}"


def show_numbers(precision: str, max_error: float | None) -> str:
    return precision if max_error is None else f"max_error={max_error:g}"


def bound_for(accuracy: Accuracy) -> float:
    """A short number that admits this plan, and hardly a less exact one."""
    short = float(show_error(accuracy.error * 1.006))
    return min(short, accuracy.bound) or accuracy.bound
