"""Replay the search strategies on stored tables of kernels that the prior has never seen.

The strategies are the real ones. A point that they propose becomes the nearest untried row of the table, and its time
is looked up. Each kernel is searched alone, with an empty log, and the default's own trial is not counted.
"""

import argparse
import math
import statistics
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from search_tables import FOLDER, HELD_OUT, Table, read
from tables import print_machine, print_table

from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.limits import default_threads
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.db.rows import Trial
from tilewright.tuner.search.cost_model import CostModel
from tilewright.tuner.search.search import Search
from tilewright.tuner.search.task import Candidate, Point, Task
from tilewright.tuner.search.task_scheduler import TaskScheduler

WIDE_GAP = 1.1  # The default's time over the best's.
NAMES = {"model": "cost model", "optuna": "Optuna alone", "random": "random", "rows": "random rows of the table"}
TRIALS = {"model": 64, "optuna": 64, "random": 500}
MARKS = (8, 32)


class Replayed(Task):
    """A kernel whose only schedules are the rows of a table."""

    def __init__(self, task: Task, candidates: list[Candidate]) -> None:
        super().__init__(task.kernel, task.target, task.threads)
        self.space, self.default, self.seconds, self.share = task.space, task.default, task.seconds, task.share
        self._rows, self._points = candidates, np.array([candidate.point for candidate in candidates], np.int16)
        self._numbers = {candidate.schedule: number for number, candidate in enumerate(candidates)}
        self._is_tried = np.zeros(len(candidates), bool)

    def untried(self, point: Point) -> Candidate | None:
        steps = np.abs(self._points - np.array(point, np.int16))
        distances = np.where(self._is_tried, np.inf, (np.minimum(steps, 3) + 2 * (steps > 0)).sum(axis=1))
        return None if self._is_tried.all() else self._rows[int(np.argmin(distances))]

    def take(self, schedule: Schedule) -> int:
        self._is_tried[self._numbers[schedule]] = True
        return self._numbers[schedule]


@dataclass(frozen=True, eq=False)
class Outcome:
    """Times are over the default's. `curves` hold the best so far, by strategy, seed and trial."""

    name: str
    rows: int
    best: float
    top_five: float
    analytic_top_five: float
    curves: dict[str, Array]
    stops: list[tuple[int, float]]  # For each seed: after how many trials the early stop comes, and with what.

    def closed(self, strategy: str) -> Array:
        """The mean share of the gap, by trial."""
        return (1 - self.curves[strategy].mean(axis=0)) / (1 - self.best)


def replay(task: Replayed, times: Array, strategy: str, seed: int) -> tuple[Array, tuple[int, float]]:
    search, scheduler = Search([task], strategy, seed, early_stop=False), TaskScheduler([task])
    curve, stop = [], None
    while len(curve) <= TRIALS[strategy] and (batch := search.next_batch()):
        for candidate in batch.candidates:
            time = float(times[task.take(candidate.schedule)])
            task.note(candidate, Trial(candidate.schedule.to_json(), "ok", relative=time), is_best=time < task.relative)
            curve.append(task.relative)
        stop = stop or ((len(curve), task.relative) if scheduler.is_settled(task) else None)
    return _padded(curve[1:], TRIALS[strategy]), stop or (len(curve), task.relative)


def _padded(curve: Array | list[float], length: int) -> Array:
    return np.pad(curve[:length], (0, max(length - len(curve), 0)), "edge")


