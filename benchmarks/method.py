"""What the benchmarks beside a peer share: their options, the check of agreement, and results that are kept."""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tables import show_machine

from tilewright import TilewrightError
from tilewright.base.text import show_seconds
from tilewright.bench.engines import BenchCase, Engine, OnnxRuntime, Tilewright, Values
from tilewright.bench.rounds import ROUND_SECONDS, ROUNDS, Spread
from tilewright.cli.output import tell
from tilewright.compiler.difference import WINOGRAD_ROUNDING
from tilewright.compiler.runtime.host import resolve_target
from tilewright.inspect.agreement import Criterion, usual_tolerance

Result = dict[str, Any]

ORT = OnnxRuntime()
ROUNDED = Criterion(cosine=0.99)
# Dynamic quantization amplifies rounding, and so does a vocoder's long chain of convolutions.
CRITERIA = {"minilm_int8": ROUNDED, "piper": Criterion(WINOGRAD_ROUNDING)}


def options(description: str, threads: Sequence[int], seconds: float = ROUND_SECONDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--results", type=Path, default=".build/results", help="where finished results are kept")
    parser.add_argument("--report", action="store_true", help="measure nothing, and print the results that are kept")
    parser.add_argument("--threads", nargs="+", type=int, default=threads, metavar="N", help="each in turn")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="how often the engines take turns")
    parser.add_argument("--seconds", type=float, default=seconds, help="the least time that a turn measures")
    return parser


def share_modules() -> None:
    """Let the engines' processes import from this folder."""
    paths = [str(Path(__file__).parent.resolve()), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


class Results:
    """Each is saved as it is finished, and a later run with the same settings goes on from there."""

    def __init__(self, given: argparse.Namespace, **settings: object) -> None:
        self._folder, self._only_saved = given.results, given.report
        self._settings = {"rounds": given.rounds, "seconds": given.seconds, "target": resolve_target().key, **settings}
        self._failures: list[str] = []

    def obtain(self, name: str, measure: Callable[[], Result]) -> Result | None:
        """A failure is not saved, so the next run tries again."""
        path = self._folder / f"{name}.json"
        if path.exists():
            saved: Result = json.loads(path.read_text())
            if self._only_saved or saved["settings"] == self._settings:
                return saved
        if self._only_saved:
            return None
        tell(f"== {name}")
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            result = measure() | {"settings": self._settings, "machine": show_machine("onnxruntime", "numpy")}
        except (TilewrightError, OSError) as error:
            self._failures.append(f"- {name} failed: {error}")
            tell(self._failures[-1])
            return None
        path.with_suffix(".partial").write_text(json.dumps(result, indent=1))
        path.with_suffix(".partial").replace(path)
        return result

    def finish(self) -> None:
        for failure in self._failures:
            print(failure)
        sys.exit(bool(self._failures))


def print_conditions(results: Iterable[Result]) -> None:
    lines = (
        "{} Speeds: median and range of {rounds} rounds of {seconds:g} s.".format(each["machine"], **each["settings"])
        for each in results
    )
    print("\n".join(dict.fromkeys(lines)) or "There are no results.", end="\n\n")


def require_agreement(name: str, criterion: Criterion, outputs: Values, expected: Values) -> Result:
    """The largest difference and the least cosine of all outputs."""
    agreements = criterion.judge(outputs, expected)
    for found in agreements:
        if not found.agrees:
            difference = f"difference {found.error:.1e}, cosine {found.cosine:.4f}"
            raise TilewrightError(f"{name} disagrees on {found.output!r}: {difference}")
    return {"error": max(each.error for each in agreements), "cosine": min(each.cosine for each in agreements)}


def check(engine: Engine, workload: BenchCase, outputs: Values, expected: Values) -> Result:
    """Whether Winograd's tolerance applies takes a compile to learn, so it is asked only where it would matter."""
    criterion = CRITERIA.get(Path(workload.model).stem, Criterion())
    if isinstance(engine, Tilewright) and engine.precision != "f32":
        criterion = ROUNDED
    elif isinstance(engine, Tilewright) and not all(each.agrees for each in criterion.judge(outputs, expected)):
        tolerance = usual_tolerance(engine.compile(workload).variant_for(workload.inputs))
        criterion = Criterion(max(tolerance, criterion.usual), cosine=criterion.cosine)
    return require_agreement(engine.name, criterion, outputs, expected)


def show_agreement(agreements: Iterable[Result]) -> str:
    worst = max(agreements, key=lambda agreement: agreement["error"])
    return f"{worst['error']:.1e}" + f" (cosine {worst['cosine']:.4f})" * (worst["error"] > WINOGRAD_ROUNDING)


def show_median(seconds: Sequence[float]) -> str:
    return show_seconds(statistics.median(seconds))


def speed(seconds: Mapping[str, Sequence[float]], engine: str, peer: str = ORT.name) -> Spread:
    return Spread.of_speed(seconds[engine], seconds[peer])
