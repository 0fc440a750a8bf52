"""Which schedule of a kernel to time next: several sources propose, and the cost model picks."""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, IntDistribution

from tilewright.compiler.schedule.schedule import Schedule
from tilewright.tuner.cost_model import WORST, CostModel
from tilewright.tuner.task import Candidate, Point, Task

NEIGHBOURS = 24  # Drawn for each pick. Judging them must cost far less than compiling one.
PROPOSALS = 2  # Asked of Optuna on its turn.
PARENTS = 3
MOST_WAITING = 200
DOUBT = 0.02  # Noise on predictions, so that knobs to which the model is blind get tried too.
HOPELESS = math.log(1.5)  # A source loses its turn if its best is predicted this far behind the kernel's best.


class Search:
    """The sources take turns, which keeps a cost model that is sure and wrong from having every pick."""

    def __init__(self, task: Task, model: CostModel, seed: int) -> None:
        self._task, self._model = task, model
        self._random = random.Random(f"{seed} {task.kernel.key} {len(task.tried)}")
        self._sizes = [len(options) for options in task.space.knobs.values()]
        self._open = [knob for knob, size in enumerate(self._sizes) if size > 1]
        self._waiting: dict[Schedule, Candidate] = {}
        self._leaders: list[Candidate] = []
        self._sampler = _Sampler(self._sizes, self._random.getrandbits(31))

    def pick(self, tasks: Sequence[Task]) -> tuple[Candidate, float] | None:
        """An untried candidate and its predicted time over the default's, or None if none can be found."""
        if not self._open:
            return None
        usual = (self._from_relatives, self._from_anywhere, self._from_one_knob)
        sources = (*usual, self._from_anywhere, *usual, self._from_optuna)
        for source in (sources[(len(self._task.tried) - 1) % len(sources)], self._from_anywhere, self._from_afar):
            if candidates := source(tasks):
                *scores, best = self._model.predict([*candidates, self._task.best])
                at = int(np.argmin([score + self._random.gauss(0, DOUBT) for score in scores]))
                if scores[at] - best < HOPELESS or source in (self._from_anywhere, self._from_afar):
                    del self._waiting[candidates[at].schedule]
                    return candidates[at], self._task.relative * math.exp(scores[at] - best)
        return None

    def _from_relatives(self, tasks: Sequence[Task]) -> list[Candidate]:
        """What each kernel with the same knobs has changed from its default to win."""
        task, points = self._task, []
        for other in tasks:
            if other is not task and other.relative < 1 and other.space.knobs.keys() & task.space.knobs.keys():
                won, began = other.settings(other.best.point), other.settings(other.default.point)
                changed = {knob: value for knob, value in won.items() if value != began[knob]}
                points += [task.moved(task.best.point, changed), task.moved(task.best.point, won)]
        return self._admit(self._random.sample(points, min(len(points), NEIGHBOURS)))

    def _from_one_knob(self, _: Sequence[Task]) -> list[Candidate]:
        """Coordinate descent: the options of one knob, with the others as in the best."""
        knob, point = self._random.choice(self._open), self._task.best.point
        options = self._random.sample(range(self._sizes[knob]), min(self._sizes[knob], NEIGHBOURS))
        return self._admit((*point[:knob], option, *point[knob + 1 :]) for option in options)

    def _from_optuna(self, _: Sequence[Task]) -> list[Candidate]:
        return self._admit(self._sampler.propose(self._task.timed))

    def _from_anywhere(self, _: Sequence[Task]) -> list[Candidate]:
        """All that has been proposed so far, with new neighbours of the best points, measured and predicted."""
        fastest = [candidate for candidate, _ in sorted(self._task.timed, key=lambda pair: pair[1])[:PARENTS]]
        parents = [self._task.best] * PARENTS + fastest + self._leaders
        self._admit(self._neighbour(self._random.choice(parents).point) for _ in range(NEIGHBOURS))
        waiting = list(self._waiting.values())
        ranked = [waiting[at] for at in np.argsort(self._model.predict(waiting))[:MOST_WAITING]] if waiting else []
        self._waiting, self._leaders = {candidate.schedule: candidate for candidate in ranked}, ranked[:PARENTS]
        return ranked

    def _from_afar(self, _: Sequence[Task]) -> list[Candidate]:
        return self._admit(tuple(map(self._random.randrange, self._sizes)) for _ in range(4 * NEIGHBOURS))

    def _neighbour(self, point: Point) -> Point:
        moved = list(point)
        for knob in self._random.choices(self._open, k=self._random.choice((1, 1, 2, 3))):
            near = moved[knob] + self._random.choice((-2, -1, -1, 1, 1, 2))
            jump = not 0 <= near < self._sizes[knob] or self._random.random() < 0.4
            moved[knob] = self._random.randrange(self._sizes[knob]) if jump else near
        return tuple(moved)

    def _admit(self, points: Iterable[Point]) -> list[Candidate]:
        """The distinct, untried candidates among these points. They wait from now on."""
        found = {}
        for point in dict.fromkeys(points):
            schedule = self._task.schedule(point)
            if schedule not in self._waiting and schedule.to_json() not in self._task.tried:
                self._waiting[schedule] = self._task.candidate(point, schedule)
            if schedule in self._waiting:
                found[schedule] = self._waiting[schedule]
        return list(found.values())


class _Sampler:
    """Optuna's TPE over the positions of the options. It is told of every trial, whoever proposed it."""

    def __init__(self, sizes: Sequence[int], seed: int) -> None:
        self._knobs: dict[str, BaseDistribution] = {
            str(n): IntDistribution(0, size - 1) for n, size in enumerate(sizes)
        }
        with _quiet():
            self._study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=seed))
        self._asked: dict[Point, optuna.Trial] = {}
        self._told = 0

    def propose(self, timed: Sequence[tuple[Candidate, float]]) -> list[Point]:
        with _quiet():
            for candidate, relative in timed[self._told :]:
                self._tell(candidate.point, min(math.log(relative), WORST))
            self._told = len(timed)
            asked = [self._study.ask(self._knobs) for _ in range(PROPOSALS)]
        proposals = {tuple(trial.params[knob] for knob in self._knobs): trial for trial in asked}
        self._asked |= proposals
        return list(proposals)

    def _tell(self, point: Point, value: float) -> None:
        if point in self._asked:
            self._study.tell(self._asked.pop(point), value)
        else:
            params = dict(zip(self._knobs, point, strict=True))
            self._study.add_trial(optuna.trial.create_trial(params=params, distributions=self._knobs, value=value))


@contextmanager
def _quiet() -> Iterator[None]:
    """Optuna's verbosity is global, and the caller may have studies of their own."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
