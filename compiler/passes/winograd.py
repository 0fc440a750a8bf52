"""Winograd's minimal filtering, for convolutions of stride 1 with short windows along one or two axes.

F(m, r) computes m outputs of a window of r taps from m + r - 1 inputs, with that many multiplications instead of m r.
For 3x3 windows that is 2.25 times fewer with m = 2, and 4 times with m = 4. The transformed weights grow to one for
each input. A dilated convolution is as many plain ones, interleaved: its phases.

The transforms mix all the inputs of a patch. So results are neither exact nor of one sign where the direct sums would
be, which rules out constructed filters. An infinite input turns finite results into NaN, and those are repaired.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, Load, Repaired
from tilewright.compiler.ir.graph import Tensor, compute, constant, reduction
from tilewright.compiler.ir.ops import ELEMENTARY
from tilewright.compiler.ir.tensors import transpose
from tilewright.compiler.ir.term import replaced, substitute, walk
from tilewright.compiler.passes import toom_cook
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.filters import is_learned
from tilewright.compiler.passes.padded import Padded
from tilewright.compiler.passes.patterns import Contraction, is_constant, loaded, over, real_axes, reduce_in, with_body
from tilewright.compiler.passes.rewriting import Context, rule
from tilewright.compiler.schedule.estimate import MEMORY_BYTES_PER_CYCLE
from tilewright.compiler.schedule.instructions import VECTOR_PORTS
from tilewright.compiler.target import Target

# By the number of axes with a window. Errors multiply from axis to axis, and so do the registers that a patch needs.
SIDES = {1: (8,), 2: (4, 6)}
FEWEST_TAPS = 3
CHEAP_OPERATIONS = 3
FEWEST_CHANNELS = 16  # With fewer, the transforms cost more than the products that they save.
TRANSFORM_CYCLES = 2.5  # For each vector of a transformed patch and each window, on the way in or out.
STAGE_CYCLES = 20_000  # Three stages are much more code than one, to fetch and to compile.


@dataclass(frozen=True)
class _Window:
    """The data is read at `axis + dilation * tap`. An axis without a window has the tap 0."""

    axis: Axis
    tap: Dim = 0
    dilation: int = 1

    @property
    def index(self) -> Dim:
        return self.axis + self.dilation * self.tap

    @property
    def taps(self) -> int:
        return dim.value_of(self.tap.extent) if isinstance(self.tap, Axis) else 1

    def outputs(self, side: int) -> int:
        """Of a patch with this many inputs."""
        return 1 if self.taps == 1 else side - self.taps + 1

    def patches(self, side: int) -> Dims:
        """How many there are in each phase, and how many phases."""
        return dim.ceil_div(self.axis.extent, self.outputs(side) * self.dilation), self.dilation

    def place(self, side: int) -> Dims:
        """An output's patch, its position in that, and its phase."""
        return dim.unflatten(self.axis, (self.patches(side)[0], self.outputs(side), self.dilation))


