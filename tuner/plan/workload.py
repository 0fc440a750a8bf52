"""One model at one size: its profile before the search, its algorithms, and the confirmation after the search."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from tilewright.base.paired import interval, ratio
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.passes.formats.recipe import formats_in
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.db.rows import Accuracy, Plan, Shapes
from tilewright.records.picking import stored_schedule
from tilewright.tuner.budget import Budget
from tilewright.tuner.measure.model_bench import LEAST_ROUNDS
from tilewright.tuner.measure.race import cautious_ratio
from tilewright.tuner.measure.worker import WorkerError
from tilewright.tuner.plan.algorithms import Election
from tilewright.tuner.plan.contests import Contests
from tilewright.tuner.plan.lineup import Entrant, Lineup

LEAST_MODEL_GAIN = 0.005
MOST_ALGORITHM_BUILDS = 8
PROFILE_SECONDS = 0.1
# A step has hung if it takes this long, plus this many times as long as the untuned model's compile and profile.
HANG_SECONDS = 60.0
HANG_PROFILES = 20
# A contest ends when its result is precise. On a noisy machine it ends after this long, or this share of the budget.
ALGORITHM_SECONDS = 0.3
CONFIRMING_SECONDS = 1.5
MOST_CONTEST_SHARE = 0.03


class Workload:
    """Starts by profiling the untuned model.

    `base` has the chosen algorithms and the default schedules. `tuned` exists once the search has been confirmed, and
    it was timed in turns with `untuned`. With an `accuracy`, `base` has lossy formats too.
    """

    def __init__(self, contests: Contests, budget: Budget, shapes: Shapes) -> None:
        self._contests, self._budget, self.shapes = contests, budget, shapes
        start = budget.elapsed
        [self.untuned] = contests.run([Lineup.of(shapes, {}, {})], PROFILE_SECONDS)
        self._profiling_seconds = budget.elapsed - start
        self.base, self._previous = self.untuned, self.untuned.lineup
        self._reference = self.untuned  # What no algorithm or schedule may change the outputs of.
        self.accuracy: Accuracy | None = None
        self._previous_kernels: dict[str, Kernel] = {}
        self.choices: dict[str, str] = {}  # Every site that has been decided, for the default too.
        self.tuned: Entrant | None = None
        self.notes: list[str] = []

    @property
    def kernels(self) -> dict[str, Kernel]:
        """All that a plan may name."""
        return (
            self.untuned.build.kernels
            | self._reference.build.kernels
            | self._previous_kernels
            | self.base.build.kernels
        )

    @property
    def confirming_seconds(self) -> float:
        """A guess: two builds, and two contests of up to three entrants."""
        rounds = (2 + (self._previous != self.untuned.lineup)) * LEAST_ROUNDS * self.untuned.timing.seconds
        return 2 * (self._contests.build_seconds + max(self._capped(CONFIRMING_SECONDS), rounds))

    def resume(self, plan: Plan, target: Target) -> None:
        """Keep a plan's formats and algorithms. It stays in the running, so that tuning again never loses ground."""
        with self._surviving("The last plan"):
            if plan.accuracy is not None:
                self._take_formats(formats_in(plan.choices), plan.accuracy)
            if (lineup := self._choosing(plan.choices)) != self.base.lineup:
                self._check(lineup)
                [self.base] = self._contests.run([lineup], PROFILE_SECONDS)
            self.choices |= plan.choices
            kernels = self.base.build.kernels
            texts = {entry.key: entry.schedule for entry in plan.kernels if entry.key in kernels and entry.schedule}
            schedules = {key: stored_schedule(text, kernels[key], target) for key, text in texts.items()}
            previous = self._with({key: schedule for key, schedule in schedules.items() if schedule})
            self._check(previous)
            self._previous_kernels, self._previous = self._contests.build(previous).kernels, previous

    def reopen_choices(self) -> None:
        self.choices, self.base = dict(self._reference.lineup.choices), self._reference

    def choose_algorithms(self, end: float) -> None:
        """Decide the open sites. Those whose options cannot be timed before `end` seconds have elapsed stay open."""
        builds, step = 0, self._profiling_seconds / 2
        while offers := {site: offer for site, offer in self.base.build.offers.items() if site not in self.choices}:
            election = Election(offers)
            # Each step must leave time for one more build, of the mixture that wins.
            while builds < MOST_ALGORITHM_BUILDS and self._budget.elapsed + 2 * step < end:
                if not (switches := election.next_switches()):
                    break
                start = self._budget.elapsed
                self._try_switches(election, switches)
                builds, step = builds + 1, self._budget.elapsed - start
            if not (decided := election.result()):
                return
            self._adopt(decided, {site: offers[site].default for site in decided})

    def confirm(self, winners: Mapping[str, Schedule]) -> Entrant:
        """Drop the winners that lose in place. Then time what is left against the untuned model, on fresh samples."""
        entrants: list[Entrant] = []
        with self._surviving("The tuned model"):
            kept = self._with(self._fastest_in_place([self._with(winners), self._previous]))
            self._keep(kept)
            self._check(kept)
            entrants = self._final([kept])
        untuned, *rivals = entrants = entrants or self._final([])
        times = [1 - LEAST_MODEL_GAIN, *(_standing(rival, untuned) for rival in rivals)]
        self.untuned, self.tuned = untuned, entrants[times.index(min(times))]
        self._contests.keep([], self.shapes)
        return self.tuned

    def _take_formats(self, formats: Mapping[str, str], accuracy: Accuracy) -> None:
        [self._reference] = self._contests.run([Lineup.of(self.shapes, formats, {})], PROFILE_SECONDS)
        self.base, self._previous = self._reference, self._reference.lineup
        self.choices, self.accuracy = dict(formats), accuracy

    def _keep(self, lineup: Lineup) -> None:
        held = [self.untuned.lineup, self._reference.lineup, self._previous, self.base.lineup]
        self._contests.keep([*held, lineup], self.shapes)

    def _check(self, lineup: Lineup) -> None:
        """Always against the same lineup, so that errors cannot add up from one adopted step to the next."""
        if lineup != self._reference.lineup and not self._contests.agree(self._reference.lineup, lineup):
            raise WorkerError("wrong", "the model's outputs change")

    def _final(self, lineups: Sequence[Lineup]) -> list[Entrant]:
        lineups = [self.untuned.lineup, self._previous, *lineups]
        return self._contests.run(lineups, self._capped(CONFIRMING_SECONDS) if len(set(lineups)) > 1 else 0)

    def _fastest_in_place(self, lineups: Sequence[Lineup]) -> dict[str, Schedule]:
        rivals = [lineup for lineup in lineups if lineup.schedules]
        if not rivals:
            return {}
        if set(rivals) == {self._previous} and self._previous.choices == self.base.lineup.choices:
            return dict(self._previous.schedules)
        entrants = self._contests.run([self.base.lineup, *rivals], self._capped(CONFIRMING_SECONDS))
        kept = {}
        for key, default in entrants[0].timing.kernels.items():
            changed = [entrants[0], *(e for e in entrants if e.is_changed(key) and key in e.timing.kernels)]
            kept[key] = min(changed, key=lambda rival: ratio(rival.timing.kernels[key], default)).schedule(key)
        return kept

    def _try_switches(self, election: Election, switches: Mapping[str, str]) -> None:
        lineup = self._choosing(switches)
        self._keep(lineup)
        with self._surviving(f"Choosing {', '.join(f'{name} for {site}' for site, name in switches.items())}"):
            self._check(lineup)
            held, rival = self._contests.run([self.base.lineup, lineup], self._capped(ALGORITHM_SECONDS))
            election.judge(switches, held.timing, rival.timing)
            return
        election.disqualify(switches)

    def _adopt(self, decided: Mapping[str, str], defaults: Mapping[str, str]) -> None:
        """The parts were judged one by one, so the whole gets a veto."""
        lineup = self._choosing(decided)
        self._keep(lineup)
        self.choices |= defaults
        if lineup != self.base.lineup:
            with self._surviving("The mixture of the fastest algorithms"):
                self._check(lineup)
                held, rival = self._contests.run([self.base.lineup, lineup], self._capped(ALGORITHM_SECONDS))
                if interval(rival.timing.runs, held.timing.runs)[0] <= 1:
                    self.base, self.choices = rival, self.choices | dict(decided)

    def _choosing(self, choices: Mapping[str, str]) -> Lineup:
        offers = self.base.build.offers | self.untuned.build.offers
        wanted = (self.choices | dict(choices)).items()
        changed = {site: name for site, name in wanted if site not in offers or name != offers[site].default}
        return Lineup.of(self.shapes, changed, {})

    def _with(self, schedules: Mapping[str, Schedule]) -> Lineup:
        defaults = self.base.build.defaults
        changed = {key: schedule for key, schedule in schedules.items() if schedule != defaults.get(key, schedule)}
        return Lineup.of(self.shapes, dict(self.base.lineup.choices), changed)

    def _capped(self, seconds: float) -> float:
        return min(seconds, MOST_CONTEST_SHARE * self._budget.seconds)

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        self._contests.patience = HANG_SECONDS + HANG_PROFILES * self._profiling_seconds
        try:
            with self._contests.surviving(what, self.notes):
                yield
        finally:
            self._contests.patience = math.inf


def _standing(rival: Entrant, untuned: Entrant) -> float:
    """Its time over the untuned model's. Unless its gain is beyond the noise, its best run must gain too."""
    times = rival.timing.runs, untuned.timing.runs
    return ratio(*times) if interval(*times)[1] < 1 else cautious_ratio(*times)
