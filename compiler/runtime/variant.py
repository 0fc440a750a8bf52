"""A variant: the model compiled for all inputs of one form whose sizes, and whose reads, pass its guards."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.ir.term import cached
from tilewright.compiler.runtime.draws import DRAWS, drawn
from tilewright.compiler.runtime.image import Linked
from tilewright.compiler.runtime.limits import TENSOR_BYTES, require_memory
from tilewright.compiler.runtime.outputs import ArrayType, Destinations, Outputs, Positions, name_results
from tilewright.compiler.runtime.signature import Form
from tilewright.compiler.runtime.stopping import stop_if_asked

if TYPE_CHECKING:
    from tilewright.compiler.advice import Advice
    from tilewright.compiler.build.regions import CompiledRegion
    from tilewright.compiler.passes.choices import Choice

Sizes = tuple[int, ...]  # The inputs' free sizes, then the elements of each read so far.

# What regions gave during one call. When a guard fails after a read, the next variant need not run them again.
# It holds the call's draws too.
Done = dict[Hashable, Any]

_MOST_ELEMENTS = 2**60 - 1  # NumPy refuses more, even for an array that another of its sizes makes empty.
REMEMBERED_SIZES = 256  # The checks and result shapes of this many calls are kept. Others cost microseconds more.


class _Layout(NamedTuple):
    results: tuple[ArrayType, ...]
    symbols: Array
    draws: dict[int, str]  # The symbols that differ from call to call, by position.

    def symbols_in(self, done: Done) -> Array:
        symbols = self.symbols.copy()
        for position, name in self.draws.items():
            symbols[position] = drawn(name, done)
        return symbols


class Entrance(NamedTuple):
    """What a variant asks of the inputs' free sizes."""

    twins: tuple[tuple[int, int], ...]
    names: tuple[str, ...]
    guards: tuple[Guard, ...]

    def accepts(self, sizes: Sizes) -> bool:
        return all(sizes[a] == sizes[b] for a, b in self.twins) and _hold(self.guards, self.names, sizes)


class Wiring(NamedTuple):
    """One region's part in a variant. A call keeps a list of values: the inputs, then each region's results."""

    names: tuple[str, ...]  # Of the sizes that are known when it starts.
    needs: tuple[int, ...]  # Its inputs, among the values.
    results: tuple[tuple[Dims, DType], ...]
    read: int | None  # Among its results.
    tensor_bytes: Dims  # Of its tensors whose size varies. Most never exist whole, but each takes time.
    guards: tuple[Guard, ...] = ()  # Those that cannot be checked any earlier.

    def admits(self, sizes: Sizes) -> bool:
        return _hold(self.guards, self.names, sizes)


@dataclass(eq=False)
class Leg:
    """A region and its wiring. One that is `restored` from the cache is traced only when asked for its `region`."""

    wiring: Wiring
    source: Callable[[], CompiledRegion]
    restored: Linked | None = None
    _layouts: dict[Sizes, _Layout | None] = field(default_factory=dict)

    @property
    def region(self) -> CompiledRegion:
        return self.source()

    @property
    def needs(self) -> tuple[int, ...]:
        return self.wiring.needs

    @cached
    def linked(self) -> Linked:
        return self.restored or self.region.executable.linked

    def layout(self, sizes: Sizes) -> _Layout | None:
        """None if a guard fails."""
        try:
            return self._layouts[sizes]
        except KeyError:
            if len(self._layouts) >= REMEMBERED_SIZES:
                self._layouts = {}
        layout = self._layouts[sizes] = self._lay_out(sizes) if self.wiring.admits(sizes) else None
        return layout

    def advance(self, values: list[Array], sizes: Sizes, done: Done) -> Sizes | None:
        """Run a region that ends in a read. Appends its results to `values`, and gives the sizes known after it."""
        layout, read = self.layout(sizes), self.wiring.read
        if layout is None or read is None:
            return None
        operands = [values[n] for n in self.needs]
        key = (self.linked, sizes, *map(id, operands))
        if key not in done:
            stop_if_asked()
            results = [np.empty(*kind) for kind in layout.results]
            self.linked.call((*operands, *results, layout.symbols_in(done)))
            done[key] = results
        values += done[key]
        return (*sizes, *done[key][read].ravel().tolist())

    def _lay_out(self, sizes: Sizes) -> _Layout:
        named, types = dict(zip(self.wiring.names, sizes, strict=True)), self.wiring.results
        shapes = {dims: tuple([dim.value_of(e, named) for e in dims]) for dims in {dims for dims, _ in types}}
        results = [(shapes[dims], dtype.numpy) for dims, dtype in types]
        require_memory(sum(math.prod(shape) * dtype.itemsize for shape, dtype in results), "the results")
        for shape in shapes.values():
            if math.prod(filter(None, shape)) > _MOST_ELEMENTS:
                raise InputError(f"a result would have the shape {list(shape)}, which no array can have")
        if any(dim.value_of(size, named) > TENSOR_BYTES for size in self.wiring.tensor_bytes):
            raise InputError(
                f"at these sizes, a tensor is over the limit of {TENSOR_BYTES >> 30} GiB", "smaller inputs"
            )
        names = self.linked.image.symbols
        symbols = np.array([0 if name in DRAWS else named[name] for name in names], np.int64)
        return _Layout(tuple(results), symbols, {n: name for n, name in enumerate(names) if name in DRAWS})


