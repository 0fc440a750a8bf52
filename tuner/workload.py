"""One model at one size: its profile before the search, its algorithms, and the confirmation after the search."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.db.rows import Plan, Shapes
from tilewright.tuner.budget import Budget
from tilewright.tuner.lookup import stored_schedule
from tilewright.tuner.model_bench import LEAST_ROUNDS, Build, Lineup, ModelBench, Timing
from tilewright.tuner.race import ratio
from tilewright.tuner.worker import Worker

LEAST_MODEL_GAIN = 0.005
LEAST_SITE_GAIN = 0.03  # Another algorithm must gain this much to replace the default.
PROFILE_SECONDS = 0.1
KERNEL_SECONDS = 0.1  # To compile one.
PACKED_BYTES_PER_SECOND = 150e6


@dataclass(frozen=True)
class Entrant:
    """One way to compile the model, and how it ran in one contest."""

    lineup: Lineup
    build: Build
    timing: Timing

    def schedule(self, kernel: str) -> Schedule:
        return dict(self.lineup.schedules).get(kernel, self.build.defaults[kernel])

    def is_changed(self, kernel: str) -> bool:
        return kernel in dict(self.lineup.schedules)


class Workload:
    """Starts by profiling the untuned model. Each later comparison of whole models takes about `contest_seconds`.

    `base` has the chosen algorithms and the default schedules. `tuned` exists once the search has been confirmed, and
    it was timed in turns with `untuned`.
    """

    def __init__(self, bench: Worker[ModelBench], budget: Budget, shapes: Shapes, contest_seconds: float) -> None:
        self._bench, self._budget, self.shapes, self._contest_seconds = bench, budget, shapes, contest_seconds
        self._builds: dict[Lineup, Build] = {}
        [self.untuned] = self._contest([Lineup.of(shapes, {}, {})], PROFILE_SECONDS)
        self.base, self._previous = self.untuned, self.untuned.lineup
        self.choices: dict[str, str] = {}  # Every site that has been decided, for the default too.
        self.tuned: Entrant | None = None

    @property
    def confirming_seconds(self) -> float:
        """A guess: the winners' code, their weights, and two contests."""
        build = self.base.build
        rounds = (2 + 3 * LEAST_ROUNDS) * self.untuned.timing.seconds
        building = KERNEL_SECONDS * len(build.kernels) + build.weight_bytes / PACKED_BYTES_PER_SECOND
        return building + 2 * max(self._contest_seconds, rounds)

    def resume(self, plan: Plan, target: Target) -> None:
        """Keep an earlier job's algorithms. Its plan stays in the running, so that tuning again never loses ground."""
        self._decide(plan.choices)
        kernels = self.base.build.kernels
        texts = {entry.key: entry.schedule for entry in plan.kernels if entry.key in kernels and entry.schedule}
        schedules = {key: stored_schedule(text, kernels[key], target) for key, text in texts.items()}
        self._previous = self._with({key: schedule for key, schedule in schedules.items() if schedule})
        self._build(self._previous)

    def choose_algorithms(self, end: float) -> None:
        """Switch all open sites at once, and judge each by its own launches.

        Options that cannot be built before `end` seconds have elapsed are left out, and their sites stay open.
        """
        offers = {site: offer for site, offer in self.base.build.offers.items() if site not in self.choices}
        others = {site: [name for name in offer.options if name != offer.default] for site, offer in offers.items()}
        lineups, switches, step = [], [], self.confirming_seconds / 2
        for rank in range(max(map(len, others.values()), default=0)):
            start = self._budget.elapsed
            if start + 2 * step > end:  # One build for this rank, and one for the mixture that wins.
                break
            switches.append({site: names[rank] for site, names in others.items() if rank < len(names)})
            lineups.append(Lineup.of(self.shapes, self.choices | switches[-1], {}))
            self._build(lineups[-1])
            step = self._budget.elapsed - start
        if not lineups:
            return
        held, *rivals = self._contest([self.base.lineup, *lineups], self._contest_seconds)
        times = {site: {offer.default: 1 - LEAST_SITE_GAIN} for site, offer in offers.items()}
        for switch, rival in zip(switches, rivals, strict=True):
            for site in switch.keys() & rival.timing.sites.keys():
                times[site][switch[site]] = ratio(rival.timing.sites[site], held.timing.sites[site])
        fastest = {site: min(own, key=own.__getitem__) for site, own in times.items()}
        settled = {site for site in offers if len(others[site]) <= len(rivals) or fastest[site] != offers[site].default}
        self._decide({site: name for site, name in fastest.items() if site in settled})

    def confirm(self, winners: Mapping[str, Schedule]) -> Entrant:
        """Drop the winners that lose in place. Then time what is left against the untuned model, on fresh samples."""
        kept = self._fastest_in_place([self._with(winners), self._previous])
        entrants = self._contest([self.untuned.lineup, self._previous, self._with(kept)], self._contest_seconds)
        times = [1 - LEAST_MODEL_GAIN, *(ratio(other.timing.runs, entrants[0].timing.runs) for other in entrants[1:])]
        self.untuned, self.tuned = entrants[0], entrants[times.index(min(times))]
        self._keep([])
        return self.tuned

    def _fastest_in_place(self, lineups: Sequence[Lineup]) -> dict[str, Schedule]:
        if not any(lineup.schedules for lineup in lineups):
            return {}
        entrants = self._contest(
            [self.base.lineup, *filter(lambda lineup: lineup.schedules, lineups)], self._contest_seconds
        )
        kept = {}
        for key, default in entrants[0].timing.kernels.items():
            rivals = [entrants[0], *(e for e in entrants if e.is_changed(key) and key in e.timing.kernels)]
            kept[key] = min(rivals, key=lambda rival: ratio(rival.timing.kernels[key], default)).schedule(key)
        return kept

    def _decide(self, choices: Mapping[str, str]) -> None:
        self.choices |= choices
        offers = self.untuned.build.offers
        changed = {
            site: name for site, name in self.choices.items() if site not in offers or name != offers[site].default
        }
        lineup = Lineup.of(self.shapes, changed, {})
        self._keep([self.untuned.lineup, self._previous, lineup])
        if lineup != self.base.lineup:
            [self.base] = self._contest([lineup], PROFILE_SECONDS)

    def _with(self, schedules: Mapping[str, Schedule]) -> Lineup:
        defaults = self.base.build.defaults
        changed = {key: schedule for key, schedule in schedules.items() if schedule != defaults.get(key, schedule)}
        return Lineup.of(self.shapes, dict(self.base.lineup.choices), changed)

    def _contest(self, lineups: Sequence[Lineup], seconds: float) -> list[Entrant]:
        """An entrant for each distinct lineup."""
        distinct = list(dict.fromkeys(lineups))
        builds = [self._build(lineup) for lineup in distinct]
        timings = self._bench.call(self._budget.left_at_most, ModelBench.contest, distinct, seconds)
        return [Entrant(*parts) for parts in zip(distinct, builds, timings, strict=True)]

    def _build(self, lineup: Lineup) -> Build:
        if lineup not in self._builds:
            self._builds[lineup] = self._bench.call(self._budget.left_at_most, ModelBench.build, lineup)
        return self._builds[lineup]

    def _keep(self, lineups: Sequence[Lineup]) -> None:
        """Each of the others holds a copy of the weights."""
        dropped = [lineup for lineup in self._builds if lineup not in lineups]
        self._bench.call(self._budget.left_at_most, ModelBench.forget, dropped)
        self._builds = {lineup: build for lineup, build in self._builds.items() if lineup in lineups}