def judge(table: Table, seeds: int) -> Outcome | None:
    if not (restored := table.restore()):
        return None
    (task, candidates), times = restored, np.array([row.relative for row in table.rows])
    runs = {
        strategy: [replay(Replayed(task, candidates), times, strategy, seed) for seed in range(seeds // fewer or 1)]
        for strategy, fewer in (("model", 1), ("optuna", 3), ("random", 1))  # Optuna is slow to ask.
    }
    curves = {strategy: np.array([curve for curve, _ in own]) for strategy, own in runs.items()}
    shuffled = (np.random.default_rng(seed).permutation(times[1:]) for seed in range(10 * seeds))
    curves["rows"] = np.array([_padded(np.minimum.accumulate(row.clip(max=1)), TRIALS["random"]) for row in shuffled])
    by_prior, by_estimate = CostModel(0).predict(candidates), [candidate.prior for candidate in candidates]
    top_fives = (times.min() / times[np.argsort(scores, kind="stable")[:5]].min() for scores in (by_prior, by_estimate))
    name = f"{task.description}, {task.target.name} x{task.threads}"
    return Outcome(name, len(times), times.min(), *top_fives, curves, [stop for _, stop in runs["model"]])


def mean_closed(outcomes: list[Outcome], strategy: str) -> Array:
    return np.mean([outcome.closed(strategy) for outcome in outcomes], axis=0)


def trials_ratio(outcomes: list[Outcome], rival: str, mark: int) -> str:
    """The trials that the rival needs for what the cost model has after `mark`, over those that it needed itself."""
    ours, theirs = mean_closed(outcomes, "model"), mean_closed(outcomes, rival)
    needed, reached = (np.flatnonzero(curve >= ours[mark - 1] - 1e-9) + 1 for curve in (ours, theirs))
    return f"{reached[0] / needed[0]:.1f}x" if reached.size else f"over {len(theirs) / needed[0]:.1f}x"


def report(outcomes: list[Outcome], wide: list[Outcome]) -> None:
    print_table(
        ("Kernel", "Rows", "Default over best", "Prior's top 5", "Gap closed in 8", "in 32", "Stops after", "at"),
        (
            (
                each.name,
                each.rows,
                f"{1 / each.best:.2f}",
                f"{each.top_five:.3f}",
                *(f"{each.closed('model')[mark - 1]:.0%}" if each in wide else "" for mark in MARKS),
                f"{statistics.mean(count for count, _ in each.stops):.0f} trials",
                f"{statistics.mean(each.best / time for _, time in each.stops):.3f} of the best",
            )
            for each in outcomes
        ),
    )
    top_five, analytic = np.mean([(each.top_five, each.analytic_top_five) for each in outcomes], axis=0)
    print(f"Best of the prior's top 5, over the best: {top_five:.3f}. The analytic estimate alone: {analytic:.3f}.\n")
    if wide:
        print(f"On the {len(wide)} kernels whose gap exceeds {WIDE_GAP - 1:.0%}:\n")
        print_table(
            (
                "Strategy",
                "Gap closed in 8 trials",
                "in 32",
                "Trials for the cost model's result at 8, over its",
                "at 32",
            ),
            (
                (
                    name,
                    *(f"{mean_closed(wide, strategy)[mark - 1]:.0%}" for mark in MARKS),
                    *(trials_ratio(wide, strategy, mark) for mark in MARKS),
                )
                for strategy, name in NAMES.items()
            ),
        )


def plot(wide: list[Outcome], path: Path) -> None:
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    for strategy, name in NAMES.items():
        closed = 100 * mean_closed(wide, strategy)
        axes.plot(range(1, len(closed) + 1), closed, label=name, linestyle=":" if strategy == "rows" else "-")
    ticks = [2**n for n in range(math.ceil(math.log2(TRIALS["random"])))]
    axes.set(xscale="log", xlabel="Trials", ylabel="Gap from the default to the best, closed (%)", ylim=(0, 101))
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_title(f"Best so far: the mean of {len(wide)} held-out kernels")
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=FOLDER)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--plot", type=Path, default=Path(".build/search.svg"))
    options = parser.parse_args()
    print_machine("optuna")
    tables = read(options.folder / HELD_OUT)
    with ProcessPoolExecutor(default_threads()) as pool:
        outcomes = list(filter(None, pool.map(partial(judge, seeds=options.seeds), tables)))
    if len(outcomes) < len(tables):
        raise SystemExit("Some of the tables are of kernels that the compiler no longer makes. Run `make prior`.")
    wide = [outcome for outcome in outcomes if 1 / outcome.best > WIDE_GAP]
    report(outcomes, wide)
    if wide:
        plot(wide, options.plot)


if __name__ == "__main__":
    main()
