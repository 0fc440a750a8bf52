"""The reference models beside their peers: agreement, speed untuned and tuned, start-up and memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from pathlib import Path

from method import ORT, Result, Results, check, options, share_modules
from peers import PYTORCH_MODELS, OpenVino, PyTorch
from reference_tables import MODELS, print_tables

from tilewright import TilewrightError
from tilewright.bench.engines import BenchCase, Engine, Tilewright, Values
from tilewright.bench.probe import Probe, probe, run_seconds, start
from tilewright.bench.process import Process
from tilewright.bench.rounds import STARTS, RoundTimes, take_turns
from tilewright.cli.output import tell
from tilewright.compiler.arguments import budget_seconds
from tilewright.interop import archives


class Row:
    """One model at one thread count. Each Tilewright engine has a code cache of its own, which starts empty."""

    def __init__(self, name: str, threads: int, given: Namespace, scratch: Path) -> None:
        self.given, self.model = given, given.folder / f"{name}.onnx"
        self.log = (given.results if given.keep_logs else scratch) / f"{name}-{threads}.db"
        self.workload = BenchCase(str(self.model), archives.read(self.model.with_suffix(".npz")), threads)
        self.untuned = Tilewright("untuned", target=given.target, records="ignore", cache=str(scratch / "untuned"))
        self.tuned = Tilewright("tuned", str(self.log), given.target, records="require", cache=str(scratch / "tuned"))
        self.agreements: dict[str, Result] = {}
        self.notes: list[str] = []

    def measure(self) -> Result:
        cold = {"untuned": probe(self.untuned, self.workload)}
        first = probe(ORT, self.workload)
        self._check(self.untuned, cold["untuned"], first.outputs)
        tuning = self._tune()
        cold["tuned"] = probe(self.tuned, self.workload)
        starts = {ORT.name: [first], self.tuned.name: []}
        for engine in (ORT, self.tuned):
            while len(starts[engine.name]) < min(STARTS, self.given.rounds) - 1:
                starts[engine.name].append(probe(engine, self.workload))
        return {
            "timings": self._race(starts, first.outputs),
            "cold_seconds": {name: each.startup_seconds for name, each in cold.items()},
            "agreements": self.agreements,
            "notes": self.notes,
            **tuning,
        }

    def _check(self, engine: Engine, started: Probe, expected: Values) -> None:
        self.agreements[engine.name] = check(engine, self.workload, started.outputs, expected)

    def _race(self, starts: dict[str, list[Probe]], expected: Values) -> Result:
        """A failure of OpenVINO or PyTorch costs only its own figures."""
        with ExitStack() as stack:

            def ready(engine: Engine) -> Process:
                process = stack.enter_context(closing(Process(engine)))
                starts.setdefault(engine.name, []).append(start(process, self.workload))
                self._check(engine, starts[engine.name][-1], expected)
                return process

            processes = [ready(engine) for engine in (ORT, self.untuned, self.tuned)]
            has_module = self.given.pytorch and self.model.stem in PYTORCH_MODELS
            for peer in [OpenVino(), *([PyTorch(self.given.pytorch)] if has_module else [])]:
                try:
                    processes.append(ready(peer))
                except (TilewrightError, OSError) as error:
                    self.notes.append(f"{peer.name} was not timed: {error}")
                    tell(self.notes[-1])
            times = take_turns(processes, run_seconds, self.given.rounds, self.given.seconds, tell)
        return {name: asdict(RoundTimes.of(seconds, starts[name])) for name, seconds in times.items()}

    def _tune(self) -> Result:
        """Times the whole command. A log that was kept from a finished tuning with this budget is not tuned again."""
        budget, record = budget_seconds(self.given.budget), self.log.with_suffix(".tuning")
        if self.log.exists() and record.exists() and (kept := json.loads(record.read_text()))["budget"] == budget:
            return dict(kept)
        for stale in (record, *self.log.parent.glob(f"{self.log.name}*")):
            stale.unlink(missing_ok=True)
        command = [sys.executable, "-m", "tilewright", "tune", self.model, "--inputs", self.model.with_suffix(".npz")]
        command += ["--db", self.log, "--threads", str(self.workload.threads), "--budget", self.given.budget, "--json"]
        command += ["--target", self.given.target] if self.given.target else []
        begun = time.perf_counter()
        process = subprocess.run(command, stdout=subprocess.PIPE, env=os.environ | self.untuned.interpreter()[1])
        if process.returncode != 0:
            raise TilewrightError(f"tuning ended with status {process.returncode}")
        tuning = {"budget": budget, "tuning_seconds": time.perf_counter() - begun, "tuning": json.loads(process.stdout)}
        record.write_text(json.dumps(tuning))
        return tuning


def measure(name: str, threads: int, given: Namespace) -> Result:
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch:
        return Row(name, threads, given, Path(scratch)).measure()


def main() -> None:
    parser = options(__doc__, threads=[1, 2])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds NAME.onnx and NAME.npz")
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME", help="which to measure")
    parser.add_argument("--budget", default="3m", help="for tuning each model at each thread count")
    parser.add_argument("--keep-logs", action="store_true", help="keep each tuning log with the results")
    parser.add_argument("--pytorch", metavar="PYTHON", help="also time PyTorch, in this interpreter")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speeds to this .svg or .png")
    parser.add_argument("--target", help="a narrower instruction set, for Tilewright alone")
    given = parser.parse_args()
    share_modules()
    results = Results(given, budget=budget_seconds(given.budget), narrower=given.target)
    rows = {
        (name, threads): result
        for name in given.models
        for threads in given.threads
        if (result := results.obtain(f"{name}-{threads}", partial(measure, name, threads, given)))
    }
    print_tables(rows)
    if given.chart and rows:
        from reference_chart import draw  # noqa: PLC0415 - only a chart needs Matplotlib

        draw(rows, given.chart)
    results.finish()


if __name__ == "__main__":
    main()
