"""A compiled model as text, at any stage between its graph and its machine code."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tilewright.base.errors import InputError
from tilewright.base.text import printable, printable_lines, show_count, show_seconds, show_shape
from tilewright.compiler.advice import Pick
from tilewright.compiler.backend import jit
from tilewright.compiler.backend.emit import emit
from tilewright.compiler.build.regions import CompiledRegion
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.describe import describe
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.loops import LoopProgram
from tilewright.compiler.ir.printer import show_graph, show_loops
from tilewright.compiler.ir.program import Launch
from tilewright.compiler.lower.lower import lower
from tilewright.compiler.model import CompiledModel
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.pipeline import after_each_pass, optimize
from tilewright.compiler.runtime.signature import Free, label_of
from tilewright.compiler.runtime.variant import Variant
from tilewright.compiler.target import Target
from tilewright.inspect.drawing import draw

Stage = Literal["summary", "passes", "graph", "kernels", "schedules", "loops", "llvm", "assembly", "dot"]


@dataclass(frozen=True)
class Entry:
    """One distinct kernel of a model, under one schedule."""

    number: int
    kernel: Kernel
    pick: Pick
    target: Target
    launches: tuple[Launch, ...]

    @property
    def description(self) -> str:
        return describe(self.kernel)

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(name for launch in self.launches for name in launch.origins))

    @property
    def loops(self) -> LoopProgram:
        return lower(self.kernel, self.pick.schedule, self.target).program

    @property
    def llvm(self) -> str:
        return emit(self.loops, f"kernel{self.number}")


# What each stage prints of a kernel, and how a comment starts in its language.
_LISTINGS: dict[str, tuple[Callable[[Entry], str], str]] = {
    "kernels": (lambda entry: entry.kernel.text, "#"),
    "schedules": (lambda entry: str(entry.pick.schedule), "#"),
    "loops": (lambda entry: show_loops(entry.loops), "#"),
    "llvm": (lambda entry: entry.llvm, ";"),
    "assembly": (lambda entry: jit.assembly(entry.llvm, entry.target), "#"),
}


def explain(model: CompiledModel, stage: Stage, kernel: int | None) -> str:
    if stage not in get_args(Stage):
        raise InputError(f"there is no stage named {stage!r}", f"one of: {', '.join(get_args(Stage))}")
    if stage in ("passes", "graph", "dot") and kernel is not None:
        raise InputError(f"the stage {stage!r} shows the whole model, not one kernel", "the stage 'kernels'")
    if stage != "summary" and not model.variants:
        raise InputError("nothing is compiled yet, since the model has free sizes", "give it shapes, or run it first")
    entries = entries_of(model)
    if stage == "dot":
        return draw(model, {launch: entry.number for entry in entries for launch in entry.launches})
    if stage == "passes":
        return printable_lines("\n\n".join(_passes(model)))
    if stage == "graph":
        return printable_lines("\n\n".join(_graphs(model)))
    if stage == "summary":
        return "\n".join(map(printable, _summary(model, select(entries, kernel))))
    return printable_lines("\n\n".join(_listing(entry, stage) for entry in select(entries, kernel)))


def entries_of(model: CompiledModel) -> list[Entry]:
    """In the order of their first launches."""
    groups: dict[tuple[str, Pick], list[Launch]] = {}
    for region in _regions(model):
        for launch in region.executable.launches:
            groups.setdefault((launch.kernel.key, region.executable.picks[launch.kernel.key]), []).append(launch)
    return [
        Entry(number, launches[0].kernel, pick, model.target, tuple(launches))
        for number, ((_, pick), launches) in enumerate(groups.items())
    ]


def select(entries: Sequence[Entry], kernel: int | None) -> Sequence[Entry]:
    if kernel is None:
        return entries
    if type(kernel) is not int or not 0 <= kernel < len(entries):
        raise InputError(f"there is no kernel {kernel!r}: the model has {len(entries)}, numbered from 0")
    return [entries[kernel]]


def census(entries: Sequence[Entry]) -> str:
    statuses = Counter(entry.pick.status for entry in entries)
    counts = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items(), reverse=True))
    return f"{show_count(len(entries), 'kernel')}: {counts or 'nothing to compute'}"


def chosen_algorithms(variant: Variant) -> dict[str, str]:
    return {site: choice.option_in(variant.advice.choices) for site, choice in variant.offered.items()}


def _regions(model: CompiledModel) -> list[CompiledRegion]:
    return list(dict.fromkeys(region for variant in model.variants for region in variant.regions))


def _summary(model: CompiledModel, entries: Sequence[Entry]) -> Iterator[str]:
    yield f"{model.model.name} on {model.target}, {show_count(model.threads, 'thread')}"
    if model.numerics.precision != "f32":
        yield "Products round to bfloat16: `precision_error` or `tilewright run` measures what that costs."
    if not model.variants:
        yield "Nothing is compiled yet: the model has free sizes, and compiles when it first runs."
        return
    for variant in model.variants:
        yield from _variant(model, variant)
    yield census(entries)
    width = max((len(entry.description) for entry in entries), default=0)
    for entry in entries:
        status = f"{entry.pick.status}: {entry.pick.reason}"
        yield f"{entry.number:4}  {entry.description:{width}}  {f'x{len(entry.launches)}':>4}  {status}"


def _variant(model: CompiledModel, variant: Variant) -> Iterator[str]:
    shapes = [
        f"{label_of(port, number)}={show_shape((e.name or '?') if isinstance(e, Free) else e for e in pattern)}"
        for port, patterns in zip(model.model.inputs, variant.form.patterns, strict=True)
        for number, pattern in enumerate(patterns or ())
    ]
    launches = sum(len(region.executable.launches) for region in variant.regions)
    arena = max(region.executable.arena_bytes for region in variant.regions)
    parts = f"{show_count(launches, 'kernel call')} in {show_count(len(variant.regions), 'region')}"
    yield f"For {' '.join(shapes) or 'no inputs'}: {parts}, {arena / 2**20:.1f} MiB of intermediates"
    if variant.guards:
        yield f"  while {', '.join(map(str, variant.guards))}"
    for site, option in chosen_algorithms(variant).items():
        yield f"  {option} for {site}"
    yield from variant.advice.remarks


def _graphs(model: CompiledModel) -> Iterator[str]:
    for number, region in enumerate(_regions(model)):
        with guards.recording():
            graph = optimize(region.graph, region.resources.config, Choices(region.advice.choices))
        yield f"# region {number}, after the passes\n{show_graph(graph)}"


def _passes(model: CompiledModel) -> Iterator[str]:
    """Each pass with its time, and with the graph if it has changed that."""
    for number, region in enumerate(_regions(model)):
        graph = region.graph
        yield f"# region {number}, as traced\n{show_graph(graph)}"
        with guards.recording():
            start = time.perf_counter()
            for name, result in after_each_pass(graph, region.resources.config, Choices(region.advice.choices)):
                heading = f"# region {number}, after {name!r} ({show_seconds(time.perf_counter() - start)})"
                yield f"{heading}: unchanged" if result == graph else f"{heading}\n{show_graph(result)}"
                graph = result
                start = time.perf_counter()


def _listing(entry: Entry, stage: str) -> str:
    text, comment = _LISTINGS[stage]
    heading = f"{comment} kernel {entry.number}: {entry.description} ({entry.pick.status}: {entry.pick.reason})"
    return f"{printable(heading)}\n{text(entry).rstrip()}"
