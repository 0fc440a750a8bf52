"""Products and convolutions beside NumPy's BLAS and ONNX Runtime, against the machine's peak; and fixed costs."""

import statistics
import tempfile
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import machine
from kernel_cases import CASES, CHAIN, ONE_NODE, Case, Direct, TunedWithin, write
from method import ORT, Result, Results, options, print_conditions, require_agreement, share_modules, show_median, speed
from peers import NumPy
from tables import print_table

import tilewright
from tilewright.base.text import show_count, show_seconds
from tilewright.bench.engines import BenchCase, Tilewright
from tilewright.bench.probe import run_seconds, start
from tilewright.bench.process import Process, processes_of
from tilewright.bench.rounds import Spread, take_turns
from tilewright.compiler.arguments import budget_seconds
from tilewright.compiler.difference import ROUNDING, WINOGRAD_ROUNDING
from tilewright.compiler.runtime.limits import default_threads
from tilewright.inspect.agreement import Criterion

UNTUNED = Tilewright("untuned", records="ignore")
TURN_SECONDS = 0.07  # A kernel runs many times in that.
LIMIT_SECONDS = 0.4  # For each of the machine's limits.
OVERSUBSCRIPTION = 4


def race(case: Case, processes: Sequence[Process], threads: int, given: Namespace, scratch: Path) -> Result:
    """The first process is the one to agree with."""
    path = scratch / f"{case.label}.onnx"
    workload = BenchCase(str(path), write([case], path), threads)
    expected, errors = start(processes[0], workload).outputs, {}
    for process in processes[1:]:
        name = process.engine.name
        is_loose = case.may_use_winograd and name in ("untuned", "tuned")
        criterion = Criterion(WINOGRAD_ROUNDING if is_loose else ROUNDING)
        errors[name] = require_agreement(name, criterion, start(process, workload).outputs, expected)["error"]
    return {"seconds": take_turns(processes, run_seconds, given.rounds, given.seconds), "errors": errors}


class Table:
    """All cases at one thread count. They are tuned together in one job, and share each engine's process."""

    def __init__(self, cases: Sequence[Case], threads: int, given: Namespace, stack: ExitStack) -> None:
        self.cases, self.threads, self.given, self.stack = cases, threads, given, stack
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tilewright-bench-")))

    @cached_property
    def processes(self) -> list[Process]:
        whole, log = self.scratch / "kernels.onnx", self.scratch / "kernels.db"
        write(self.cases, whole)
        try:
            tilewright.tune(whole, db=log, budget=self.given.budget, threads=self.threads)
        except tilewright.TilewrightError as error:  # Every case needs it, and would try it again.
            raise SystemExit(f"Tuning failed: {error}") from None
        engines = [ORT, NumPy(self.threads), UNTUNED, TunedWithin(str(whole), str(log)), Direct()]
        return self.stack.enter_context(processes_of(engines))

    def measure(self, case: Case) -> Result:
        processes = [each for each in self.processes if case.may_use_winograd or each.engine.name != "direct"]
        return race(case, processes, self.threads, self.given, self.scratch)


def measure_limits(threads: int) -> Result:
    return {
        "flops": machine.fma_peak(threads, LIMIT_SECONDS),
        "bandwidth": machine.bandwidth(threads, LIMIT_SECONDS),
        "barrier": machine.barrier_seconds(threads, LIMIT_SECONDS) if threads > 1 else None,
    }


def measure_fixed_costs(given: Namespace) -> Result:
    """Each count of threads has processes of its own, since a pool keeps the workers that it once started."""
    cores, result = default_threads(), {}
    for name, case, threads in [
        ("call", ONE_NODE, cores),
        ("fitting", CHAIN, cores),
        ("crowded", CHAIN, OVERSUBSCRIPTION * cores),
    ]:
        with tempfile.TemporaryDirectory(prefix="tilewright-bench-") as scratch, processes_of([ORT, UNTUNED]) as pair:
            result[name] = race(case, pair, threads, given, Path(scratch)) | {"threads": threads}
    return result


