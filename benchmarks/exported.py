"""Exported models from a C program, beside the same schedules in Python."""

import subprocess
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from method import Result, Results, options, print_conditions, require_agreement, show_median, speed
from tables import print_table

import tilewright
from tilewright.bench.engines import BenchCase, Tilewright, Values
from tilewright.bench.probe import LEAST_RUNS, WARM_UP_SHARE, run_seconds, start
from tilewright.bench.process import processes_of
from tilewright.compiler.runtime.exported.manifest import Manifest
from tilewright.inspect.agreement import Criterion
from tilewright.interop import archives

TIMER = Path(__file__).with_name("exported_timer.c")


def build_timer(folder: Path, inputs: Values) -> None:
    manifest = Manifest.read(folder)
    for number, tensor in enumerate(manifest.inputs):
        array = inputs[tensor.name]
        shape = np.array([*array.shape, *[0] * (manifest.max_rank - array.ndim)], np.int64)
        (folder / f"input{number}").write_bytes(shape.tobytes() + array.tobytes())
    subprocess.run(["cc", "-O2", "-I.", TIMER.resolve(), "model.o", "-pthread", "-o", "timer"], cwd=folder, check=True)


def c_seconds(folder: Path, seconds: float) -> float:
    arguments = map(str, (seconds, seconds * WARM_UP_SHARE, LEAST_RUNS))
    return float(subprocess.run(["./timer", *arguments], cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


def c_outputs(folder: Path, like: Values) -> Values:
    files = (np.fromfile(folder / f"output{number}", array.dtype) for number, array in enumerate(like.values()))
    return {name: content.reshape(array.shape) for (name, array), content in zip(like.items(), files, strict=True)}


def measure(name: str, threads: int, given: Namespace) -> Result:
    workload = BenchCase(str(given.folder / f"{name}.onnx"), archives.read(given.folder / f"{name}.npz"), threads)
    engine = Tilewright("python", db=given.db, records="prefer" if given.db else "ignore")
    seconds: dict[str, list[float]] = {"python": [], "c": []}
    with tempfile.TemporaryDirectory() as temporary, processes_of([engine]) as (python,):
        folder, expected = Path(temporary), start(python, workload).outputs
        same = {"db": engine.db, "records": engine.records, "inputs": workload.inputs, "threads": threads}
        tilewright.export(workload.model, folder, name="model", **same)
        build_timer(folder, workload.inputs)
        for _ in range(given.rounds):
            seconds["python"].append(python.ask(run_seconds, given.seconds))
            seconds["c"].append(c_seconds(folder, given.seconds))
        agreement = require_agreement("the C program", Criterion(), c_outputs(folder, expected), expected)
        return {"seconds": seconds, "agreement": agreement, "object_bytes": (folder / "model.o").stat().st_size}


def row(name: str, threads: int, result: Result) -> list[object]:
    ratio, times = speed(result["seconds"], "c", "python"), map(show_median, result["seconds"].values())
    difference, size = f"{result['agreement']['error']:.1e}", f"{result['object_bytes'] / 1024:.0f} KiB"
    return [name, threads, size, difference, *times, ratio]


def main() -> None:
    parser = options(__doc__, threads=[1, 2])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the reference models")
    parser.add_argument("--models", nargs="+", default=["resnet50", "minilm"], metavar="NAME")
    parser.add_argument("--db", help="a tuning log for both; without one, both take default schedules")
    given = parser.parse_args()
    results = Results(given, db=given.db)
    rows = {
        (name, threads): result
        for name in given.models
        for threads in given.threads
        if (result := results.obtain(f"exported-{name}-{threads}", partial(measure, name, threads, given)))
    }
    print_conditions(rows.values())
    headers = ["Model", "Threads", "Object", "Difference", "Python", "C", "Speed of C"]
    print_table(headers, [row(*case, result) for case, result in rows.items()])
    results.finish()


if __name__ == "__main__":
    main()
