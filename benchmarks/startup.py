"""From the start of a process to its first answer, with an empty cache and with a warm one, beside ONNX Runtime."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

from tables import print_machine, print_table

from tilewright.base.text import show_seconds
from tilewright.bench.rounds import Spread

# As a user would write it. The line is printed before the interpreter starts to shut down.
PROGRAM = """import sys, numpy
model, threads = sys.argv[1], int(sys.argv[2])
inputs = dict(numpy.load(model.removesuffix(".onnx") + ".npz"))
{}
print(flush=True)"""
ENGINES = {
    "compile": "import tilewright; tilewright.compile(model, threads=threads).run(inputs)",
    "session": "import tilewright; tilewright.InferenceSession(model, threads=threads).run(None, inputs)",
    "onnxruntime": "import onnxruntime as ort; options = ort.SessionOptions(); options.intra_op_num_threads = threads; "
    "ort.InferenceSession(model, options, ['CPUExecutionProvider']).run(None, inputs)",
}


def first_answer_seconds(engine: str, model: Path, threads: int, **variables: str) -> float:
    command = [sys.executable, "-c", PROGRAM.format(ENGINES[engine]), str(model), str(threads)]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout is not None
        if not process.stdout.readline():
            sys.exit(f"{engine} failed on {model}")
        return time.perf_counter() - start


def cold_seconds(model: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return first_answer_seconds("compile", model, threads, TILEWRIGHT_CACHE=cache)


def main() -> None:
    parser = ArgumentParser(description=f"{__doc__} $TILEWRIGHT_DB names the log.")
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the reference models")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="left out, all that the folder holds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cold-rounds", type=int, default=3)
    given = parser.parse_args()
    rows, ratios, cold_ratios = [], [], []
    for name in given.models or sorted(path.stem for path in given.folder.glob("*.onnx")):
        times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
        for _ in range(1 + given.rounds):
            for engine, seconds in times.items():
                seconds.append(first_answer_seconds(engine, given.folder / f"{name}.onnx", given.threads))
        warm = {engine: seconds[1:] for engine, seconds in times.items()}  # The first round fills the caches.
        ratio = Spread.of(ours / theirs for ours, theirs in zip(warm["compile"], warm["onnxruntime"], strict=True))
        ratios.append(ratio.median)
        medians = {engine: statistics.median(seconds) for engine, seconds in warm.items()}
        cold = statistics.median(
            cold_seconds(given.folder / f"{name}.onnx", given.threads) for _ in range(given.cold_rounds)
        )
        cold_ratios.append(cold / medians["onnxruntime"])
        rows.append([name, *map(show_seconds, medians.values()), ratio, show_seconds(cold), f"{cold_ratios[-1]:.1f}x"])
    print_machine("onnxruntime")
    warm_headers = ["`compile`", "`InferenceSession`", "ONNX Runtime", "`compile` over ONNX Runtime"]
    print_table(["Model", *warm_headers, "Cold `compile`", "Cold over ONNX Runtime"], rows)
    for label, found in (("Warm", ratios), ("Cold", cold_ratios)):
        print(f"{label}: geometric mean {statistics.geometric_mean(found):.2f}x, worst {max(found):.2f}x.")


if __name__ == "__main__":
    main()
