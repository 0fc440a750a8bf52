"""Which mixture of formats to judge next, given how the earlier ones fared."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping, Sequence

from tilewright.tuner.plan.knapsack import Mixture, Option, expected_error, fastest_within

AIM = 0.93  # Of the bound. Samples differ, and the prediction is rough.
HOPE = 1.3  # Of the bound. A whole round that is expected to err by more is not judged.
MOST_ATTEMPTS = 4
NEXT_POINT = 0.55  # Of the error of the one before.
LEAST_ERROR = 1e-6  # Float32 itself is no more exact.


class Aim:
    """Ask for the `next` mixture, and `correct` by its error.

    `rounds` were timed as wholes, and come fastest first. Errors are `predictable` if they are in the options' units.
    """

    def __init__(
        self, options: Mapping[str, Sequence[Option]], rounds: Sequence[Mixture], bound: float, is_predictable: bool
    ) -> None:
        self._options = options
        self._rounds = rounds
        self._bound = bound
        self._is_predictable = is_predictable
        self._error = math.inf
        self._seen: list[Mixture] = []
        self._proposals = self._propose()

    def next(self) -> Mixture | None:
        chosen = next((each for each in self._proposals if each not in self._seen), None)
        self._seen += [chosen] if chosen else []
        return chosen

    def correct(self, error: float) -> None:
        self._error = error

    def _propose(self) -> Iterator[Mixture]:
        """Neighbours in one format save more than the sum of their parts shows, so the best round is judged too."""
        hope = HOPE * self._bound if self._is_predictable else math.inf
        yield from [each for each in self._rounds if expected_error(each) <= hope][:1]
        aim = yield from self._reach_bound()
        while aim > LEAST_ERROR and (chosen := fastest_within(self._options, NEXT_POINT * aim)):
            yield chosen
            aim = expected_error(chosen)

    def _reach_bound(self) -> Generator[Mixture, None, float]:
        """Each miss corrects the aim. Returns the expected error of the last attempt."""
        aim, expected = AIM * self._bound if self._is_predictable else math.inf, 0.0
        for _ in range(MOST_ATTEMPTS):
            if not (chosen := fastest_within(self._options, aim)):
                break
            expected, is_new = expected_error(chosen), chosen not in self._seen
            if not is_new and chosen != self._seen[-1]:
                break
            yield chosen
            correction = min(max(AIM * self._bound / max(self._error, LEAST_ERROR), 0.5), 1.5)
            if self._error <= self._bound and (correction < 1.05 or not self._is_predictable):
                break
            aim = expected * (correction if self._error <= self._bound else min(correction, 0.9))
        return expected
