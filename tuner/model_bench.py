"""Compiles and times the whole model. It lives in a worker, so that a job can end on time whatever the model does."""

from __future__ import annotations

import dataclasses
import functools
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.compiler.errors import InputError
from tilewright.compiler.frontend.load import ModelSource, load
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.passes.choices import Offer
from tilewright.compiler.runtime.executable import Executable
from tilewright.compiler.runtime.inputs import Shape
from tilewright.compiler.runtime.memory import Arena
from tilewright.compiler.runtime.model import CompiledModel
from tilewright.compiler.runtime.picks import Advice, Pick, cached_default_schedule, default_advisor
from tilewright.compiler.runtime.variant import Sample
from tilewright.compiler.runtime.weights import Weights
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target
from tilewright.db.rows import Shapes
from tilewright.tuner.race import take_turns
from tilewright.tuner.sizes import sample_inputs

TURN_SECONDS = 0.002  # A short model runs again and again for this long, and the median is one sample.
MOST_REPEATS = 15
LEAST_ROUNDS = 5
LEAST_ROUNDS_ALONE = 3
MOST_ROUNDS = 101
TICK = 1e-9  # Keeps every time above zero, so that any two have a ratio.


@dataclass(frozen=True)
class Lineup:
    """One way to compile the model at one size: the choices and the schedules, by kernel, that are not the default."""

    shapes: frozenset[tuple[str, Shape]]
    choices: frozenset[tuple[str, str]]
    schedules: frozenset[tuple[str, Schedule]]

    @staticmethod
    def of(shapes: Shapes, choices: Mapping[str, str], schedules: Mapping[str, Schedule]) -> Lineup:
        return Lineup(frozenset(shapes.items()), frozenset(choices.items()), frozenset(schedules.items()))


@dataclass(frozen=True)
class Build:
    """What a lineup compiles to, by kernel key."""

    kernels: dict[str, Kernel]
    defaults: dict[str, Schedule]
    launches: dict[str, int]
    offers: dict[str, Offer]
    weight_bytes: int


@dataclass(frozen=True)
class Timing:
    """Seconds in each round: of the whole run, of each kernel's launches, and of those that a choice gave rise to."""

    runs: tuple[float, ...]
    kernels: dict[str, tuple[float, ...]]
    sites: dict[str, tuple[float, ...]]

    @property
    def seconds(self) -> float:
        return statistics.median(self.runs)

    @functools.cached_property
    def total(self) -> float:
        """What `seconds_of` adds up to, or the run if that is longer."""
        return max(sum(map(statistics.median, self.kernels.values())), self.seconds)

    @functools.cached_property
    def shares(self) -> dict[str, float]:
        """By each kernel's best round, or one interruption would draw the whole search to the kernel that it hit."""
        bests = {kernel: min(samples) for kernel, samples in self.kernels.items()}
        total = sum(bests.values())
        return {kernel: seconds / total for kernel, seconds in bests.items()}

    def seconds_of(self, kernel: str) -> float | None:
        return statistics.median(self.kernels[kernel]) if kernel in self.kernels else None


_Turn = tuple[float, list[float]]  # One sample of the whole run, and one of each launch.


class _Compiled:
    """Native code for each region of a model, with the inputs that the region had in one real run."""

    def __init__(self, samples: Sequence[Sample], executables: Sequence[Executable]) -> None:
        self._parts = list(zip(executables, samples, strict=True))
        self.launches = [launch for executable in executables for launch in executable.launches]
        self.offers = {site: offer for sample in samples for site, offer in sample.region.offered.items()}
        self._run()  # The first run allocates.
        self._repeats = min(int(TURN_SECONDS / self._run()[0]) + 1, MOST_REPEATS)

    def turn(self) -> _Turn:
        runs, laps = zip(*[self._run() for _ in range(self._repeats)], strict=True)
        return statistics.median(runs), [statistics.median(samples) for samples in zip(*laps, strict=True)]

    def timing(self, turns: Sequence[_Turn]) -> Timing:
        def summed(positions: Sequence[int]) -> tuple[float, ...]:
            return tuple(sum(laps[at] for at in positions) + TICK for _, laps in turns)

        kernels, sites = defaultdict(list), {}
        for at, launch in enumerate(self.launches):
            kernels[launch.kernel.key].append(at)
        for site, offer in self.offers.items():
            nodes = set(offer.origins)
            own = [at for at, launch in enumerate(self.launches) if not nodes.isdisjoint(launch.origins)]
            sites[site] = summed(own or range(len(self.launches)))
        return Timing(tuple(run for run, _ in turns), {key: summed(own) for key, own in kernels.items()}, sites)

    def _run(self) -> _Turn:
        start = time.perf_counter()
        laps = [lap for code, sample in self._parts for lap in code.profile(sample.inputs, sample.sizes)]
        return time.perf_counter() - start + TICK, laps