def print_kernels(threads: int, limits: Result, rows: Sequence[tuple[Case, Result]]) -> None:
    def rate(case: Case, seconds: Sequence[float] | None) -> str:
        flops = case.flops / statistics.median(seconds) if seconds else None
        return "" if flops is None else f"{flops / 1e9:.0f} ({flops / limits['flops']:.0%})"

    print(f"{show_count(threads, 'thread')}: the FMA peak is {limits['flops'] / 1e9:.0f} GFLOP/s, ", end="")
    print(f"and memory is read at {limits['bandwidth'] / 1e9:.1f} GB/s.\n")
    print_table(
        ["Kernel", "NumPy", "ORT", "Untuned", "Direct", "Tuned", "Tuned GB/s", "Tuned over NumPy", "Tuned over ORT"],
        [
            [
                case.name,
                *(rate(case, seconds.get(name)) for name in ("numpy", ORT.name, "untuned", "direct", "tuned")),
                f"{case.bytes / statistics.median(seconds['tuned']) / 1e9:.1f}",
                *(speed(seconds, "tuned", peer) for peer in ("numpy", ORT.name)),
            ]
            for case, seconds in ((case, result["seconds"]) for case, result in rows)
        ],
    )


def share_rows(threads: int, limits: Result, rows: Sequence[tuple[Case, Result]]) -> list[list[str]]:
    table = []
    for label, operator, engine in [("products, tuned", "MatMul", "tuned"), ("direct 3x3, untuned", "Conv", "direct")]:
        large = [(case, result) for case, result in rows if case.large and case.operator == operator]
        if rates := [case.flops / statistics.median(result["seconds"][engine]) for case, result in large]:
            share = min(rates) / limits["flops"]
            figure = f"Large {label}, {show_count(threads, 'thread')}: least share of the peak"
            table.append([figure, f"{share:.0%}", ""])
    if (barrier := limits["barrier"]) is not None:
        table.append([f"Fork and barrier, {threads} threads", show_seconds(barrier), ""])
    return table


def fixed_cost_rows(result: Mapping[str, Result]) -> list[list[str]]:
    names = (UNTUNED.name, ORT.name)
    call, fitting, crowded = (result[name]["seconds"] for name in ("call", "fitting", "crowded"))
    slowdowns = [Spread.of(crowded[name]).median / Spread.of(fitting[name]).median for name in names]
    return [
        ["One `run` of a one-node model", *(show_median(call[name]) for name in names)],
        [f"{CHAIN.name}, {result['fitting']['threads']} threads", *(show_median(fitting[name]) for name in names)],
        [
            f"The same on {result['crowded']['threads']} threads, more than the cores",
            *(f"{show_median(crowded[name])} ({ratio:.2f}x)" for name, ratio in zip(names, slowdowns, strict=True)),
        ],
    ]


def main() -> None:
    parser = options(__doc__, threads=[1, 2], seconds=TURN_SECONDS)
    parser.add_argument("--budget", default="35s", help="for tuning all kernels, at each thread count")
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="kernels whose names hold one of these")
    given = parser.parse_args()
    share_modules()
    results, tables = Results(given, budget=budget_seconds(given.budget)), []
    cases = [case for case in CASES if any(text in case.name for text in given.only)]
    fixed = results.obtain("fixed-costs", partial(measure_fixed_costs, given))
    for threads in given.threads:
        with ExitStack() as stack:
            table, rows = Table(cases, threads, given, stack), []
            for case in cases:
                if result := results.obtain(f"kernel-{case.label}-{threads}", partial(table.measure, case)):
                    rows.append((case, result))
        if limits := results.obtain(f"limits-{threads}", partial(measure_limits, threads)):
            tables.append((threads, limits, rows))
    print_conditions(result for _, _, rows in tables for _, result in rows)
    print("GFLOP/s, with the share of the peak. Operations are counted as the direct algorithm does them, so Winograd")
    print("can pass the peak. Direct is untuned, with Winograd ruled out. GB/s counts each operand once.\n")
    for each in tables:
        print_kernels(*each)
    summary = [row for each in tables for row in share_rows(*each)] + (fixed_cost_rows(fixed) if fixed else [])
    print_table(["Figure", "Tilewright", "ORT"], summary)
    results.finish()


if __name__ == "__main__":
    main()
