"""Models and batch sizes beyond the reference set, untuned beside ONNX Runtime. On request, in bfloat16 too."""

import statistics
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from method import ORT, Result, Results, check, options, print_conditions, show_agreement, show_median, speed
from tables import print_table

from tilewright import TilewrightError
from tilewright.base.text import show_shape
from tilewright.bench.engines import BenchCase, Tilewright
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import processes_of
from tilewright.bench.rounds import take_turns
from tilewright.compiler.runtime.limits import default_threads
from tilewright.interop import archives

VISION = ("convnext_seeded", "efficientnet_seeded", "segformer_seeded", "swin_seeded")
CASES = ("minilm:8x128", "distilbert:1x32", "distilbert:8x32", *(f"{name}:{n}" for name in VISION for n in (1, 8)))
F32, BF16 = Tilewright("f32", records="ignore"), Tilewright("bf16", records="ignore", precision="bf16")


def workload_of(case: str, threads: int, given: Namespace) -> BenchCase:
    """Inputs of another size are drawn from the sample's values, so that the items of a batch differ."""
    name, _, sizes = case.partition(":")
    samples = [path for path in (given.folder / f"{name}.npz", given.zoo / f"{name}.0.npz") if path.exists()]
    if not samples:
        raise TilewrightError(f"{name} is neither in {given.folder} nor in {given.zoo}")
    inputs = archives.read(samples[0])
    if sizes:
        generator, leading = np.random.default_rng(0), tuple(map(int, sizes.split("x")))
        inputs = {key: generator.choice(x.ravel(), leading + x.shape[len(leading) :]) for key, x in inputs.items()}
    return BenchCase(str(samples[0].with_name(f"{name}.onnx")), inputs, threads)


def measure(case: str, threads: int, given: Namespace) -> Result:
    workload = workload_of(case, threads, given)
    with processes_of([ORT, F32, BF16] if given.bf16 else [ORT, F32]) as processes:
        expected = start(processes[0], workload).outputs
        agreements = {
            each.engine.name: check(each.engine, workload, start(each, workload).outputs, expected)
            for each in processes[1:]
        }
        seconds = take_turns(processes, run_seconds, given.rounds, given.seconds)
    shape = show_shape(next(iter(workload.inputs.values())).shape)
    return {"model": Path(workload.model).stem, "shape": shape, "agreements": agreements, "seconds": seconds}


def print_speeds(rows: Mapping[tuple[str, int], Result], engine: str, peers: Mapping[str, str]) -> None:
    """`peers` are the engines to compare with, by their headings."""
    table = [
        [
            *(result["model"], result["shape"], threads, show_agreement([result["agreements"][engine]])),
            *(show_median(result["seconds"][name]) for name in (ORT.name, engine)),
            *(speed(result["seconds"], engine, peer) for peer in peers.values()),
        ]
        for (_, threads), result in rows.items()
    ]
    means = [
        statistics.geometric_mean(speed(result["seconds"], engine, peer).median for result in rows.values())
        for peer in peers.values()
    ]
    print_table(
        ["Model", "Input", "Threads", "Difference", "ORT", f"Untuned {engine}", *(f"Over {name}" for name in peers)],
        [*table, ["Geometric mean", *[""] * 5, *(f"{mean:.2f}x" for mean in means)]],
    )


def main() -> None:
    parser = options(__doc__, threads=[default_threads()])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the reference models")
    parser.add_argument("--zoo", type=Path, default=".build/zoo", help="holds the zoo's models")
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="NAME[:SIZES]", help="SIZES are the leading ones")
    parser.add_argument("--bf16", action="store_true", help='also time precision="bf16", and report its error')
    given = parser.parse_args()
    results, prefix = Results(given), "bf16" if given.bf16 else "untuned"
    rows = {
        (case, n): result
        for n in given.threads
        for case in given.cases
        if (result := results.obtain(f"{prefix}-{case.replace(':', '-')}-{n}", partial(measure, case, n, given)))
    }
    print_conditions(rows.values())
    if rows:
        print_speeds(rows, F32.name, {"ORT": ORT.name})
    if rows and given.bf16:
        print("ONNX Runtime stays in float32, so the difference is the error that bfloat16 brings.\n")
        print_speeds(rows, BF16.name, {"ORT": ORT.name, "our f32": F32.name})
    results.finish()


if __name__ == "__main__":
    main()
