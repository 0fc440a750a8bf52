"""Alternates engines, so that a machine whose speed drifts treats them all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tilewright.bench.engines import Engine, Workload
from tilewright.bench.probe import Probe, probe

ROUNDS = 5
ROUND_SECONDS = 1.0


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> Spread:
        ordered = sorted(values)
        return Spread(statistics.median(ordered), ordered[0], ordered[-1])

    def __str__(self) -> str:
        """As a ratio."""
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class Timing:
    """One engine's time per run in each round, and the medians of its other figures."""

    run_seconds: tuple[float, ...]
    startup_seconds: float
    peak_bytes: int
    import_seconds: float
    import_bytes: int

    @staticmethod
    def of(probes: Sequence[Probe]) -> Timing:
        return Timing(
            tuple(each.run_seconds for each in probes if each.run_seconds is not None),
            statistics.median(each.startup_seconds for each in probes),
            statistics.median_low(each.peak_bytes for each in probes),
            statistics.median(each.import_seconds for each in probes),
            statistics.median_low(each.import_bytes for each in probes),
        )

    def speed_over(self, peer: Timing) -> Spread:
        """Above 1 where this engine is the faster. Each ratio is taken within one round."""
        return Spread.of(theirs / ours for ours, theirs in zip(self.run_seconds, peer.run_seconds, strict=True))


def alternate(
    engines: Sequence[Engine], workload: Workload, rounds: int, seconds: float, progress: Callable[[str], None]
) -> dict[str, Timing]:
    """Each engine's figures, by its name. Run each once beforehand, so that its caches are warm."""
    probes: dict[str, list[Probe]] = {engine.name: [] for engine in engines}
    for number in range(1, rounds + 1):
        progress(f"round {number} of {rounds}")
        for engine in engines:
            probes[engine.name].append(probe(engine, workload, seconds))
    return {name: Timing.of(each) for name, each in probes.items()}
