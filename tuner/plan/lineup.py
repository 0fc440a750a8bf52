"""The ways to compile a whole model that a job compares, what they compile to, and how they ran."""

from __future__ import annotations

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.passes.choices import Choice
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.db.rows import Shapes
from tilewright.tuner.measure.contention import Usage

TICK = 1e-9  # Keeps every time above zero, so that any two have a ratio.

Samples = tuple[float, ...]


@dataclass(frozen=True)
class Lineup:
    """One way to compile the model at one size: the choices and the schedules, by kernel, that are not the default."""

    shapes: frozenset[tuple[str, tuple[int, ...]]]
    choices: frozenset[tuple[str, str]]
    schedules: frozenset[tuple[str, Schedule]]

    @staticmethod
    def of(shapes: Shapes, choices: Mapping[str, str], schedules: Mapping[str, Schedule]) -> Lineup:
        return Lineup(frozenset(shapes.items()), frozenset(choices.items()), frozenset(schedules.items()))


@dataclass(frozen=True)
class TimedLaunch:
    """A launch: its kernel's key, and the model's nodes that it has a part in."""

    kernel: str
    nodes: frozenset[str]


@dataclass(frozen=True)
class Build:
    """What a lineup compiles to, by kernel key. `weight_bytes` are those read between two uses of a kernel's own."""

    kernels: dict[str, Kernel]
    defaults: dict[str, Schedule]
    launches: dict[str, int]
    offers: dict[str, Choice]
    weight_bytes: dict[str, int]


@dataclass(frozen=True)
class Timing:
    """Seconds in each round: of the whole run, and of each of `calls`."""

    runs: Samples
    calls: tuple[TimedLaunch, ...]
    laps: tuple[Samples, ...]
    usage: Usage = field(default_factory=Usage)

    def summed(self, positions: Iterable[int]) -> Samples:
        laps = [self.laps[at] for at in positions]
        return tuple(map(sum, zip([TICK] * len(self.runs), *laps, strict=True)))

    @functools.cached_property
    def kernels(self) -> dict[str, Samples]:
        positions = defaultdict(list)
        for at, call in enumerate(self.calls):
            positions[call.kernel].append(at)
        return {key: self.summed(own) for key, own in positions.items()}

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


@dataclass(frozen=True)
class Entrant:
    """A lineup, and how it ran in one contest."""

    lineup: Lineup
    build: Build
    timing: Timing

    def schedule(self, kernel: str) -> Schedule:
        return dict(self.lineup.schedules).get(kernel, self.build.defaults[kernel])

    def is_changed(self, kernel: str) -> bool:
        return kernel in dict(self.lineup.schedules)
