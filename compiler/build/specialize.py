"""Makes a variant: traces the model for one call, and compiles the regions as they appear."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.advice import Advice
from tilewright.compiler.build.regions import RegionCompiler
from tilewright.compiler.frontend.caches import growing_axes
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.frontend.model import Value, tensors_in
from tilewright.compiler.frontend.trace import Region, TensorType, trace
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.graph import Input, Tensor
from tilewright.compiler.ir.guards import Guard
from tilewright.compiler.runtime.generality import GeneralVariant
from tilewright.compiler.runtime.signature import Form, Free, disagreements, label_of
from tilewright.compiler.runtime.variant import Data, Done, Entrance, Leg, Sizes, Variant, Wiring

_GUESS = 2


class Specializer:
    """Used once. If it fails, its `entrance` still tells which other sizes would fail alike."""

    def __init__(
        self, model: OnnxModel, regions: RegionCompiler, form: Form, sizes: Sizes, advice: Advice, general: bool
    ) -> None:
        self._model, self._regions, self._form, self._advice = model, regions, form, advice
        self.call, self.general = (form, sizes, advice), general
        self._least_size = guards.GENERAL if general else guards.SPECIALIZED
        self._hints = self._sizes = sizes
        self.names, self.twins = _name_sizes(form.free, sizes)
        self._known = self.names
        self._recorded: dict[Guard, None] = {}
        self._legs: list[Leg] = []
        self._values: list[Array] = []
        self._positions: dict[Tensor, int] = {}
        self._labels = _label_inputs(model, form)

    @property
    def entrance(self) -> Entrance:
        return Entrance(self.twins, self.names, tuple(g for g in self._recorded if g.names.issubset(self.names)))

    @property
    def has_free_sizes(self) -> bool:
        """Among the inputs, or from the reads so far."""
        return bool(self._known)

    def specialize(self, data: Data, done: Done) -> Variant:
        """The last region gets no native code yet."""
        return self._trace(lambda leg, _: self._run(leg, data(leg), done))

    def replay(self, hints: Sizes) -> Variant:
        """The variant for these hints. Nothing runs: they hold the result of every read, or else it is guessed."""

        def advance(_: Leg, count: int) -> Sizes:
            known = len(self._sizes) + count
            return (*hints, *[_GUESS] * known)[:known]

        return self._trace(advance)

    def _trace(self, advance: Callable[[Leg, int], Sizes]) -> Variant:
        """`advance` gives the sizes that are known after a leg that reads so many."""
        with guards.recording() as self._recorded:
            try:
                observe = functools.partial(self._observe, advance=advance)
                traced = trace(self._model, self._input_types(), observe, self._least_size)
                last = traced.regions[-1]
                self._add_leg(last)
            except InputError as error:
                if reasons := disagreements(self._form, self._hints):
                    raise InputError("\n  ".join([*reasons, error.message]), error.remedy) from None
                raise
            except guards.UndecidableError as error:
                raise ModelError(f"the model cannot be compiled: {error}") from error
        self._place_guards()
        results = {tensor: position for position, tensor in enumerate(last.gives)}
        positions = {name: _positions_of(value, results) for name, value in traced.outputs.items()}
        kind = GeneralVariant if self.general and self.has_free_sizes else Variant
        return kind(self._form, self._advice, self.twins, tuple(self._legs), positions, self._sizes)

    def _input_types(self) -> dict[str, TensorType | list[TensorType] | None]:
        earlier, may_be_empty = dict(self.twins), self._cache_lengths()
        symbols: list[Dim] = []
        for position, (name, hint) in enumerate(zip(self.names, self._hints, strict=True)):
            least = 0 if position in may_be_empty else self._least_size
            symbols.append(symbols[earlier[position]] if position in earlier else guards.free_size(name, hint, least))
        free = iter(symbols)
        inputs: dict[str, TensorType | list[TensorType] | None] = {}
        for port, patterns in zip(self._model.inputs, self._form.patterns, strict=True):
            if patterns is not None:
                types = [
                    TensorType(port.dtype, tuple(next(free) if isinstance(e, Free) else e for e in p)) for p in patterns
                ]
                inputs[port.name] = types if port.holds_sequence else types[0]
        return inputs

    def _cache_lengths(self) -> set[int]:
        """The free sizes that, with all their twins, only ever say how long a cache is."""
        axes = growing_axes(self._model.body) if self.general else {}
        growing = {
            patterns[0][axes[port.name]]
            for port, patterns in zip(self._model.inputs, self._form.patterns, strict=True)
            if patterns and port.name in axes and -len(patterns[0]) <= axes[port.name] < len(patterns[0])
        }
        lengths = {position for position, free in enumerate(self._form.free) if free in growing}
        return lengths - {first for position, first in self.twins if position not in lengths}

    def _observe(self, region: Region, advance: Callable[[Leg, int], Sizes]) -> Array:
        start, known = len(self._labels) + sum(len(leg.wiring.results) for leg in self._legs), len(self._sizes)
        self._sizes = advance(self._add_leg(region), len(region.symbols))
        self._known = (*self._known, *region.symbols)
        self._positions |= {tensor: start + n for n, tensor in enumerate(region.gives)}
        return np.array(self._sizes[known:], object)

    def _run(self, leg: Leg, arrays: Sequence[Array], done: Done) -> Sizes:
        self._values = self._values or list(arrays)
        sizes = leg.advance(self._values, self._sizes, done)
        assert sizes is not None
        return sizes

    def _add_leg(self, region: Region) -> Leg:
        needs = tuple(self._positions[t] if t in self._positions else self._input_position(t) for t in region.needs)
        read = None if region.read is None else region.gives.index(region.read)
        compiled = self._regions.compile(region.graph, self._advice)
        results = tuple((tensor.shape, tensor.dtype) for tensor in compiled.graph.outputs)
        self._legs.append(Leg(Wiring(self._known, needs, results, read, self._tensor_bytes(region)), lambda: compiled))
        return self._legs[-1]

    def _tensor_bytes(self, region: Region) -> Dims:
        """Tracing checks the limit at the hints only. Of sizes that differ by a factor, the largest stands for all."""
        widest: dict[Dim, int] = {}
        for tensor in region.graph.tensors:
            size = dim.product(extent for extent in tensor.shape if not isinstance(extent, int))
            factor = math.prod(extent for extent in tensor.shape if isinstance(extent, int)) * tensor.dtype.size
            widest[size] = max(factor, widest.get(size, 0))
        return tuple(size * factor for size, factor in widest.items() if not isinstance(size, int))

    def _input_position(self, tensor: Tensor) -> int:
        assert isinstance(tensor.primitive, Input)
        return self._labels[tensor.primitive.name]

    def _place_guards(self) -> None:
        """Each guard goes to the first region that knows all of its sizes."""
        first_known = {name: n for n, leg in reversed(list(enumerate(self._legs))) for name in leg.wiring.names}
        placed: list[list[Guard]] = [[] for _ in self._legs]
        for guard in self._recorded:
            placed[max((first_known[name] for name in guard.names), default=0)].append(guard)
        for leg, own in zip(self._legs, placed, strict=True):
            leg.wiring = leg.wiring._replace(guards=tuple(own))


def _label_inputs(model: OnnxModel, form: Form) -> dict[str, int]:
    """The position of each input array, by the name that the trace gives its placeholder."""
    labels = [
        label_of(port, number)
        for port, patterns in zip(model.inputs, form.patterns, strict=True)
        for number in range(len(patterns or ()))
    ]
    if len(set(labels)) < len(labels):
        raise ModelError("an input has the name of an item of a sequence input", "rename it")
    return {label: position for position, label in enumerate(labels)}


def _name_sizes(free: Sequence[Free], sizes: Sizes) -> tuple[tuple[str, ...], tuple[tuple[int, int], ...]]:
    """A distinct name for each size, and those that have the dimension name and the value of an earlier one."""
    names: dict[str, None] = {}
    firsts: dict[tuple[str, int], int] = {}
    twins = []
    for position, (each, size) in enumerate(zip(free, sizes, strict=True)):
        name = each.place if each.name is None or each.name in names else each.name
        while name in names or re.fullmatch(r"(step|read|draw)[\d_]+", name):  # Loop counters, reads and draws.
            name += "'"
        names[name] = None
        if each.name is not None and firsts.setdefault((each.name, size), position) != position:
            twins.append((position, firsts[each.name, size]))
    return tuple(names), tuple(twins)


def _positions_of(value: Value, results: dict[Tensor, int]) -> int | list[int] | None:
    if isinstance(value, Tensor):
        return results[value]
    return None if value is None else [results[tensor] for tensor in tensors_in(value)]
