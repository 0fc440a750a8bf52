"""Alternates engines, so that a machine whose speed drifts treats them all alike."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tilewright.bench.engines import BenchCase, Engine
from tilewright.bench.probe import Probe, probe, run_seconds, start
from tilewright.bench.process import Process, Session, processes_of

Figure = TypeVar("Figure")

ROUNDS = 5
ROUND_SECONDS = 1.0
STARTS = 3  # Fresh processes, for the medians of start-up and memory.


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @staticmethod
    def of(values: Iterable[float]) -> Spread:
        ordered = sorted(values)
        return Spread(statistics.median(ordered), ordered[0], ordered[-1])

    @staticmethod
    def of_speed(seconds: Iterable[float], peer_seconds: Iterable[float]) -> Spread:
        """Above 1 where the peer is the slower. Each ratio is taken within one round."""
        return Spread.of(theirs / ours for ours, theirs in zip(seconds, peer_seconds, strict=True))

    def __str__(self) -> str:
        """As a ratio."""
        return f"{self.median:.2f}x ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True)
class RoundTimes:
    """One engine's time per run in each round, and the medians of its other figures."""

    run_seconds: tuple[float, ...]
    startup_seconds: float
    peak_bytes: int
    import_seconds: float
    import_bytes: int

    @staticmethod
    def of(seconds: Sequence[float], probes: Sequence[Probe]) -> RoundTimes:
        return RoundTimes(
            tuple(seconds),
            statistics.median(each.startup_seconds for each in probes),
            statistics.median_low(each.peak_bytes for each in probes),
            statistics.median(each.import_seconds for each in probes),
            statistics.median_low(each.import_bytes for each in probes),
        )

    def speed_over(self, peer: RoundTimes) -> Spread:
        return Spread.of_speed(self.run_seconds, peer.run_seconds)


def take_turns(
    processes: Sequence[Process],
    turn: Callable[[Session, float], Figure],
    rounds: int,
    seconds: float,
    progress: Callable[[str], None] = lambda _: None,
) -> dict[str, list[Figure]]:
    """What `turn` gives in each round, by the engine's name. It measures for at least `seconds`."""
    figures: dict[str, list[Figure]] = {process.engine.name: [] for process in processes}
    for number in range(1, rounds + 1):
        progress(f"round {number} of {rounds}")
        for process in processes:
            figures[process.engine.name].append(process.ask(turn, seconds))
    return figures


def alternate(
    engines: Sequence[Engine], workload: BenchCase, rounds: int, seconds: float, progress: Callable[[str], None]
) -> dict[str, RoundTimes]:
    """Each engine's figures, by its name. Run each once beforehand, so that its caches are warm."""
    probes = {engine.name: [probe(engine, workload) for _ in range(min(rounds, STARTS) - 1)] for engine in engines}
    with processes_of(engines) as processes:
        for process in processes:
            probes[process.engine.name].append(start(process, workload))
        times = take_turns(processes, run_seconds, rounds, seconds, progress)
    return {name: RoundTimes.of(times[name], probes[name]) for name in probes}
