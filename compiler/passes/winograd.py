"""Winograd's minimal filtering for 3x3 convolutions of stride 1.

F(m, 3) computes an m by m patch of outputs from an (m + 2) by (m + 2) patch of inputs with (m + 2)^2 multiplications
instead of 9 m^2: 2.25 times fewer for m = 2, and 4 times for m = 4. The transformed weights grow by (m + 2)^2 / 9.
Patches are read as polynomials, evaluated at 0, at pairs of points +-p and at infinity, multiplied, and interpolated.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, choose
from tilewright.compiler.ir.graph import Tensor, compute, constant, reduction
from tilewright.compiler.ir.tensors import transpose
from tilewright.compiler.ir.term import replaced, substitute
from tilewright.compiler.passes.patterns import Contraction, is_constant, real_axes
from tilewright.compiler.passes.rewriting import Context, loaded, with_body
from tilewright.compiler.schedule.estimate import MEMORY_BYTES_PER_CYCLE
from tilewright.compiler.schedule.instructions import VECTOR_PORTS
from tilewright.compiler.target import Target

TAPS = 3
# Points near 1 in size keep rounding errors small. These are exact in float32, and so are their powers.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}
FEWEST_CHANNELS = 16  # With fewer, the transforms cost more than the products that they save.
TRANSFORM_CYCLES = 5  # For each vector of a transformed patch, on the way in or out.


@dataclass(frozen=True)
class _Convolution:
    product: Contraction
    batch: list[Axis]
    space: list[Axis]
    taps: list[Axis]
    filter: Axis
    channel: Axis

    @staticmethod
    def of(tensor: Tensor) -> _Convolution | None:
        product, axes = Contraction.within(tensor.body), real_axes(tensor.axes)
        if product is None or not product.is_plain or product.reduce.dtype is not DType.F32 or len(axes) < 3:
            return None
        *batch, height, width, filter_ = axes
        data, reduced = product.data, product.reduce.axes
        taps = [r for a in (height, width) for r in reduced if r.extent == TAPS and a + r in data.indices]
        channels = [r for r in reduced if r not in taps and r in data.indices]
        if (len(taps), len(channels), len(reduced)) != (2, 1, 3) or not is_constant(product.weight):
            return None
        expected = {0, *batch, height + taps[0], width + taps[1], channels[0]}
        plain = {0, *data.indices} == expected and len(real_axes(data.indices)) == len(batch) + 1
        if not plain or any(axis in product.weight.variables for axis in axes[:-1]):
            return None
        return _Convolution(product, batch, [height, width], taps, filter_, channels[0])

    def cycles(self, size: int | None, target: Target) -> float:
        """Roughly, with patches of this size, or computed directly."""
        channels, filters = dim.value_of(self.channel.extent), dim.value_of(self.filter.extent)
        patches = math.prod(dim.value_of(axis.extent) for axis in self.batch)
        patches *= math.prod(dim.value_of(dim.ceil_div(axis.extent, size or 1)) for axis in self.space)
        products, lanes = TAPS**2 if size is None else (size + TAPS - 1) ** 2, target.vector_bytes // 4
        arithmetic = patches * products * channels * filters / lanes / VECTOR_PORTS
        weights = products * channels * filters * 4 / MEMORY_BYTES_PER_CYCLE
        transforms = 0 if size is None else TRANSFORM_CYCLES * patches * products * (channels + filters) / lanes
        return math.hypot(arithmetic, weights) + transforms


def use_winograd(tensor: Tensor, context: Context) -> Tensor | None:
    """conv(x, W)  ->  interpolate(contract(evaluate(x), evaluate(W))), for channels-last results."""
    conv = _Convolution.of(tensor)
    if conv is None or tensor.body is None:
        return None
    channels, filters = dim.value_of(conv.channel.extent), dim.value_of(conv.filter.extent)
    if min(channels, filters) < FEWEST_CHANNELS:
        return None
    sizes = {"direct": None} | {f"winograd{size}": size for size in POINTS}
    image = "x".join(str(dim.value_of(axis.extent)) for axis in (*conv.batch, *conv.space))
    best = min(sizes, key=lambda name: conv.cycles(sizes[name], context.target))
    size = sizes[context.choices.pick(f"conv 3x3 {channels}->{filters} {image}", tuple(sizes), best, tensor.origins)]
    if size is None:
        return None
    patches, weights = _patches(conv, size), _weights(conv, size)

    def product(i: Dims, r: Dims) -> Expr:
        return patches[(*i[:-1], *r)] * weights[(*i[-3:], *r)]

    products = reduction("add", (*patches.shape[:-1], filters), (channels,), product)
    for step in (patches, products):
        step.origins.update(tensor.origins)
    patch, span = (*conv.batch, *(axis // size for axis in conv.space)), range(size + TAPS - 1)
    row, column = (axis % size for axis in conv.space)
    columns = [_interpolated([products[(*patch, a, b, conv.filter)] for a in span], row, size) for b in span]
    return with_body(tensor, replaced(tensor.body, conv.product.reduce, _interpolated(columns, column, size)))


def _patches(conv: _Convolution, size: int) -> Tensor:
    """[batch, patch row, patch column, a, b, channel]."""
    data = conv.product.data
    windows = [axis + tap for axis, tap in zip(conv.space, conv.taps, strict=True)]
    wanted = [*conv.batch, *windows, conv.channel]
    order = [n for n, index in enumerate(data.indices) if index == 0] + [data.indices.index(i) for i in wanted]
    in_order = order[-len(wanted) :] == sorted(order[-len(wanted) :])
    source = data if in_order else transpose(loaded(data), order)[[data.indices[n] for n in order]]
    span = range(size + TAPS - 1)

    def element(i: Dims) -> Expr:
        *batch, top, left, a, b, channel = i

        def at(*offsets: int) -> Expr:
            # A patch that overhangs the image repeats the edge. That only reaches outputs which are not stored.
            corner = zip(conv.space, (top, left), offsets, strict=True)
            cells = {axis: dim.least(size * start + n, axis.extent + TAPS - 2) for axis, start, n in corner}
            others = dict(zip([*conv.batch, conv.channel], [*batch, channel], strict=True))
            return substitute(source, cells | others | dict.fromkeys(conv.taps, 0))

        return _evaluated([_evaluated([at(y, x) for y in span], a, size) for x in span], b, size)

    counts = [dim.ceil_div(axis.extent, size) for axis in conv.space]
    return compute((*(axis.extent for axis in conv.batch), *counts, len(span), len(span), conv.channel.extent), element)


def _weights(conv: _Convolution, size: int) -> Tensor:
    """[a, b, filter, channel]. The divisions of the interpolation are done here, once."""
    finite = [0.0, *(sign * point for point in POINTS[size] for sign in (1, -1))]
    rows = [[p**n / math.prod(p - q for q in finite if q != p) for n in range(TAPS)] for p in finite]
    line = np.array([*rows, [0, 0, 1]])
    both = constant(np.einsum("ay,bx->abyx", line, line), DType.F32)

    def term(i: Dims, r: Dims) -> Expr:
        at = dict(zip([conv.filter, conv.channel, *conv.taps], (*i[2:], *r), strict=True))
        return both[(*i[:2], *r)] * substitute(conv.product.weight, at)

    return reduction("add", (len(line), len(line), conv.filter.extent, conv.channel.extent), (TAPS, TAPS), term)


def _combination(weights: Sequence[float], values: Sequence[Expr]) -> Expr:
    """sum(weight * value), for a last weight of 1: one FMA for each of the others."""
    pairs = list(zip(weights[:-1], values[:-1], strict=True))
    return functools.reduce(lambda total, pair: pair[1].fma(float(pair[0]), total), pairs, values[-1])


def _evaluated(cells: Sequence[Expr], index: Dim, size: int) -> Expr:
    """Value `index` of a transformed line of inputs. Each pair of points shares its even and odd parts."""
    squares = [point**2 for point in POINTS[size]]
    everywhere = polynomial.polyfromroots(squares).tolist()
    values = [_combination(everywhere, cells[0::2])]
    for point in POINTS[size]:
        others = polynomial.polyfromroots([square for square in squares if square != point**2]).tolist()
        even, odd = _combination(others, cells[2::2]), _combination(others, cells[1:-1:2])
        values += [odd.fma(point, even), odd.fma(-point, even)]
    return choose(index, [*values, _combination(everywhere, cells[1::2])])


def _interpolated(products: Sequence[Expr], index: Dim, size: int) -> Expr:
    """Output `index` of a line of products."""
    at_zero, *paired, at_infinity = products
    outputs = []
    for power in range(size):
        parts = [a - b if power % 2 else a + b for a, b in zip(paired[::2], paired[1::2], strict=True)]
        weights = [point**power for point in POINTS[size]]
        end = at_zero if power == 0 else at_infinity if power == size - 1 else parts.pop() * weights.pop()
        outputs.append(_combination([*weights, 1], [*parts, end]))
    return choose(index, outputs)
