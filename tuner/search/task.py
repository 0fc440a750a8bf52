"""One distinct kernel, with all that is known of its schedules."""

from __future__ import annotations

import base64
import math
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.default import default_point
from tilewright.compiler.schedule.schedule import Schedule, ScheduleError
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.schedule.validation import validate
from tilewright.compiler.target import Target
from tilewright.db.rows import Trial
from tilewright.records.refit import nearest_point
from tilewright.tuner.search.features import Features

Point = tuple[int, ...]  # For each knob, the position of an option.
TrainingSample = tuple[str, float]  # A trial's features as the log keeps them, and its time over the default's.

MOST_RECALLED = 96  # Of a kernel's trials in the log, the fastest steer its search. All of them count as tried.
LEAST_PROGRESS = 0.01  # A new best that gains less is kept, but is no sign that more is to come.
REFUTING = 0.93  # Of the default's time.
JUMP = 0.4  # How often a neighbour's knob takes any option, and not a similar one.


@dataclass(frozen=True)
class Candidate:
    """`predicted` is the time over the default's that was expected when it was picked."""

    point: Point
    schedule: Schedule
    features: Array = field(compare=False)
    predicted: float | None = None

    @property
    def prior(self) -> float:
        """The logarithm of its time over the default's, by the analytic estimate."""
        return float(self.features[0])


