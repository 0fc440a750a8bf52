"""One distinct kernel, with all that is known of its schedules."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.schedule.default import default_point
from tilewright.compiler.schedule.estimate import estimate
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.schedule.space import Space
from tilewright.compiler.target import Target
from tilewright.db.rows import Trial
from tilewright.tuner.features import features
from tilewright.tuner.lookup import stored_schedule

Point = tuple[int, ...]  # For each knob, the position of an option.

MOST_RECALLED = 200  # Trials from the log that the cost model learns from. All of them count as tried.


@dataclass(frozen=True)
class Candidate:
    """`prior` is the logarithm of its time over the default's, by the analytic estimate."""

    point: Point
    schedule: Schedule
    features: tuple[float, ...]
    prior: float


class Task:
    """With its default schedule, a launch takes `seconds`, and all launches take `share` of the model's time.

    `relative` is the best schedule's time over the default's.
    """

    def __init__(self, kernel: Kernel, target: Target, threads: int) -> None:
        self.kernel, self.description = kernel, describe(kernel)
        self.seconds = self.share = 0.0
        self._target, self._threads = target, threads
        self._winner: Candidate | None = None
        self.relative = 1.0
        self.tried: set[str] = set()
        self.timed: list[tuple[Candidate, float]] = []
        self.fruitless = 0  # Trials since the last new best.
        self.closed = False

    @cached_property
    def space(self) -> Space:
        return Space(self.kernel, self._target, self._threads)

    @cached_property
    def default(self) -> Candidate:
        """Finding it is a small search of its own, which a kernel that gets no trial is spared."""
        start = default_point(self.space)
        point = tuple(start[knob] for knob in self.space.knobs)
        schedule = self.schedule(point)
        own = features(self.kernel, schedule, estimate(self.kernel, schedule, self._target, self._threads))
        return Candidate(point, schedule, (*own, *[0.0] * len(own)), 0.0)

    @property
    def best(self) -> Candidate:
        return self._winner or self.default

    @property
    def is_started(self) -> bool:
        return bool(self.tried) and self.default.schedule.to_json() in self.tried

    def schedule(self, point: Point) -> Schedule:
        return self.space.schedule(dict(zip(self.space.knobs, point, strict=True)))

    def candidate(self, point: Point, schedule: Schedule) -> Candidate:
        """Its features are its own, and then their differences from the default's."""
        own = features(self.kernel, schedule, estimate(self.kernel, schedule, self._target, self._threads))
        changes = [value - default for value, default in zip(own, self.default.features, strict=False)]
        return Candidate(point, schedule, (*own, *changes), prior=changes[0])

    def settings(self, point: Point) -> dict[str, str]:
        """A point by the values of its knobs, which mean the same in another kernel's space."""
        return {knob: repr(options[at]) for (knob, options), at in zip(self.space.knobs.items(), point, strict=True)}

    def moved(self, point: Point, settings: Mapping[str, str]) -> Point:
        """The point with each of these knobs set, where this kernel has the knob and the value."""
        spelled = [[repr(option) for option in options] for options in self.space.knobs.values()]
        return tuple(
            options.index(settings[knob]) if settings.get(knob) in options else at
            for knob, options, at in zip(self.space.knobs, spelled, point, strict=True)
        )

    def note(self, candidate: Candidate, trial: Trial, *, is_best: bool) -> None:
        self.tried.add(trial.schedule)
        self.timed.append((candidate, trial.relative or math.inf))
        self.fruitless += 1
        if is_best and trial.relative is not None:
            self._winner, self.relative, self.fruitless = candidate, trial.relative, 0
        if trial.status != "ok" and candidate.schedule == self.default.schedule:
            self.closed = True  # No candidate's output could be checked.

    def resume(self, trials: Sequence[Trial], record: str | None) -> None:
        """Take up the log's trials, oldest first, and the schedule of its record."""
        self.tried.update(trial.schedule for trial in trials)
        for number, trial in enumerate(trials):
            if trial.schedule == record or number >= len(trials) - MOST_RECALLED:
                schedule = stored_schedule(trial.schedule, self.kernel, self._target)
                if schedule is not None:
                    candidate = self.candidate(self.moved(self.default.point, trial.point), schedule)
                    self.note(candidate, trial, is_best=trial.schedule == record)