@dataclass(frozen=True)
class _Convolution:
    product: Contraction
    positions: list[_Window]  # One for each axis but the last.
    filter: Axis
    channel: Axis

    @staticmethod
    def of(tensor: Tensor) -> _Convolution | None:
        product, axes = Contraction.within(tensor.body), real_axes(tensor.axes)
        if product is None or not product.is_plain or product.reduce.dtype is not DType.F32 or len(axes) < 2:
            return None
        data, reduced = product.data, product.reduce.axes
        if not is_constant(product.weight) or any(axis in product.weight.variables for axis in axes[:-1]):
            return None
        positions = [_window(axis, data.indices, reduced) for axis in axes[:-1]]
        channels = [axis for axis in reduced if axis not in [window.tap for window in positions]]
        indices = [index for index in data.indices if index != 0]
        expected = {*(window.index for window in positions), *channels}
        if len(channels) != 1 or len(indices) != len(axes) or set(indices) != expected:
            return None
        conv = _Convolution(product, positions, axes[-1], channels[0])
        return conv if len(conv.windows) + 1 == len(reduced) else None

    @property
    def windows(self) -> list[_Window]:
        return [window for window in self.positions if window.taps > 1]

    @property
    def channels(self) -> tuple[int, int]:
        return dim.value_of(self.channel.extent), dim.value_of(self.filter.extent)

    @property
    def sizes(self) -> str:
        taps = "x".join(f"{w.taps}d{w.dilation}".removesuffix("d1") for w in self.windows)
        image = "x".join(str(dim.value_of(window.axis.extent)) for window in self.positions)
        return f"{taps} {self.channels[0]}->{self.channels[1]} {image}"

    def patches(self, side: int) -> Dims:
        return tuple(count for window in self.positions for count in window.patches(side))

    def cycles(self, side: int | None, target: Target) -> float:
        """Roughly, with patches of this side, or computed directly."""
        counts = [window.axis.extent for window in self.positions] if side is None else self.patches(side)
        products = math.prod(side or window.taps for window in self.windows)
        vectors = dim.value_of(dim.product(counts)) * products / (target.vector_bytes // 4)
        arithmetic = vectors * math.prod(self.channels) / VECTOR_PORTS
        weights = products * math.prod(self.channels) * 4 / MEMORY_BYTES_PER_CYCLE
        transforms = STAGE_CYCLES + TRANSFORM_CYCLES * len(self.windows) * vectors * sum(self.channels)
        return math.hypot(arithmetic, weights) + (0 if side is None else transforms)


def _window(axis: Axis, indices: Dims, reduced: Sequence[Axis]) -> _Window:
    for index in indices:
        for tap in (tap for tap in reduced if isinstance(tap.extent, int)):
            dilation = dim.coefficient(index, tap)
            if isinstance(dilation, int) and dilation > 0 and index == axis + dilation * tap:
                return _Window(axis, tap, dilation)
    return _Window(axis)


@rule(Fidelity.EXACT)
def use_winograd(tensor: Tensor, context: Context) -> Tensor | None:
    """conv(x, W)  ->  interpolate(contract(evaluate(x), evaluate(W))), for channels-last results."""
    conv = _Convolution.of(tensor)
    if conv is None or min(conv.channels) < FEWEST_CHANNELS or any(w.taps < FEWEST_TAPS for w in conv.windows):
        return None
    fitting = [side for side in SIDES.get(len(conv.windows), ()) if all(w.outputs(side) > 1 for w in conv.windows)]
    if not fitting or not is_learned(conv.product):
        return None
    sides = {"direct": None} | {f"winograd{conv.windows[0].outputs(side)}": side for side in fitting}
    best = min(sides, key=lambda name: conv.cycles(sides[name], context.target))
    options = {name: Fidelity.EXACT if side is None else Fidelity.ROUNDED for name, side in sides.items()}
    side = sides[context.choose("conv", conv.sizes, options, best)]
    if side is None:
        return None
    patches, weights = _patches(conv, side), _weights(conv, side)

    def product(i: Dims, r: Dims) -> Expr:
        return patches[(*i[:-1], *r)] * weights[(*i[1 - weights.rank :], *r)]

    products = reduction("add", (*patches.shape[:-1], conv.filter.extent), (conv.channel.extent,), product)
    return _outputs(tensor, conv, side, products)


def _reader(conv: _Convolution) -> Callable[[Mapping[Dim, Dim]], Expr]:
    """What gives the data's element, for these values of the convolution's axes."""
    data = conv.product.data
    wanted = [*(window.index for window in conv.positions), conv.channel]
    order = [n for n, index in enumerate(data.indices) if index == 0] + [data.indices.index(i) for i in wanted]
    in_order = order[-len(wanted) :] == sorted(order[-len(wanted) :])
    source = data if in_order else transpose(loaded(data), order)[[data.indices[n] for n in order]]
    padded = _cheap(loaded(data)) if in_order and len(conv.windows) == 1 else None

    def read(values: Mapping[Dim, Dim]) -> Expr:
        cell = substitute(source, values)
        return cell if padded is None or not isinstance(cell, Load) else padded.element(cell.indices)

    return read


def _patches(conv: _Convolution, side: int) -> Tensor:
    """[patch and phase for each axis, point for each window, channel]."""
    read = _reader(conv)

    def element(i: Dims) -> Expr:
        def at(offsets: Dims) -> Expr:
            values: dict[Dim, Dim] = {conv.channel: i[-1], **{window.tap: 0 for window in conv.windows}}
            for window, patch, phase in zip(conv.positions, i[0::2], i[1::2], strict=False):
                offset = dict(zip(conv.windows, offsets, strict=True)).get(window, 0)
                # A patch that overhangs the image repeats the edge. That only reaches outputs which are not stored.
                last = window.axis.extent - 1 + (window.taps - 1) * window.dilation
                values[window.axis] = dim.least((patch * window.outputs(side) + offset) * window.dilation + phase, last)
            return read(values)

        points = i[2 * len(conv.positions) : -1]
        return toom_cook.by_lines(at, [functools.partial(toom_cook.evaluated, index=point) for point in points], side)

    return compute((*conv.patches(side), *[side] * len(conv.windows), conv.channel.extent), element)


def _cheap(source: Tensor) -> Padded | None:
    """An activation and its padding, if computing them again in each patch costs less than storing them."""
    padded = Padded.of(source)
    if padded is None or padded.fill is None or reduce_in(padded.body) is not None:
        return None
    operations = [call.op for call in walk(padded.body, Call)]
    simple = len(operations) <= CHEAP_OPERATIONS and ELEMENTARY.keys().isdisjoint(operations)
    return padded if simple and len(walk(padded.body, Load)) == 1 else None


def _weights(conv: _Convolution, side: int) -> Tensor:
    """[point for each window, filter, channel]."""
    taps = tuple(window.taps for window in conv.windows)
    matrix = functools.reduce(np.kron, [toom_cook.weight_matrix(count, side) for count in taps])
    factors = constant(matrix.reshape(*[side] * len(taps), *taps), DType.F32)

    def term(i: Dims, r: Dims) -> Expr:
        at = dict(zip([conv.filter, conv.channel, *(w.tap for w in conv.windows)], (*i[-2:], *r), strict=True))
        return factors[(*i[:-2], *r)] * substitute(conv.product.weight, at)

    return reduction("add", (*[side] * len(taps), conv.filter.extent, conv.channel.extent), taps, term)


def _outputs(tensor: Tensor, conv: _Convolution, side: int, products: Tensor) -> Tensor:
    """With phases, a patch's outputs lie apart. They then get an axis of their own, in a tensor of whole patches."""

    summed = (*real_axes(tuple(window.tap for window in conv.windows)), conv.channel)
    term = _reader(conv)({}) * over([*summed, conv.filter], conv.product.weight)

    def element(places: Sequence[Dims], at: Mapping[Axis, Dim]) -> Expr:
        """`at` has the values of the tensor's own axes, where they are not just those."""
        patch = [index for number, _, phase in places for index in (number, phase)]
        lines = [
            functools.partial(toom_cook.interpolated, index=position, size=window.outputs(side))
            for window, (_, position, _) in zip(conv.positions, places, strict=True)
            if window.taps > 1
        ]
        filter_ = at.get(conv.filter, conv.filter)
        total = toom_cook.by_lines(lambda points: products[(*patch, *points, filter_)], lines, side)
        body = substitute(tensor.body, at)
        reduce = reduce_in(body)
        assert body is not None and reduce is not None
        return replaced(body, reduce, Repaired(total.dtype, total, summed, substitute(term, at)))

    places = [window.place(side) for window in conv.positions]
    if all(window.dilation == 1 for window in conv.windows):
        return with_body(tensor, element(places, {}))
    shapes = [(window.patches(side)[0], window.outputs(side), window.dilation) for window in conv.positions]

    def overhanging(i: Dims) -> Expr:
        own = [i[3 * n : 3 * n + 3] for n in range(len(shapes))]
        axes = zip((window.axis for window in conv.positions), own, shapes, strict=True)
        inside = {axis: dim.least(dim.flatten(place, shape), axis.extent - 1) for axis, place, shape in axes}
        return element(own, {**inside, conv.filter: i[-1]})

    whole = compute((*itertools.chain(*shapes), conv.filter.extent), overhanging)
    return with_body(tensor, whole[(*itertools.chain(*places), conv.filter)])
