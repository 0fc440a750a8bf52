"""From the start of a process to its first answer, with a warm cache, beside ONNX Runtime."""

import os
import statistics
import subprocess
import sys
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


def first_answer_seconds(engine: str, model: Path, threads: int) -> float:
    command = [sys.executable, "-c", PROGRAM.format(ENGINES[engine]), str(model), str(threads)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"}) as process:
        assert process.stdout is not None
        if not process.stdout.readline():
            sys.exit(f"{engine} failed on {model}")
        return time.perf_counter() - start


def main() -> None:
    parser = ArgumentParser(description=f"{__doc__} $TILEWRIGHT_DB names the log.")
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the reference models")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="left out, all that the folder holds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    given = parser.parse_args()
    rows, ratios = [], []
    for name in given.models or sorted(path.stem for path in given.folder.glob("*.onnx")):
        times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
        for _ in range(1 + given.rounds):
            for engine, seconds in times.items():
                seconds.append(first_answer_seconds(engine, given.folder / f"{name}.onnx", given.threads))
        warm = {engine: seconds[1:] for engine, seconds in times.items()}  # The first round fills the caches.
        ratio = Spread.of(ours / theirs for ours, theirs in zip(warm["compile"], warm["onnxruntime"], strict=True))
        ratios.append(ratio.median)
        rows.append([name, *(show_seconds(statistics.median(seconds)) for seconds in warm.values()), ratio])
    print_machine("onnxruntime")
    print_table(["Model", "`compile`", "`InferenceSession`", "ONNX Runtime", "`compile` over ONNX Runtime"], rows)
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x.")


if __name__ == "__main__":
    main()
