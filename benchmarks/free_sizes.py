"""A text model without shapes: how many requests wait for a compile, and its speed beside a compile for each size."""

import argparse
import random
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from tables import print_machine, print_table

import tilewright
from tilewright.base.text import show_seconds, show_shape
from tilewright.bench.probe import median_seconds
from tilewright.bench.rounds import ROUND_SECONDS, ROUNDS, Spread
from tilewright.compiler.ir.dtype import Array
from tilewright.inspect.agreement import Criterion
from tilewright.interop import archives

Size = tuple[int, int]  # Batch and length.

SERVED_COUNT, LARGEST_BATCH, LONGEST = 50, 8, 256
TIMED_SIZES = ((1, 8), (1, 32), (1, 77), (1, 128), (1, 384), (4, 50), (8, 128), (32, 19))


def resized(samples: dict[str, Array], size: Size) -> dict[str, Array]:
    return {name: np.resize(sample, size) for name, sample in samples.items()}


def served_sizes() -> list[Size]:
    """The smallest sizes are among them, since a size of 1 is where compilers want code of its own."""
    corners = [(1, 1), (2, 1), (1, 2), (2, 2)]
    others = [(batch, length) for batch in range(1, LARGEST_BATCH + 1) for length in range(3, LONGEST + 1)]
    generator = random.Random(0)
    return generator.sample(corners + generator.sample(others, SERVED_COUNT - len(corners)), SERVED_COUNT)


def race(models: list[tilewright.Model], inputs: dict[str, Array], rounds: int, seconds: float) -> list[list[float]]:
    """Both share this process's one thread pool, so neither has idle workers to disturb the other."""
    agreements = Criterion().judge(*(model.run(inputs) for model in models))
    if not all(agreement.agrees for agreement in agreements):
        raise SystemExit(f"The outputs disagree: {agreements}")
    return [[median_seconds(partial(model.run, inputs), seconds) for model in models] for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("model", type=Path, help="whose inputs are all batch by length, beside its .npz")
    parser.add_argument("--db", help="a tuning log; without one, both sides are untuned")
    parser.add_argument("--threads", type=int, default=1, help="for both sides")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="how often the sides take turns")
    parser.add_argument("--seconds", type=float, default=ROUND_SECONDS, help="the least time that a turn measures")
    given = parser.parse_args()
    samples = archives.read(given.model.with_suffix(".npz"))
    build = partial(tilewright.compile, db=given.db, threads=given.threads, records="prefer" if given.db else "ignore")

    free = build(given.model)
    waited = []
    for size in served_sizes():
        before = free.compiles
        free.run(resized(samples, size))
        waited.append(free.compiles > before)
    print_machine()
    print(f"{given.model.stem} served {SERVED_COUNT} batch and length pairs.", end=" ")
    print(f"After the first, {sum(waited[1:])} requests waited for a compile.\n")

    rows, ratios = [], []
    for size in TIMED_SIZES:
        inputs = resized(samples, size)
        free.settle(inputs)  # Nothing is to compile in the background while it is timed.
        times = race([free, build(given.model, inputs=inputs)], inputs, given.rounds, given.seconds)
        ratios.append(Spread.of(free_time / static_time for free_time, static_time in times))
        medians = [show_seconds(statistics.median(column)) for column in zip(*times, strict=True)]
        rows.append([show_shape(size), *medians, ratios[-1]])
    mean = statistics.geometric_mean(ratio.median for ratio in ratios)
    headers = ["Size", "Compiled without shapes", "Compiled for the size", "Ratio of times"]
    print_table(headers, [*rows, ["Geometric mean", "", "", f"{mean:.2f}x"]])


if __name__ == "__main__":
    main()