class ModelBench:
    """`inputs` are the user's samples, which may be none. A `symbolic` model leaves its free dimensions free."""

    def __init__(
        self, source: ModelSource, inputs: Mapping[str, Any], target: Target, threads: int, symbolic: bool
    ) -> None:
        self._model, self._given, self._symbolic = load(source), inputs, symbolic
        self._target, self._threads = target, threads
        self._weights, self._arenas = Weights(), list[Arena]()
        self._sketches: dict[Lineup, list[Sample]] = {}  # By lineups without schedules.
        self._compiled: dict[Lineup, _Compiled] = {}

    def build(self, lineup: Lineup) -> Build:
        """Made-up integers are all 1, which suits masks, counts and divisors, or else all 0, which is any index."""
        plain = dataclasses.replace(lineup, schedules=frozenset())
        if plain in self._sketches:
            return self._build(lineup, self._sketches[plain])
        for integer in (1, 0):
            try:
                self._sketches[plain] = self._sketch(lineup, integer)
                return self._build(lineup, self._sketches[plain])
            except InputError as error:
                refusal = error
        raise InputError(refusal.message, refusal.remedy or "sample inputs that the model accepts: --inputs FILE.npz")

    def contest(self, lineups: Sequence[Lineup], seconds: float) -> list[Timing]:
        """Time lineups that have been built, in turns, for about this long."""
        models = [self._compiled[lineup] for lineup in lineups]
        turns: list[list[_Turn]] = [[] for _ in models]
        end, least = time.monotonic() + seconds, LEAST_ROUNDS if len(models) > 1 else LEAST_ROUNDS_ALONE
        for number in range(MOST_ROUNDS):
            if number >= least and time.monotonic() > end:
                break
            for own, more in zip(turns, take_turns([m.turn for m in models], range(number, number + 1)), strict=True):
                own += more
        return [model.timing(own) for model, own in zip(models, turns, strict=True)]

    def forget(self, lineups: Sequence[Lineup]) -> None:
        for lineup in lineups:
            del self._compiled[lineup]
            self._sketches.pop(lineup, None)

    def _sketch(self, lineup: Lineup, integer: int) -> list[Sample]:
        """Tracing once for all schedules is quicker, and it fixes the sizes that depend on data."""
        inputs = sample_inputs(self._model, dict(lineup.shapes), self._given, integer)
        pinned, target, threads = None if self._symbolic else inputs, self._target, self._threads
        model = CompiledModel(
            self._model, target=target, threads=threads, inputs=pinned, lazy=True, weights=self._weights
        )
        return model.sketch(inputs, Advice(default_advisor(target, threads)({}).picker, dict(lineup.choices)))

    def _build(self, lineup: Lineup, samples: Sequence[Sample]) -> Build:
        programs, where = [sample.region.program for sample in samples], (self._target, self._threads)
        launches = [launch for program in programs for launch in program.launches]
        kernels = {launch.kernel.key: launch.kernel for launch in launches}
        defaults = {key: cached_default_schedule(kernel, *where) for key, kernel in kernels.items()}
        picks = {key: Pick(schedule, "tuned", "") for key, schedule in (defaults | dict(lineup.schedules)).items()}
        executables = [Executable(program, picks, *where, self._weights, self._arenas) for program in programs]
        compiled = self._compiled[lineup] = _Compiled(samples, executables)
        weights = {buffer for launch in launches for buffer in launch.buffers if isinstance(buffer, Tensor)}
        weight_bytes = sum(dim.value_of(tensor.size) * tensor.dtype.size for tensor in weights)
        counts = Counter(launch.kernel.key for launch in launches)
        return Build(kernels, defaults, counts, compiled.offers, weight_bytes)
