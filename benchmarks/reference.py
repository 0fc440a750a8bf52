"""The reference models beside ONNX Runtime: agreement, speed untuned and tuned, compile time, start-up and memory.

Each result is saved as it is finished, and a later run with the same settings goes on from there.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tables import print_machine, print_table

import tilewright
from tilewright import archives
from tilewright.arguments import budget_seconds
from tilewright.bench.agreement import WINOGRAD_TOLERANCE, Criterion, usual_tolerance
from tilewright.bench.engines import OnnxRuntime, Tilewright, Workload
from tilewright.bench.probe import probe
from tilewright.bench.rounds import ROUND_SECONDS, ROUNDS, Spread, Timing, alternate
from tilewright.cli.output import tell
from tilewright.compiler.backend.host import resolve_target
from tilewright.text import show_bytes, show_seconds

MODELS = (
    *("minilm", "minilm_int8", "resnet50", "mobilenet_v2", "vit_base"),
    *("distilgpt2", "whisper_tiny_encoder", "lstm", "dcgan", "piper"),
)
# Dynamic quantization amplifies rounding, and so does a vocoder's long chain of convolutions.
CRITERIA = {"minilm_int8": Criterion(cosine=0.99), "piper": Criterion(WINOGRAD_TOLERANCE)}
PEER = OnnxRuntime()

Result = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    budget: float
    rounds: int
    seconds: float
    target: str


def measure(model: Path, threads: int, settings: Settings, scratch: Path) -> Result:
    samples, log = model.with_suffix(".npz"), str(scratch / "tuning.db")
    workload = Workload(str(model), archives.read(samples), threads)
    untuned, tuned = Tilewright("untuned", records="ignore"), Tilewright("tuned", log, records="require")
    expected = probe(PEER, workload).outputs
    result: Result = {"cold_seconds": {}, "error": 0.0, "cosine": 1.0}

    def check(engine: Tilewright) -> None:
        os.environ["TILEWRIGHT_CACHE"] = str(scratch / engine.name)
        cold = probe(engine, workload)
        result["cold_seconds"][engine.name] = cold.startup_seconds
        for found in criterion_for(model, engine, workload).judge(cold.outputs, expected):
            if not found.agrees:
                difference = f"difference {found.error:.1e}, cosine {found.cosine:.4f}"
                raise tilewright.TilewrightError(f"{engine.name}, {found.output!r} disagrees: {difference}")
            result.update(error=max(result["error"], found.error), cosine=min(result["cosine"], found.cosine))

    check(untuned)
    options = ["--inputs", str(samples), "--db", log, "--threads", str(threads), "--budget", f"{settings.budget:f}"]
    result["tuning_seconds"], result["tuning"] = timed_tuning(model, options)
    check(tuned)
    probe(untuned, workload)  # Into the cache that the rounds use.
    timings = alternate([PEER, untuned, tuned], workload, settings.rounds, settings.seconds, tell)
    return result | {"timings": {name: asdict(timing) for name, timing in timings.items()}}


def criterion_for(model: Path, engine: Tilewright, workload: Workload) -> Criterion:
    if model.stem in CRITERIA:
        return CRITERIA[model.stem]
    return Criterion(usual_tolerance(engine.compile(workload).variant_for(workload.inputs)))


def timed_tuning(model: Path, options: Sequence[str]) -> tuple[float, Result]:
    """The whole command, from the interpreter's start to its exit."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "tilewright", "tune", str(model), *options, "--json"]
    process = subprocess.run(command, stdout=subprocess.PIPE)
    if process.returncode != 0:
        raise tilewright.TilewrightError(f"tuning ended with status {process.returncode}")
    return time.perf_counter() - start, json.loads(process.stdout)


def measure_or_resume(model: Path, threads: int, settings: Settings, folder: Path) -> Result:
    """A failure is not saved, so the next run tries again."""
    saved = folder / f"{model.stem}-{threads}.json"
    if saved.exists() and (earlier := json.loads(saved.read_text()))["settings"] == asdict(settings):
        return dict(earlier)
    tell(f"== {model.stem}, threads={threads}")
    try:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch:
            result = measure(model, threads, settings, Path(scratch)) | {"settings": asdict(settings)}
    except tilewright.TilewrightError as error:
        return {"failure": error.message}
    folder.mkdir(parents=True, exist_ok=True)
    saved.with_suffix(".partial").write_text(json.dumps(result, indent=1))
    saved.with_suffix(".partial").replace(saved)
    return result


def speed_row(result: Result) -> list[object]:
    peer, untuned, tuned = (Timing(**timing) for timing in result["timings"].values())
    agreement = f"{result['error']:.1e}" + f" (cosine {result['cosine']:.4f})" * (result["error"] > WINOGRAD_TOLERANCE)
    times = [show_seconds(Spread.of(timing.run_seconds).median) for timing in (peer, tuned)]
    return [agreement, *times, untuned.speed_over(peer), tuned.speed_over(peer), tuned.speed_over(untuned)]


def cost_row(result: Result) -> list[object]:
    peer, _, tuned = (Timing(**timing) for timing in result["timings"].values())
    return [
        show_seconds(result["tuning_seconds"]),
        " / ".join(map(show_seconds, result["cold_seconds"].values())),
        " / ".join(show_seconds(timing.startup_seconds) for timing in (tuned, peer)),
        " / ".join(show_bytes(timing.peak_bytes) for timing in (tuned, peer)),
        f"{tuned.peak_bytes / max(peer.peak_bytes, 1):.2f}x",
        " / ".join(f"{show_seconds(t.import_seconds)}, {show_bytes(t.import_bytes)}" for t in (tuned, peer)),
    ]


def print_results(results: dict[tuple[str, int], Result], settings: Settings) -> None:
    finished = {case: result for case, result in results.items() if "failure" not in result}
    print_machine("onnxruntime")
    print(f"Tuned for {settings.budget:g} s into an empty log. Speeds: median and range of {settings.rounds} rounds.\n")
    print_table(
        ["Model", "Threads", "Difference", "ORT", "Tuned", "Untuned over ORT", "Tuned over ORT", "Tuned over untuned"],
        [[*case, *speed_row(result)] for case, result in finished.items()],
    )
    print("Cold compile is untuned / tuned. The other pairs are Tilewright / ONNX Runtime, net of imports.\n")
    print_table(
        ["Model", "Threads", "Tuning", "Cold compile", "Warm start-up", "Peak memory", "Memory over ORT", "Imports"],
        [[*case, *cost_row(result)] for case, result in finished.items()],
    )
    for (name, threads), result in results.items():
        if "failure" in result:
            print(f"- {name}, threads={threads}: {result['failure']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds NAME.onnx and NAME.npz")
    parser.add_argument("--results", type=Path, default=".build/results", help="where finished results are kept")
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME", help="which to measure")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2], metavar="N", help="each in turn")
    parser.add_argument("--budget", default="2m", help="for tuning each model at each thread count")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="how often the engines take turns")
    parser.add_argument("--seconds", type=float, default=ROUND_SECONDS, help="the least time that a turn measures")
    given = parser.parse_args()
    settings = Settings(budget_seconds(given.budget), given.rounds, given.seconds, resolve_target().key)
    results = {
        (name, threads): measure_or_resume(given.folder / f"{name}.onnx", threads, settings, given.results)
        for name in given.models
        for threads in given.threads
    }
    print_results(results, settings)
    sys.exit(any("failure" in result for result in results.values()))


if __name__ == "__main__":
    main()
