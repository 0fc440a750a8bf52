"""`tilewright bench`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Literal

from typer import Exit, Option

from tilewright.base.errors import InputError
from tilewright.base.text import printable, show_bytes, show_count, show_seconds
from tilewright.bench.engines import BenchCase, Engine, OnnxRuntime, Tilewright
from tilewright.bench.probe import probe
from tilewright.bench.rounds import ROUND_SECONDS, ROUNDS, RoundTimes, Spread, alternate
from tilewright.cli.options import Db, Inputs, Json, MaxError, ModelPath, Precision, RecordsUse, Shape, Target, Threads
from tilewright.cli.output import print_json, print_table, print_text, tell
from tilewright.cli.precision import tell_precision_error
from tilewright.cli.samples import complete_inputs
from tilewright.compiler.arguments import thread_count
from tilewright.inspect.agreement import Agreement, Criterion, usual_tolerance
from tilewright.inspect.explanation import census, entries_of
from tilewright.interop.sources import locate

_DISAGREEMENT = 1

Against = Annotated[Literal["onnxruntime", "untuned"] | None, Option(help="Also compare speed and outputs with this.")]
Tolerance = Annotated[
    float | None, Option(metavar="X", help="The largest difference allowed, as a share of the largest magnitude.")
]
Cosine = Annotated[
    float | None, Option(metavar="X", help="Ask for this cosine similarity instead: 0.99 suits quantized models.")
]


def bench(
    model: ModelPath,
    against: Against = None,
    db: Db = None,
    records: RecordsUse = "prefer",
    shape: Shape = None,
    inputs: Inputs = None,
    threads: Threads = None,
    target: Target = None,
    precision: Precision = "f32",
    max_error: MaxError = None,
    rounds: Annotated[int, Option(metavar="N", min=1, help="How often the engines take turns.")] = ROUNDS,
    seconds: Annotated[float, Option(metavar="S", help="The least time that each turn measures.")] = ROUND_SECONDS,
    tolerance: Tolerance = None,
    cosine: Cosine = None,
    json: Json = False,
) -> None:
    """Measure a model's speed, start-up and memory. Exits with 1 if its outputs disagree with the other engine's."""
    if not 0 < seconds < math.inf:
        raise InputError(f"--seconds must be above 0, not {seconds}.")
    model = locate(model)
    values = complete_inputs(model, inputs, shape, "bench")
    workload = BenchCase(str(model), values, thread_count(threads))
    ours = Tilewright("tilewright", db, target, records, precision=precision, max_error=max_error)
    compiled = ours.compile(workload)  # Reports bad input, and fills the code cache.
    criterion = Criterion(usual_tolerance(compiled.variant_for(values), precision), tolerance, cosine)
    heading = f"{compiled.model.name} on {compiled.target.name}, {show_count(compiled.threads, 'thread')}"
    tell(printable(f"{heading}; {census(entries_of(compiled))}"))
    errors = tell_precision_error(compiled, values)
    del compiled  # The engines need the memory.

    engines: list[Engine] = [ours]
    agreements = []
    if against is not None:
        untuned = Tilewright("untuned", None, target, "ignore", precision=precision, max_error=max_error)
        peer = OnnxRuntime() if against == "onnxruntime" else untuned
        agreements = criterion.judge(probe(ours, workload).outputs, probe(peer, workload).outputs)
        engines.append(peer)
    timings = alternate(engines, workload, rounds, seconds, tell)
    speed = None if against is None else timings[ours.name].speed_over(timings[against])
    if json:
        print_json(_fields(timings, speed, agreements) | errors)
    else:
        _print_tables(timings, speed, agreements)
    if not all(agreement.agrees for agreement in agreements):
        tell("The outputs disagree, so the times do not compare.")
        raise Exit(_DISAGREEMENT)


def _fields(
    timings: Mapping[str, RoundTimes], speed: Spread | None, agreements: Sequence[Agreement]
) -> dict[str, object]:
    engines = {name: asdict(timing) for name, timing in timings.items()}
    return {"engines": engines, "speed": speed and asdict(speed), "agreement": list(map(asdict, agreements))}


def _print_tables(timings: Mapping[str, RoundTimes], speed: Spread | None, agreements: Sequence[Agreement]) -> None:
    if agreements:
        verdicts = [(a.output, f"{a.error:.1e}", f"{a.cosine:.6f}", "yes" if a.agrees else "NO") for a in agreements]
        print_table(["output", ">difference", ">cosine", "agrees"], verdicts)
        print_text("")
    rows = []
    for name, timing in timings.items():
        run = Spread.of(timing.run_seconds)
        times = show_seconds(run.median), f"{show_seconds(run.low)} to {show_seconds(run.high)}"
        imports = f"{show_seconds(timing.import_seconds)}, {show_bytes(timing.import_bytes)}"
        rows.append((name, *times, show_seconds(timing.startup_seconds), show_bytes(timing.peak_bytes), imports))
    print_table(["engine", ">run", ">range", ">start-up", ">memory", ">imports"], rows)
    if speed is not None:
        ours, peer = timings
        print_text(f"\n{ours} runs at {speed} the speed of {peer}")
