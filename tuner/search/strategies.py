"""Which of one kernel's schedules to time next."""

from __future__ import annotations

import dataclasses
import math
import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Protocol

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution

from tilewright.compiler.schedule.schedule import Schedule
from tilewright.tuner.search.correction import Correction
from tilewright.tuner.search.cost_model import WORST, CostModel
from tilewright.tuner.search.task import MOST_RECALLED, Candidate, Point, Task

# Judging a candidate takes about a hundredth of the time of a trial.
GENERATIONS, FIRST_GENERATIONS, CHILDREN = 2, 6, 24
PARENTS = 4
FINALISTS = 48
MOST_WAITING = 96
MOST_RELATIVES = 12
TRUSTED_RELATIVES = 2  # The nearest in the log get a trial whatever the cost model says.
STALLED = 12  # After so many fruitless trials, Optuna has a seat in each batch: the cost model may be sure and wrong.
WIDE = 16  # A batch of so many reaches far down the cost model's ranking, and is spared the cost of that seat.
FAILED = 3.0  # What Optuna is told of a failure, as a time over the default's.
DRAWS = 200  # A space is used up if so many draws in a row are tried already.

_QUIET = threading.RLock()


class Proposer(Protocol):
    def propose(self, count: int) -> list[Candidate]:
        """Up to so many distinct, untried candidates, and never the default. With none, the space is used up."""


class AtRandom:
    def __init__(self, task: Task, dice: random.Random) -> None:
        self._task, self._dice = task, dice

    def propose(self, count: int) -> list[Candidate]:
        return _distinct(self._task, (self._task.anywhere(self._dice) for _ in range(DRAWS * count)), count)


class ByOptuna:
    """TPE over the positions of the options, which are in order of likeness. It is told of every trial."""

    def __init__(self, task: Task, dice: random.Random) -> None:
        self._task, self._dice, self._told = task, dice, 0
        self._knobs = self._distributions(map(len, task.space.knobs.values()))
        sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=dice.getrandbits(31))
        with _quiet():
            self._study = optuna.create_study(sampler=sampler)

    def propose(self, count: int) -> list[Candidate]:
        with _quiet():
            for candidate, relative in self._task.timed[self._told :]:
                params, value = dict(zip(self._knobs, candidate.point, strict=True)), math.log(min(relative, FAILED))
                self._study.add_trial(optuna.trial.create_trial(params=params, distributions=self._knobs, value=value))
            self._told = len(self._task.timed)
            return _distinct(self._task, self._points(count), count)

    def _distributions(self, sizes: Iterable[int]) -> dict[str, BaseDistribution]:
        return {knob: IntDistribution(0, size - 1) for knob, size in zip(self._task.space.knobs, sizes, strict=True)}

    def _points(self, count: int) -> Iterator[Point]:
        """TPE repeats itself in a discrete space. Then the neighbours of its answer stand in, and last any point."""
        point = self._task.best.point
        for _ in range(count):
            trial = self._study.ask(self._distributions(self._task.sizes))
            # The trial that runs is added as a new one, since it may be another point's.
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)
            yield (point := tuple(trial.params[knob] for knob in self._knobs))
        yield from (self._task.neighbour(point, self._dice) for _ in range(CHILDREN))
        yield from (self._task.anywhere(self._dice) for _ in range(DRAWS * count))