# Gives the input arrays, when the first region that ends in a read is about to run. It is asked before each later one.
Data = Callable[[Leg], Sequence[Array]]


class Sample(NamedTuple):
    """What one region runs on in one call."""

    region: CompiledRegion
    inputs: list[Array]
    sizes: dict[str, int]


@dataclass(eq=False)
class Variant:
    form: Form
    advice: Advice
    twins: tuple[tuple[int, int], ...]  # Free sizes that share a symbol, and so must be equal.
    legs: tuple[Leg, ...]
    positions: Positions
    hints: Sizes  # What it was traced for.
    is_kept: bool = False  # It was compiled up front, and never makes room for another.
    last_used: int = 0

    @property
    def regions(self) -> list[CompiledRegion]:
        return [leg.region for leg in self.legs]

    @property
    def guards(self) -> list[Guard]:
        return [guard for leg in self.legs for guard in leg.wiring.guards]

    @property
    def offered(self) -> dict[str, Choice]:
        return {site: offer for region in self.regions for site, offer in region.offered.items()}

    @cached
    def entrance(self) -> Entrance:
        return Entrance(self.twins, self.legs[0].wiring.names, self.legs[0].wiring.guards)

    def accepts(self, sizes: Sizes) -> bool:
        """Whether inputs of its form and these sizes pass the guards that come before any read."""
        return self.entrance.accepts(sizes)

    def serves(self, data: Data, sizes: Sizes, done: Done) -> bool:
        """Whether a call that it accepts also passes the guards that come after reads."""
        values: list[Array] = []
        for leg in self.legs[:-1]:
            arrays = data(leg)
            values = values or list(arrays)
            if (further := leg.advance(values, sizes, done)) is None:
                return False
            sizes = further
        return self.legs[-1].wiring.admits(sizes)

    def run(self, arrays: list[Array], sizes: Sizes, done: Done, out: Mapping[str, Array] | None) -> Outputs | None:
        """For inputs that it accepts. None if a guard fails after a read, and nothing is written to `out` then."""
        last = self.legs[-1]
        if last is not self.legs[0]:
            if (reached := self._reach_last(arrays, sizes, done)) is None:
                return None
            arrays, sizes = reached
        if (layout := last.layout(sizes)) is None:
            return None
        operands = [arrays[n] for n in last.wiring.needs]
        types, symbols, draws = layout
        if draws:
            symbols = layout.symbols_in(done)
        if out is not None:
            destinations = Destinations(out, self.positions, types, operands, last.linked.image.in_place)
            last.linked.call((*operands, *destinations.results, symbols))
            return destinations.deliver()
        results = [np.empty(shape, dtype) for shape, dtype in types]
        last.linked.call((*operands, *results, symbols))
        if self._is_one_for_one:
            return dict(zip(self.positions, results))  # noqa: B905 - checking costs a twentieth of a small run
        return name_results(self.positions, results)

    def samples(self, arrays: list[Array], sizes: Sizes, done: Done) -> list[Sample] | None:
        """Runs all regions but the last, to learn what each is given. None if a guard fails."""
        reached = self._reach_last(arrays, sizes, done)
        if reached is None or not self.legs[-1].wiring.admits(reached[1]):
            return None
        values, named = reached[0], dict(zip(self.legs[-1].wiring.names, reached[1], strict=True))
        named |= dict.fromkeys(DRAWS, 0)
        return [Sample(leg.region, [values[n] for n in leg.needs], named) for leg in self.legs]

    @cached
    def _is_one_for_one(self) -> bool:
        return list(self.positions.values()) == list(range(len(self.positions)))

    def _reach_last(self, arrays: Sequence[Array], sizes: Sizes, done: Done) -> tuple[list[Array], Sizes] | None:
        values = list(arrays)
        for leg in self.legs[:-1]:
            if (further := leg.advance(values, sizes, done)) is None:
                return None
            sizes = further
        return values, sizes


def _hold(guards: Sequence[Guard], names: Sequence[str], sizes: Sizes) -> bool:
    named = dict(zip(names, sizes, strict=True))
    return all(guard.holds(named) for guard in guards)