class Task:
    """With its default schedule, a launch takes `seconds`, and all launches take `share` of the model's time.

    `relative` is the best schedule's time over the default's.
    """

    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel, self.target, self.threads, self.description = kernel, target, threads, describe(kernel)
        self.seconds = self.share = 0.0
        self.relative = 1.0
        self.tried: set[str] = set()
        self.pending: set[Schedule] = set()  # Sent to a machine, and not yet noted.
        self.spent = self.fruitless = 0  # Trials that count towards settling: all, and those since the last progress.
        self.closed = False
        self.trusts_estimate = True  # To say which register tiles are worth a trial.
        self.inherited: list[Schedule] = []
        self.training_samples: list[TrainingSample] = []  # Of this job.
        self._winner: Candidate | None = None
        self._resumed: Sequence[Trial] = ()

    @cached_property
    def space(self) -> Space:
        return Space(self.kernel, self.target, self.threads)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Each knob's number of options to draw from."""
        knobs = self.space.knobs
        return tuple(map(self.space.promising, knobs) if self.trusts_estimate else map(len, knobs.values()))

    @property
    def refutes_estimate(self) -> bool:
        """Whether a schedule that the estimate finds slower than the default has proved clearly faster."""
        return any(candidate.prior > 0 and relative < REFUTING for candidate, relative in self.timed)

    @cached_property
    def default(self) -> Candidate:
        """Finding it is a small search of its own, which a kernel that gets no trial is spared."""
        start = default_point(self.space)
        point = tuple(start[knob] for knob in self.space.knobs)
        return self.as_default(point, self.schedule(point))

    @cached_property
    def timed(self) -> list[tuple[Candidate, float]]:
        """Each with its time over the default's, which is infinite for a failure."""
        fastest = sorted(self._resumed, key=_time)[:MOST_RECALLED]
        recalled = ((self._recall(trial), _time(trial)) for trial in fastest)
        return [(candidate, relative) for candidate, relative in recalled if candidate]

    @property
    def best(self) -> Candidate:
        return self._winner or self.default

    @property
    def is_started(self) -> bool:
        return bool(self.tried) and self.default.schedule.to_json() in self.tried

    def schedule(self, point: Point) -> Schedule:
        return self.space.schedule(dict(zip(self.space.knobs, point, strict=True)))

    def candidate(self, point: Point, schedule: Schedule) -> Candidate:
        return Candidate(point, schedule, self._features.of(schedule, self.default.features))

    def as_default(self, point: Point, schedule: Schedule) -> Candidate:
        return Candidate(point, schedule, self._features.of(schedule))

    def untried(self, point: Point) -> Candidate | None:
        """The candidate at this point, unless its schedule is tried or pending. Strategies get theirs only here."""
        schedule = self.schedule(point)
        is_taken = schedule in self.pending or schedule.to_json() in self.tried
        return None if is_taken else self.candidate(point, schedule)

    def anywhere(self, dice: random.Random) -> Point:
        return tuple(map(dice.randrange, self.sizes))

    def neighbour(self, point: Point, dice: random.Random) -> Point:
        """With one to three knobs moved."""
        moved, knobs = list(point), [knob for knob, size in enumerate(self.sizes) if size > 1]
        weights = [math.log(self.sizes[knob]) for knob in knobs]
        for knob in dice.choices(knobs, weights, k=dice.choice((1, 1, 2, 2, 3))) if knobs else ():
            near, size = moved[knob] + dice.choice((-2, -1, -1, 1, 1, 2)), self.sizes[knob]
            is_near = 0 <= near < size and dice.random() > JUMP
            moved[knob] = near if is_near else (moved[knob] + dice.randrange(1, size)) % size
        return tuple(moved)

    def settings(self, point: Point) -> dict[str, str]:
        """A point by the values of its knobs, which mean the same in another kernel's space."""
        return {knob: options[at] for (knob, options), at in zip(self._spelled.items(), point, strict=True)}

    def moved(self, point: Point, settings: Mapping[str, str]) -> Point:
        """The point with each of these knobs set, where this kernel has the knob and the value."""
        return tuple(
            options.index(settings[knob]) if settings.get(knob) in options else at
            for (knob, options), at in zip(self._spelled.items(), point, strict=True)
        )

    def refit(self, schedule: Schedule) -> Candidate | None:
        """This kernel's nearest schedule to one of another size, CPU or thread count. None if the forms differ."""
        point = nearest_point(self.space, self.default.point, schedule)
        return None if point is None else self.candidate(point, self.schedule(point))

    def inherit(self, schedules: Sequence[str]) -> None:
        """The winners of relatives in the log, nearest first. The search starts from them."""
        for text in schedules:
            with suppress(ScheduleError):
                self.inherited.append(Schedule.from_json(text))

    def trial(self, candidate: Candidate) -> Trial:
        """All that is known of it before it runs."""
        text, point, features = candidate.schedule.to_json(), self.settings(candidate.point), encode(candidate.features)
        return Trial(text, "ok", point=point, predicted=candidate.predicted, features=features)

    def note(self, candidate: Candidate, trial: Trial, *, is_best: bool) -> None:
        self.tried.add(trial.schedule)
        self.timed.append((candidate, _time(trial)))
        self.spent, self.fruitless = self.spent + 1, self.fruitless + 1
        if trial.relative is not None:
            self.training_samples.append((encode(candidate.features), trial.relative))
            if is_best:
                if trial.relative <= (1 - LEAST_PROGRESS) * self.relative:
                    self.fruitless = 0
                self._winner, self.relative = candidate, trial.relative
        if trial.status != "ok" and candidate.schedule == self.default.schedule:
            self.closed = True  # No candidate's output could be checked.

    def resume(self, trials: Sequence[Trial], record: str | None) -> None:
        """Take up the log's trials, oldest first, and the schedule of its record."""
        self._resumed, self.spent, self.fruitless = trials, len(trials), len(trials)
        self.tried.update(trial.schedule for trial in trials)
        self.closed = any(t.status != "ok" and t.schedule == self.default.schedule.to_json() for t in trials)
        won = next((trial for trial in reversed(trials) if trial.schedule == record and _time(trial) < math.inf), None)
        if won and (winner := self._recall(won)):
            self._winner, self.relative = winner, _time(won)
            as_good = (1 + LEAST_PROGRESS) * self.relative
            self.fruitless -= next(number for number, trial in enumerate(trials) if _time(trial) <= as_good)

    def reopen(self, forgotten: int) -> None:
        """So many of its oldest trials no longer count towards settling. They are still not repeated."""
        self.spent = max(self.spent - forgotten, 0)
        self.fruitless, self.closed = min(self.fruitless, self.spent), False

    def _recall(self, trial: Trial) -> Candidate | None:
        try:
            schedule = Schedule.from_json(trial.schedule)
            validate(self.kernel, schedule, self.target)
        except ScheduleError:
            return None
        return self.candidate(self.moved(self.default.point, trial.point), schedule)

    @cached_property
    def _features(self) -> Features:
        return Features(self.space)

    @cached_property
    def _spelled(self) -> dict[str, list[str]]:
        return {knob: [repr(option) for option in options] for knob, options in self.space.knobs.items()}


def _time(trial: Trial) -> float:
    """Over the default's. Infinite for a failure, and for a number that is damaged."""
    return trial.relative if trial.relative is not None and trial.relative > 0 else math.inf


def encode(features: Array) -> str:
    return base64.b64encode(features.astype("<f2").tobytes()).decode()


def decode(text: str) -> Array:
    """Empty, if the text is damaged."""
    try:
        return np.frombuffer(base64.b64decode(text), "<f2").astype(np.float32)
    except ValueError:
        return np.empty(0, np.float32)