class ByModel:
    """Evolves a pool of candidates under the cost model, from the default, the fastest, and relatives' winners."""

    def __init__(self, task: Task, dice: random.Random, model: CostModel, tasks: Sequence[Task]) -> None:
        self._task, self._dice, self._model = task, dice, model
        self._siblings = [other for other in tasks if other is not task]
        self._optuna: ByOptuna | None = None
        self._waiting: list[Candidate] = []
        self._seen: set[Point] = set()
        self._met = {candidate.features.tobytes() for candidate in (task.default, *(each for each, _ in task.timed))}
        self._inherited = [found.point for found in map(task.refit, task.inherited[:MOST_RELATIVES]) if found]
        self._trusted = _distinct(task, self._inherited, TRUSTED_RELATIVES)
        self._generations = FIRST_GENERATIONS

    def propose(self, count: int) -> list[Candidate]:
        task, correction = self._task, self._correction()
        pool = self._scored([*self._waiting, *self._new([*self._inherited, *self._from_siblings()])], correction)
        fastest = [task.best, *(candidate for candidate, _ in sorted(task.timed, key=itemgetter(1))[:PARENTS])]
        for _ in range(self._generations):
            parents = fastest + [candidate for _, candidate in pool[:PARENTS]]
            children = self._new(self._child(parents) for _ in range(max(CHILDREN, 3 * count // 4)))
            pool = sorted(pool + self._scored(children, correction), key=itemgetter(0))
        self._generations = GENERATIONS
        pool = pool or self._scored(AtRandom(task, self._dice).propose(count), correction)
        if not pool:
            return []
        scores, finalists = zip(*pool[: max(FINALISTS, count)], strict=True)
        chosen = [pool[at] for at in correction.choose(finalists, np.array(scores), count)]
        batch: dict[Schedule, Candidate] = {}
        for score, candidate in [*self._scored(self._outsiders(count), correction), *chosen]:
            if len(batch) < count:
                batch[candidate.schedule] = dataclasses.replace(candidate, predicted=math.exp(score))
                self._met.add(candidate.features.tobytes())
        self._waiting = [candidate for _, candidate in pool[:MOST_WAITING] if candidate.schedule not in batch]
        return list(batch.values())

    def _outsiders(self, count: int) -> list[Candidate]:
        """Those that get a trial without the cost model's consent."""
        trusted, self._trusted = self._trusted[:count], self._trusted[count:]
        if trusted or self._task.fruitless < STALLED or count >= WIDE or self._dice.random() > count / 4:
            return trusted
        self._optuna = self._optuna or ByOptuna(self._task, self._dice)
        return self._optuna.propose(1)

    def _correction(self) -> Correction:
        others = sorted(self._task.timed, key=itemgetter(1))[: MOST_RECALLED - 1]
        timed, relatives = zip((self._task.default, 1.0), *others, strict=True)
        return Correction(timed, np.minimum(np.log(relatives), WORST), self._model.predict(timed))

    def _scored(self, candidates: Sequence[Candidate], correction: Correction) -> list[tuple[float, Candidate]]:
        """Best first."""
        if not candidates:
            return []
        scores = self._model.predict(candidates) + correction.of(candidates)
        return sorted(zip(scores, candidates, strict=True), key=itemgetter(0))

    def _child(self, parents: Sequence[Candidate]) -> Point:
        """Mostly a neighbour of one parent. Else a cross of two, which joins gains that were found apart."""
        mother, father = (self._dice.choice(parents).point for _ in range(2))
        kind = self._dice.random()
        if kind < 0.25 and mother != father:
            return tuple(self._dice.choice(pair) for pair in zip(mother, father, strict=True))
        return self._task.anywhere(self._dice) if kind > 0.92 else self._task.neighbour(mother, self._dice)

    def _from_siblings(self) -> Iterator[Point]:
        """What this job's other kernels have changed from their defaults to win."""
        task = self._task
        winners = [other for other in self._siblings if other.relative < 1 and other.training_samples]
        alike = [other for other in winners if len(other.kernel.stages) == len(task.kernel.stages)]
        for other in self._dice.sample(alike, min(len(alike), MOST_RELATIVES)):
            won, began = other.settings(other.best.point), other.settings(other.default.point)
            yield task.moved(task.best.point, {knob: value for knob, value in won.items() if value != began[knob]})
            yield task.moved(task.best.point, won)

    def _new(self, points: Iterable[Point]) -> list[Candidate]:
        """Only one of those with equal features: mostly they differ in a knob that has no effect on the code."""
        unseen = [point for point in dict.fromkeys(points) if point not in self._seen]
        self._seen.update(unseen)
        found = {each.features.tobytes(): each for each in filter(None, map(self._task.untried, unseen))}
        new = [candidate for features, candidate in found.items() if features not in self._met]
        self._met.update(found)
        return new


def _distinct(task: Task, points: Iterable[Point], count: int) -> list[Candidate]:
    found: dict[Schedule, Candidate] = {}
    for candidate in filter(None, map(task.untried, points)):
        if candidate.schedule != task.default.schedule:
            found[candidate.schedule] = candidate
        if len(found) == count:
            break
    return list(found.values())


@contextmanager
def _quiet() -> Iterator[None]:
    """Optuna's verbosity is global, and the caller may have studies of their own."""
    with _QUIET:
        level = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            yield
        finally:
            optuna.logging.set_verbosity(level)
