"""Serving beside ONNX Runtime: tail latency, concurrent callers, mixed lengths, and a language model's tokens."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import loads
import numpy as np
from method import ORT, Result, Results, check, options, print_conditions, share_modules, speed
from tables import print_table

from tilewright import TilewrightError
from tilewright.base.text import show_seconds
from tilewright.bench.engines import BenchCase, Tilewright, Values
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import Process, processes_of
from tilewright.bench.rounds import Spread, take_turns
from tilewright.compiler.runtime.limits import default_threads
from tilewright.interop import archives

MIXED_REQUESTS, SHORTEST, LONGEST = 16, 8, 256
PROMPT_TOKENS = 64


def reference(name: str, threads: int, given: Namespace) -> BenchCase:
    return BenchCase(str(given.folder / f"{name}.onnx"), archives.read(given.folder / f"{name}.npz"), threads)


def engine_for(workload: BenchCase, given: Namespace) -> Tilewright:
    log = given.results / f"{Path(workload.model).stem}-{workload.threads}.db"
    return Tilewright("tuned", str(log)) if given.tuned and log.exists() else Tilewright("untuned", records="ignore")


@contextmanager
def agreeing(engine: Tilewright, workload: BenchCase) -> Iterator[Sequence[Process]]:
    """ONNX Runtime's process and Tilewright's, with the model loaded."""
    with processes_of([ORT, engine]) as pair:
        expected, outputs = (start(process, workload).outputs for process in pair)
        check(engine, workload, outputs, expected)
        yield pair


def require_all_agree(engine: Tilewright, workload: BenchCase, answers: Sequence[Sequence[Values]]) -> None:
    for expected, outputs in zip(*answers, strict=True):
        check(engine, workload, outputs, expected)


def line(load: str, unit: str, seconds: dict[str, list[float]], count: int = 1) -> Result:
    """It shows how many of the `unit` are done in a second. Without one, it shows a time pooled over all rounds."""
    return {"load": load, "unit": unit, "seconds": seconds, "count": count}


def tail(name: str, threads: int, given: Namespace) -> list[Result]:
    workload = reference(name, threads, given)
    with agreeing(engine_for(workload, given), workload) as pair:
        rounds = take_turns(pair, loads.latencies, given.rounds, given.seconds)
    fewest = min(sum(map(len, turns)) for turns in rounds.values())
    lines = []
    for label, percent in [("median latency", 50), (f"99th percentile of {fewest}+ calls", 99)]:
        each = {engine: [float(np.percentile(turn, percent)) for turn in turns] for engine, turns in rounds.items()}
        pooled = {engine: float(np.percentile(np.concatenate(turns), percent)) for engine, turns in rounds.items()}
        lines.append(line(f"{name}, {label}", "", each) | {"pooled": pooled})
    return lines


def concurrent(threads: int, given: Namespace) -> list[Result]:
    workload = reference("minilm", threads, given)
    with agreeing(engine := engine_for(workload, given), workload) as pair:
        require_all_agree(engine, workload, [process.ask(loads.concurrent_outputs) for process in pair])
        seconds = take_turns(pair, loads.concurrent_seconds, given.rounds, given.seconds)
    return [line(f"minilm, {loads.CALLERS} concurrent callers", "calls", seconds)]


def mixed(threads: int, given: Namespace) -> list[Result]:
    """Tilewright compiles without shapes. Short texts are the more common, so the lengths are spaced geometrically."""
    workload = reference("minilm", threads, given)
    lengths = np.random.default_rng(0).permutation(np.geomspace(SHORTEST, LONGEST, MIXED_REQUESTS).round().astype(int))
    requests = [{name: np.resize(array, (1, length)) for name, array in workload.inputs.items()} for length in lengths]
    with agreeing(engine := replace(engine_for(workload, given), free=True), workload) as pair:
        require_all_agree(engine, workload, [process.ask(loads.mixed_outputs, requests) for process in pair])
        seconds = take_turns(pair, partial(loads.mixed_seconds, requests=requests), given.rounds, given.seconds)
    return [line(f"minilm, {MIXED_REQUESTS} lengths from {SHORTEST} to {LONGEST}", "calls", seconds)]


def language_model(threads: int, given: Namespace) -> list[Result]:
    """The prompt is the model's own continuation of the sample's few words."""
    opening = BenchCase(str(given.zoo / "smollm2.onnx"), archives.read(given.zoo / "smollm2.1.npz"), threads)
    engine = replace(engine_for(opening, given), free=True)
    with processes_of([ORT, engine]) as pair:
        start(pair[0], opening)
        words = opening.inputs["input_ids"][0].tolist()
        ids = np.array([words + pair[0].ask(loads.generate, opening.inputs, PROMPT_TOKENS - len(words))])
        workload = replace(opening, inputs={**opening.inputs, "input_ids": ids, "attention_mask": np.ones_like(ids)})
        expected, outputs = (start(process, workload).outputs for process in pair)
        check(engine, workload, outputs, expected)
        theirs, ours = (process.ask(loads.generate, workload.inputs, loads.GENERATED_TOKENS) for process in pair)
        if ours != theirs:
            raise TilewrightError(f"it generates the tokens {ours}, and ONNX Runtime {theirs}")
        prompt = take_turns(pair, run_seconds, given.rounds, given.seconds)
        token = take_turns(pair, loads.token_seconds, given.rounds, given.seconds)
    return [
        line(f"SmolLM2-135M, prompt of {PROMPT_TOKENS}", "tokens", prompt, PROMPT_TOKENS),
        line(f"SmolLM2-135M, generating the same {loads.GENERATED_TOKENS}", "tokens", token),
    ]


LOADS: dict[str, Callable[[int, Namespace], list[Result]]] = {
    "tail-minilm": partial(tail, "minilm"),
    "tail-mobilenet_v2": partial(tail, "mobilenet_v2"),
    "concurrent": concurrent,
    "mixed": mixed,
    "smollm2": language_model,
}


def measure(load: str, threads: int, given: Namespace) -> Result:
    return {"lines": LOADS[load](threads, given)}


def cells(each: Result, threads: int) -> list[object]:
    def show(engine: str) -> str:
        if each["unit"]:
            return f"{each['count'] / Spread.of(each['seconds'][engine]).median:.1f} {each['unit']}/s"
        return show_seconds(each["pooled"][engine])

    _, ours = each["seconds"]
    return [each["load"], threads, ours, show(ORT.name), show(ours), speed(each["seconds"], ours)]


def main() -> None:
    parser = options(__doc__, threads=[default_threads()])
    parser.add_argument("--folder", type=Path, default=".build/models", help="holds the reference models")
    parser.add_argument("--zoo", type=Path, default=".build/zoo", help="holds smollm2")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS), help="which to measure")
    parser.add_argument("--tuned", action="store_true", help="use the logs that reference.py kept with the results")
    given = parser.parse_args()
    share_modules()
    results = Results(given, tuned=given.tuned)
    # Concurrent callers may share the pool, or have one thread each.
    cases = [(load, n) for load in given.loads for n in sorted({*given.threads, *[1] * (load == "concurrent")})]
    rows = [
        (threads, result)
        for load, threads in cases
        if (result := results.obtain(f"serving-{load}-{threads}", partial(measure, load, threads, given)))
    ]
    print_conditions(result for _, result in rows)
    print_table(
        ["Load", "Threads", "Schedules", "ORT", "Tilewright", "Speed over ORT"],
        [cells(each, threads) for threads, result in rows for each in result["lines"]],
    )
    results.finish()


if __name__ == "__main__":
    main()
