"""Transformers whose products keep only their largest weights, beside themselves dense and ONNX Runtime, untuned."""

import dataclasses
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from method import ORT, Result, Results, check, options, print_conditions, show_agreement, show_median, speed
from onnx import numpy_helper
from tables import print_table

from tilewright.bench.engines import BenchCase, Tilewright
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import processes_of
from tilewright.bench.rounds import take_turns
from tilewright.cli.output import tell
from tilewright.interop import archives

DENSE, SPARSE = Tilewright("dense", records="ignore"), Tilewright("sparse", records="ignore")


def prune(source: Path, zeros: float, destination: Path) -> None:
    model = onnx.load(source)
    names = {node.input[1] for node in model.graph.node if node.op_type in ("MatMul", "Gemm")}
    for tensor in model.graph.initializer:
        if tensor.name in names:
            weights = numpy_helper.to_array(tensor)
            kept = np.abs(weights) >= np.quantile(np.abs(weights), zeros)
            tensor.CopyFrom(numpy_helper.from_array(weights * kept, tensor.name))
    onnx.save(model, destination)


def measure(name: str, threads: int, given: Namespace) -> Result:
    model = given.folder / f"{name}.onnx"
    dense = BenchCase(str(model), archives.read(model.with_suffix(".npz")), threads)
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch, processes_of([ORT, SPARSE, DENSE]) as each:
        prune(model, given.zeros, Path(scratch, model.name))
        sparse = dataclasses.replace(dense, model=str(Path(scratch, model.name)))
        expected, got, _ = (start(*pair).outputs for pair in zip(each, (sparse, sparse, dense), strict=True))
        agreement = check(SPARSE, sparse, got, expected)
        return {"agreement": agreement, "seconds": take_turns(each, run_seconds, given.rounds, given.seconds, tell)}


def main() -> None:
    parser = options(__doc__, threads=[2])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds NAME.onnx and NAME.npz")
    parser.add_argument("--models", nargs="+", default=["minilm", "vit_base"], metavar="NAME", help="which to prune")
    parser.add_argument("--zeros", type=float, default=0.9, help="their share of each product's weights")
    given = parser.parse_args()
    results, rows = Results(given, zeros=given.zeros), {}
    for name in given.models:
        for threads in given.threads:
            if result := results.obtain(f"pruned-{name}-{threads}", partial(measure, name, threads, given)):
                rows[name, threads] = result
    print_conditions(rows.values())
    print_table(
        ["Model", "Threads", "Difference", "Time", "Over itself dense", "Over ORT"],
        [
            [*case, show_agreement([result["agreement"]]), show_median(result["seconds"][SPARSE.name])]
            + [speed(result["seconds"], SPARSE.name, peer.name) for peer in (DENSE, ORT)]
            for case, result in rows.items()
        ],
    )
    results.finish()


if __name__ == "__main__":
    main()
