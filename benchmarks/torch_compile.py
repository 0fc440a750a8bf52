"""torch.compile on Tilewright, beside eager PyTorch and Inductor. It needs transformers, and g++ for Inductor."""

import tempfile
from argparse import Namespace
from functools import partial
from importlib import metadata

from method import Result, Results, options, print_conditions, require_agreement, share_modules, show_median, speed
from tables import print_table
from torch_engines import Torch

from tilewright.base.text import show_seconds
from tilewright.bench.engines import BenchCase
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import processes_of
from tilewright.bench.rounds import take_turns
from tilewright.cli.output import tell
from tilewright.compiler.difference import WINOGRAD_ROUNDING
from tilewright.inspect.agreement import Criterion

EAGER, INDUCTOR, FROZEN = "eager", "Inductor", "Inductor, frozen"
CRITERIA = {"resnet50": Criterion(WINOGRAD_ROUNDING)}


def engines(scratch: str, budget: str | None) -> list[Torch]:
    """Every cache starts empty. Freezing lets either compiler take all weights as constants."""

    def inductor(name: str, freezing: str) -> Torch:
        settings = {"TORCHINDUCTOR_FREEZING": freezing, "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor-{freezing}"}
        return Torch(name, "inductor", environment=settings)

    def tilewright(name: str, **chosen: object) -> Torch:
        return Torch(name, "tilewright", chosen, {"TILEWRIGHT_CACHE": f"{scratch}/{name}"})

    tuned = [
        tilewright("tuned", db=f"{scratch}/live.db", budget=budget),
        tilewright("tuned, frozen", db=f"{scratch}/frozen.db", budget=budget, freeze=True),
    ]
    return [
        Torch(EAGER),
        inductor(INDUCTOR, "0"),
        inductor(FROZEN, "1"),
        tilewright("untuned", records="ignore"),
        tilewright("untuned, frozen", records="ignore", freeze=True),
        *(tuned if budget else []),
    ]


def measure(model: str, threads: int, given: Namespace) -> Result:
    with tempfile.TemporaryDirectory() as scratch, processes_of(engines(scratch, given.budget)) as processes:
        starts = {process.engine.name: start(process, BenchCase(model, {}, threads)) for process in processes}
        agree = partial(require_agreement, criterion=CRITERIA.get(model, Criterion()), expected=starts[EAGER].outputs)
        return {
            "errors": {name: agree(name, outputs=each.outputs)["error"] for name, each in starts.items()},
            "first_seconds": {name: each.startup_seconds for name, each in starts.items()},
            "seconds": take_turns(processes, run_seconds, given.rounds, given.seconds, tell),
        }


def rows_of(model: str, threads: int, result: Result) -> list[list[str]]:
    return [
        [
            *(f"`{model}`", str(threads), name, show_median(seconds)),
            *("" if name == peer else str(speed(result["seconds"], name, peer)) for peer in (EAGER, INDUCTOR, FROZEN)),
            *(f"{result['errors'][name]:.1e}", show_seconds(result["first_seconds"][name])),
        ]
        for name, seconds in result["seconds"].items()
    ]


def main() -> None:
    parser = options(__doc__, threads=[2])
    parser.add_argument("--models", nargs="+", default=["resnet50", "minilm"], metavar="NAME", help="which to measure")
    parser.add_argument("--budget", help="also measure Tilewright after tuning for this long")
    given = parser.parse_args()
    share_modules()
    results = Results(given, budget=given.budget)
    found = {
        (model, threads): result
        for model in given.models
        for threads in given.threads
        if (result := results.obtain(f"torch-{model}-{threads}", partial(measure, model, threads, given)))
    }
    print(f"PyTorch {metadata.version('torch')}.", end=" ")
    print_conditions(found.values())
    peers = [f"Over {peer}" for peer in (EAGER, INDUCTOR, FROZEN)]
    rows = [row for (model, threads), result in found.items() for row in rows_of(model, threads, result)]
    print_table(["Model", "Threads", "Engine", "Time", *peers, "Difference", "Load and first call"], rows)
    results.finish()


if __name__ == "__main__":
    main()
