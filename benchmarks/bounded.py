"""Tuning under an error bound, beside the float32, bfloat16 and int8 of ONNX Runtime and OpenVINO.

Errors are against ONNX Runtime in float32, on samples of another seed than those that tuning and quantizing saw.
"""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from method import ORT, Result, Results, options, print_conditions, share_modules, show_median, speed
from peers import OpenVino, outputs_on
from scipy.stats import spearmanr
from tables import print_table

from tilewright.bench.engines import BenchCase, Engine, OnnxRuntime, Tilewright, Values
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import processes_of
from tilewright.bench.rounds import take_turns
from tilewright.cli.output import tell
from tilewright.compiler.runtime.host import resolve_target
from tilewright.interop import archives
from tilewright.tuner.plan.errors import measured_error

MODELS = ("minilm", "resnet50", "vit_base", "whisper_tiny_encoder")
OURS = "Tilewright"


def peers(model: Path) -> dict[Engine, Path]:
    found: dict[Engine, Path] = {
        ORT: model,
        OnnxRuntime("ORT dynamic int8"): model.with_suffix(".dynamic.onnx"),
        OnnxRuntime("ORT static int8"): model.with_suffix(".static.onnx"),
        OpenVino("OpenVINO float32"): model,
        OpenVino("OpenVINO int8"): model.with_suffix(".nncf.xml"),
    }
    if "avx512bf16" in resolve_target().features:
        found[OpenVino("OpenVINO bfloat16", "bf16")] = model
    return found


def tuned(model: Path, threads: int, given: Namespace, cache: Path) -> tuple[Tilewright, Result]:
    """Into an empty log. It is kept with the results, and a finished one is not tuned again."""
    log = given.results / f"bounded-{model.stem}-{threads}-{given.target}-{given.bound}-{given.budget}.db"
    engine, kept = (
        Tilewright(OURS, str(log), given.target, max_error=given.bound, cache=str(cache)),
        log.with_suffix(".tuning"),
    )
    if not kept.exists():
        for stale in log.parent.glob(f"{log.name}*"):
            stale.unlink()
        command = [
            sys.executable,
            "-m",
            "tilewright",
            "tune",
            model,
            "--samples",
            model.with_suffix(".tuning"),
            "--json",
        ]
        command += ["--max-error", str(given.bound), "--budget", given.budget, "--threads", str(threads), "--db", log]
        command += ["--target", given.target] if given.target else []
        kept.write_bytes(subprocess.check_output(command, env=os.environ | engine.interpreter()[1]))
    return engine, json.loads(kept.read_text())


def measure(name: str, threads: int, given: Namespace) -> Result:
    model = given.folder / f"{name}.onnx"
    samples = [archives.read(file) for file in sorted(model.with_suffix(".judging").glob("*.npz"))]
    with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch:
        engine, report = tuned(model, threads, given, Path(scratch))
        files = ({ORT: model} if given.target else peers(model)) | {engine: model}
        case = BenchCase(str(model), samples[0], threads)
        with processes_of(list(files)) as processes:
            outputs, scores = {}, {}
            for process, file in zip(processes, files.values(), strict=True):
                start(process, dataclasses.replace(case, model=str(file)))
                outputs[process.engine.name] = process.ask(outputs_on, samples)
                if (task := model.with_suffix(".task.npz")).exists():
                    scores[process.engine.name] = similarity_score(
                        archives.read(task), partial(process.ask, outputs_on)
                    )
            seconds = take_turns(processes, run_seconds, given.rounds, given.seconds, tell)
    errors = {each: measured_error(got, outputs[ORT.name], None).mean for each, got in outputs.items()}
    return {"seconds": seconds, "errors": errors, "scores": scores, "tuning": report}


def similarity_score(task: Values, run: Callable[[list[Values]], Sequence[Values]]) -> float:
    """Spearman's correlation of the mean embeddings' cosines with people's ratings."""
    ratings, names = task["similarities"], [name for name in task if name != "similarities"]
    items = [{name: task[name][at : at + 1] for name in names} for at in range(len(ratings))]
    sums = np.array(
        [x["attention_mask"][0] @ y["last_hidden_state"][0] for x, y in zip(items, run(items), strict=True)]
    )
    units, pairs = sums / np.linalg.norm(sums, axis=1, keepdims=True), np.triu_indices(len(ratings), 1)
    return float(spearmanr((units @ units.T)[pairs], ratings[pairs]).statistic)


def best_peer(result: Result, bound: float) -> str:
    """The fastest within the bound."""
    admitted = [name for name, error in result["errors"].items() if name != OURS and error <= bound]
    return min(admitted, key=lambda name: statistics.median(result["seconds"][name]))


def print_tables(rows: Mapping[str, Result], bound: float) -> None:
    print_conditions(rows.values())
    table, ratios = [], []
    for name, result in rows.items():
        seconds, peer = result["seconds"], best_peer(result, bound)
        ratios.append([speed(seconds, OURS, each) for each in (ORT.name, peer)])
        errors = f"{result['tuning']['results'][0]['error'] or 0:.3f}", f"{result['errors'][OURS]:.3f}"
        table.append([name, show_median(seconds[OURS]), *errors, *ratios[-1], peer])
    means = [
        f"{statistics.geometric_mean(each.median for each in column):.2f}x" for column in zip(*ratios, strict=True)
    ]
    headers = ["Model", "Time", "Reported error", "Error", "Over ORT float32", "Over the best peer", "That peer"]
    print_table(headers, [*table, ["Geometric mean", "", "", "", *means, ""]])
    engines = list(dict.fromkeys(engine for result in rows.values() for engine in result["errors"]))
    print("Each engine's speed over ONNX Runtime in float32, and its error.\n")
    print_table(
        ["Engine", *rows],
        [
            [each, *(f"{speed(r['seconds'], each).median:.2f}x, {r['errors'][each]:.3f}" for r in rows.values())]
            for each in engines[1:]
        ],
    )
    for name, result in rows.items():
        if result["scores"]:
            print_table(
                ["Engine", f"Similarity score of {name}"], [[e, f"{s:.4f}"] for e, s in result["scores"].items()]
            )


def main() -> None:
    parser = options(__doc__, threads=[2])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the models and their samples")
    parser.add_argument("--models", nargs="+", default=MODELS, metavar="NAME", help="which to measure")
    parser.add_argument("--budget", default="5m", help="for tuning each model")
    parser.add_argument("--bound", type=float, default=0.05, help="the error that is allowed")
    parser.add_argument("--target", help="a narrower one for Tilewright, beside ONNX Runtime in float32 alone")
    given = parser.parse_args()
    share_modules()
    results = Results(given, budget=given.budget, bound=given.bound)
    for threads in given.threads:
        kept = {name: f"bounded-{name}-{threads}-{given.target or 'native'}" for name in given.models}
        rows = {name: results.obtain(key, partial(measure, name, threads, given)) for name, key in kept.items()}
        print_tables({name: result for name, result in rows.items() if result}, given.bound)
    results.finish()


if __name__ == "__main__":
    main()
