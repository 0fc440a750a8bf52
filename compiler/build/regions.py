"""Compiles the regions of a model, each distinct one once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from tilewright.compiler.advice import Advice, Pick
from tilewright.compiler.build.executable import Executable, distinct_kernels
from tilewright.compiler.build.picks import default_schedules
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.graph import Graph
from tilewright.compiler.ir.program import Copy, Launch, Loop, Program, Step, Storage
from tilewright.compiler.ir.term import Term, cached, transform
from tilewright.compiler.passes.choices import Choice, Choices
from tilewright.compiler.passes.pipeline import partition
from tilewright.compiler.runtime.store import Resources


@dataclass(frozen=True, eq=False)
class CompiledRegion:
    """`graph` is as it was traced, and `offered` holds the algorithm choices that the passes met in it."""

    graph: Graph
    program: Program
    offered: Mapping[str, Choice]
    advice: Advice
    resources: Resources
    built_with: dict[str, Pick] = field(default_factory=dict)  # By kernel, where its code came from the cache.

    @cached
    def executable(self) -> Executable:
        """Native code is built on first use."""
        kernels = [kernel for kernel in distinct_kernels(self.program) if kernel.key not in self.built_with]
        shared, config = self.resources, self.resources.config
        if not self.advice.is_tuned:  # The picker will ask for most of these, one by one.
            default_schedules(kernels, config.target, config.threads)
        advised = zip(kernels, self.advice.picker(kernels) if kernels else (), strict=True)
        picks = self.built_with | {kernel.key: pick for kernel, pick in advised}
        return Executable(self.program, picks, config.target, config.threads, shared.weights, shared.arenas)


class RegionCompiler:
    """Variants that part ways after a read get the very same regions up to it."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self._living: WeakValueDictionary[Hashable, CompiledRegion] = WeakValueDictionary()

    def compile(self, graph: Graph, advice: Advice) -> CompiledRegion:
        """Call this while guards are being recorded."""
        choices = Choices(advice.choices)
        program = partition(graph, self.resources.config, choices)
        region = CompiledRegion(graph, program, choices.offered, advice, self.resources)
        return self._living.setdefault((advice, _identity(graph, program)), region)


def _identity(graph: Graph, program: Program) -> Hashable:
    """Equal for regions that compute the same, whatever their hints, and whichever trace made them."""
    numbers: dict[Storage, int] = {}
    counters: dict[str, str] = {}

    def placed(buffer: object) -> object:
        return (numbers.setdefault(buffer, len(numbers)), buffer.bytes) if isinstance(buffer, Storage) else buffer

    def described(steps: Sequence[Step]) -> Iterator[tuple[object, ...]]:
        for step in steps:
            match step:
                case Launch():
                    yield step.kernel.family, tuple(map(placed, step.buffers)), step.sizes, step.faults, step.origins
                case Copy():
                    yield placed(step.source), placed(step.target), step.offset, step.bytes
                case Loop():
                    counters[step.step.name] = f"\0{len(counters)}"
                    yield step.trips, placed(step.proceed), tuple(described(step.body))

    def unhinted(term: Term) -> Symbol | None:
        return Symbol(counters.get(term.name, term.name), None, term.low) if isinstance(term, Symbol) else None

    callers = tuple(map(placed, (*program.inputs, *program.outputs)))
    types = tuple((tensor.dtype, tensor.shape) for tensor in graph.outputs)
    return transform((callers, types, tuple(described(program.steps))), unhinted)
