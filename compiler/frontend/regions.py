"""Cuts a graph into regions, at the points where a shape or a branch depends on data.

A region runs as soon as it is cut, since tracing cannot go on without the value that it reads. So what it must hand on
is decided from what is still pending at that moment. A value that it fails to hand on is computed again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import guards
from tilewright.compiler.ir.composites import form_of
from tilewright.compiler.ir.dim import Dims, Loaded, Symbol
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.expr import Load
from tilewright.compiler.ir.graph import (
    Graph,
    Input,
    RaggedLength,
    Repeat,
    Result,
    Routine,
    Tensor,
    ancestors,
    placeholder,
)
from tilewright.compiler.ir.term import Term, substitute, variables, walk


@dataclass(frozen=True, eq=False)
class Region:
    """`graph` takes the content of `needs` and computes that of `gives`, one for one.

    `read` is one of `gives`, or None in the last region. Its elements become the sizes named `symbols`.
    """

    graph: Graph
    needs: tuple[Tensor, ...]
    gives: tuple[Tensor, ...]
    read: Tensor | None
    symbols: tuple[str, ...]


Observer = Callable[[Region], Array]


class Cutter:
    def __init__(self, inputs: Iterable[Tensor], observe: Observer, least_size: int) -> None:
        self.observe, self.least_size = observe, least_size
        self.regions: list[Region] = []
        self.pending: Counter[Tensor] = Counter()  # The nodes yet to be traced, and tensors yet to run, that read it.
        self._origins: dict[Tensor, tuple[str, ...]] = {}
        self._available = dict.fromkeys(inputs)
        self._waiting: set[Tensor] = set()  # Those that count as pending readers of their operands.
        self._loop_variables: dict[Tensor, frozenset[Term]] = {}
        self._sizes: dict[Tensor, Dims] = {}
        self._taken = {s.name for tensor in self._available for s in walk(tensor.shape, Symbol)}

    def add(self, tensor: Tensor) -> None:
        """Learn of a tensor, once, and after its operands."""
        if not all(isinstance(counter, RaggedLength) for counter in _counters(tensor.shape)):
            raise guards.UndecidableError("a shape changes from step to step of a loop")
        if not tensor.is_constant and tensor not in self._available:
            self.pending.update(tensor.operands)
            self._waiting.add(tensor)
            if varying := self._varying(tensor):
                self._loop_variables[tensor] = varying

    def name(self, tensor: Tensor, node: str) -> None:
        """Note a node of the model that gives this tensor."""
        origins = self._origins.get(tensor, ())
        if node not in origins:
            self._origins[tensor] = (*origins, node)

    def read(self, tensor: Tensor) -> Dims:
        """A size for each element. Ends a region, unless this tensor has been read before."""
        if tensor in self._loop_variables:
            raise guards.UndecidableError("a value that is needed for a shape changes from step to step of a loop")
        if tensor not in self._sizes:
            names = tuple(self._fresh(f"read{len(self.regions)}_{n}") for n in range(guards.concrete(tensor.size)))
            region = self._cut(self._handed_on(tensor), tensor, names)
            self._available |= dict.fromkeys(region.gives)
            hints = zip(names, self.observe(region).ravel().tolist(), strict=True)
            self._sizes[tensor] = tuple(guards.free_size(name, hint, self.least_size) for name, hint in hints)
        return self._sizes[tensor]

    def finish(self, outputs: Iterable[Tensor]) -> tuple[Region, ...]:
        self._cut(tuple(dict.fromkeys(outputs)), None, ())
        return tuple(self.regions)

    def _varying(self, tensor: Tensor) -> frozenset[Term]:
        """The states and counters, of loops around it, that it depends on."""
        primitive = tensor.primitive
        if isinstance(primitive, Input):
            return frozenset([tensor])
        found = _counters((primitive, tensor.shape))
        found.update(*[self._loop_variables.get(operand, ()) for operand in tensor.operands])
        if isinstance(primitive, Result) and isinstance(primitive.of, Repeat):
            found -= {primitive.of.step, *primitive.of.states}
        return frozenset(found)

    def _handed_on(self, read: Tensor) -> tuple[Tensor, ...]:
        """The read itself, and those of its ancestors that something else is still waiting for."""
        gives = {read: None}
        for tensor in reversed(ancestors([read], stop=lambda t: t.is_constant or t in self._available)):
            if tensor not in self._loop_variables:
                if isinstance(tensor.primitive, Result):
                    gives |= dict.fromkeys(_results(tensor.primitive.of))
                elif self.pending[tensor] > 0 and tensor is not read:
                    if _is_free(tensor):
                        continue  # It will be rebuilt, so its operands stay pending.
                    gives[tensor] = None
            if tensor in self._waiting:
                self._waiting.remove(tensor)
                self.pending.subtract(tensor.operands)
        return tuple(gives)

    def _cut(self, gives: tuple[Tensor, ...], read: Tensor | None, symbols: tuple[str, ...]) -> Region:
        members = ancestors(gives, stop=lambda t: t.is_constant or t in self._available)
        used = (*(operand for tensor in members for operand in tensor.operands), *gives)
        needs = tuple(dict.fromkeys(tensor for tensor in used if tensor in self._available))
        graph = self._detached(needs, members, gives, final=read is None)
        self.regions.append(Region(graph, needs, gives, read, symbols))
        return self.regions[-1]

    def _detached(
        self, needs: Sequence[Tensor], members: Sequence[Tensor], gives: Sequence[Tensor], final: bool
    ) -> Graph:
        """The same computation, from placeholders for what earlier regions have computed."""
        copies = {
            tensor: placeholder(self._origins.get(tensor, ("earlier",))[0], tensor.dtype, tensor.shape)
            for tensor in needs
            if not isinstance(tensor.primitive, Input)
        }
        for tensor in members:
            if replaced := {operand: copies[operand] for operand in tensor.operands if operand in copies}:
                copies[tensor] = Tensor(tensor.dtype, tensor.shape, substitute(tensor.primitive, replaced))
        inputs = tuple(copies.get(tensor, tensor) for tensor in needs)
        outputs = tuple(copies.get(tensor, tensor) for tensor in gives)
        origins = {copies.get(tensor, tensor): self._origins[tensor] for tensor in members if tensor in self._origins}
        return Graph(inputs, outputs, origins, final=final)

    def _fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name


def _counters(root: object) -> set[Term]:
    return {variable for variable in variables(root) if isinstance(variable, Symbol) and variable.hint is None}


def _is_free(tensor: Tensor) -> bool:
    """Whether it is a view, or follows from sizes alone. Either folds into its readers."""
    if form_of(tensor) is not None:  # A composite only looks like a view of its definition.
        return False
    return not tensor.operands or (isinstance(tensor.body, Load) and not walk(tensor.body, Loaded))


def _results(of: Routine | Repeat) -> list[Tensor]:
    """All of them, since to get one later would mean to run the whole thing again."""
    if isinstance(of, Routine):
        types = [(output.dtype, output.shape) for output in of.outputs]
    else:
        types = [(x.dtype, x.shape) for x in of.states] + [(x.dtype, (of.trips, *x.shape)) for x in of.records]
    return [Tensor(dtype, shape, Result(of, n)) for n, (dtype, shape) in enumerate(types)]
