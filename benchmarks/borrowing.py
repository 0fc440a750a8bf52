"""How often a borrowed schedule loses to the default.

Each layer is tuned at one size. Then it is compiled at sizes near that one, with the log and without, and where the log
lends a schedule, both are timed in turns.
"""

import os
import statistics
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from method import Result, Results, options, print_conditions
from tables import print_table
from tuning_cases import convolution, product, timed_in_turns

import tilewright
from tilewright.bench.rounds import Spread

LOSS = 0.97  # A lower speed, over the default's, counts as a loss.
FACTORS = (0.75, 0.88, 1.15, 1.4)  # On each of the first three sizes in turn.
LAYERS = (
    (product, (128, 384, 384)),
    (product, (64, 1536, 384)),
    (product, (16, 768, 768)),
    (product, (196, 64, 196)),
    (product, (1000, 96, 24)),
    (convolution, (56, 24, 144, 1)),
    (convolution, (14, 384, 96, 1)),
    (convolution, (28, 32, 32, 5)),
)


def near_sizes(sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [(*sizes[:at], round(sizes[at] * factor), *sizes[at + 1 :]) for at in range(3) for factor in FACTORS]


def measure(layer, sizes: tuple[int, ...], threads: int, given: Namespace) -> Result:
    """`speeds` are the borrowers', over their defaults'."""
    speeds = []
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as folder:
        os.environ["TILEWRIGHT_CACHE"], log = folder, Path(folder, "tuning.db")
        report = tilewright.tune(layer(*sizes), db=log, budget=given.budget, threads=threads)
        for near in near_sizes(sizes):
            model = layer(*near)
            shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
            inputs = {"x": np.random.default_rng(0).random(shape, np.float32)}
            lent = tilewright.compile(model, db=log, threads=threads)
            if "borrowed" in lent.explain():
                default = tilewright.compile(model, records="ignore", threads=threads)
                times = timed_in_turns({"lent": partial(lent.run, inputs), "own": partial(default.run, inputs)}, given)
                speeds.append(Spread.of_speed(times["lent"], times["own"]).median)
    return {"speedup": report.speedup, "speeds": speeds, "sizes": len(near_sizes(sizes))}


def summary(found: list[Result]) -> list[object]:
    speeds = [speed for each in found for speed in each["speeds"]]
    mean, worst = (f"{each(speeds):.2f}x" if speeds else "-" for each in (statistics.geometric_mean, min))
    return [f"{len(speeds)} of {sum(each['sizes'] for each in found)}", sum(s < LOSS for s in speeds), mean, worst]


def main() -> None:
    parser = options(__doc__, threads=[1, 2], seconds=0.01)
    parser.add_argument("--budget", default="6s", help="for tuning each layer")
    parser.add_argument("--layers", type=int, default=len(LAYERS), help="how many to measure")
    parser.set_defaults(results=Path(".build/results/tuning"), rounds=9)
    given = parser.parse_args()
    results, found = Results(given, budget=given.budget), {}
    for number, (layer, sizes) in enumerate(LAYERS[: given.layers]):
        threads = given.threads[number % len(given.threads)]
        name = f"{layer.__name__} {'x'.join(map(str, sizes))}"
        file = f"borrowing-{name.replace(' ', '-')}-{threads}"
        if result := results.obtain(file, partial(measure, layer, sizes, threads, given)):
            found[name, threads] = result
    print_conditions(found.values())
    rows = [[*case, f"{result['speedup']:.2f}x", *summary([result])] for case, result in found.items()]
    headers = ["layer", "threads", "its own gain", "sizes that borrowed", f"lost over {1 - LOSS:.0%}", "mean", "worst"]
    print_table(headers, [*rows, ["all", "", "", *summary(list(found.values()))]])
    results.finish()


if __name__ == "__main__":
    main()
