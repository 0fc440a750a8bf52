"""Comparing times on a machine whose speed drifts: contestants take turns, and only times of one round are compared."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tilewright.base.paired import ratio
from tilewright.tuner.measure.contention import Usage

T = TypeVar("T")
Timer = Callable[[], float]

# After so many rounds in all, a challenger that takes more than this share of the incumbent's time is out.
HEATS = ((2, 1.25), (4, 1.03), (7, 0.99))
# In the final, a challenger must gain this much, and be ahead in this share of the rounds.
LEAST_GAIN = 0.01
LEAST_ROUNDS_WON = 0.75
FINAL_SECONDS = 0.05
FINAL_ROUNDS = range(8, 33)


@dataclass(frozen=True)
class RaceResult:
    """`default` is empty unless the challenger reached the final, and then all samples are the final's.

    `code` is a digest of the challenger's machine code, and `loops` are a winner's loop nest as text.
    """

    challenger: tuple[float, ...]
    incumbent: tuple[float, ...]
    default: tuple[float, ...]
    won: bool
    usage: Usage = field(default_factory=Usage)
    code: str = ""
    loops: str = ""


def cautious_ratio(times: Sequence[float], others: Sequence[float]) -> float:
    """No lower than that of the best samples. Another process can fall into step with the rounds, and hit one side."""
    return max(ratio(times, others), min(times) / min(others))


def take_turns(contestants: Sequence[Callable[[], T]], rounds: range) -> list[tuple[T, ...]]:
    """Each contestant's samples. The order flips from round to round, so that going first favours nobody."""
    samples: list[list[T]] = [[] for _ in contestants]
    for number in rounds:
        for position in sorted(range(len(contestants)), reverse=number % 2 == 1):
            samples[position].append(contestants[position]())
    return [tuple(own) for own in samples]


def race(challenger: Timer, incumbent: Timer, default: Timer, round_seconds: float) -> RaceResult:
    """Heats drop a loser cheaply. They also select for luck, so a winner is judged on fresh samples alone."""
    ours: tuple[float, ...] = ()
    theirs: tuple[float, ...] = ()
    for rounds, limit in HEATS:
        more, others = take_turns([challenger, incumbent], range(len(ours), rounds))
        ours, theirs = ours + more, theirs + others
        if min(ratio(ours, theirs), min(ours) / min(theirs)) > limit:
            return RaceResult(ours, theirs, (), won=False)
    rounds = min(max(int(FINAL_SECONDS / round_seconds), FINAL_ROUNDS[0]), FINAL_ROUNDS[-1])
    ours, theirs, *third = take_turns(list(dict.fromkeys([challenger, incumbent, default])), range(rounds))
    untuned = third[0] if third else theirs
    ahead = sum(time < other for time, other in zip(ours, theirs, strict=True))
    faster = max(cautious_ratio(ours, theirs), cautious_ratio(ours, untuned)) < 1 - LEAST_GAIN
    return RaceResult(ours, theirs, untuned, won=faster and ahead >= LEAST_ROUNDS_WON * rounds)
