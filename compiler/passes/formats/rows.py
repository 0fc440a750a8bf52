"""Integer products whose data gets a scale for each row as the model runs, so that no input is out of range."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Const, Expr, Reduce, choose
from tilewright.compiler.ir.graph import Tensor, compute, reduction
from tilewright.compiler.lower.levels import ROUNDER
from tilewright.compiler.passes.formats.layers import Dense, Projection
from tilewright.compiler.passes.formats.recipe import Format, Recipe
from tilewright.compiler.passes.formats.weights import (
    by_output,
    matrix_of,
    per_channel,
    quantized,
    remembered,
    with_sum,
)
from tilewright.compiler.passes.formats.words import TINY, Dot
from tilewright.compiler.passes.patterns import loaded, over, real_axes
from tilewright.compiler.passes.toom_cook import by_lines

BUTTERFLY = 4  # Points along each axis of a rotation.
MOST_BUTTERFLY_AXES = 2  # Their points take a register each.
SHORTEST_STRETCH = 16  # Channels that lie side by side, and so fill a vector.


@dataclass(frozen=True)
class QuantizedRows:
    """A level stands for `sizes[row] / limit`."""

    words: Tensor
    sizes: Tensor
    limit: float

    @staticmethod
    def of(x: Tensor, dot: Dot, *, as_weights: bool = False) -> QuantizedRows:
        """Along the last axis. Weights have zeros where fields repeat."""
        *rows, length = x.shape
        sizes = _norms(x) if dot.bits == 16 else _largest(x)
        limit = dot.weight_limit if as_weights else dot.data_limit

        def word(i: Dims) -> Expr:
            factor = limit / sizes[i[:-1]]
            elements = [x[(*i[:-1], position)] for position in dot.positions(i[-1], length)]
            if as_weights:
                elements = [new.where(each, 0) for new, each in zip(dot.are_new(i[-1], length), elements, strict=True)]
            rounded = [element.fma(factor, ROUNDER + dot.middle) for element in elements]
            return dot.packed(rounded, 0 if as_weights else dot.data_zero)

        return QuantizedRows(compute((*rows, dot.words(length)), word), sizes, limit)


def _largest(x: Tensor) -> Tensor:
    """Compared as integers, by which NaN is the largest of all and reaches the result."""
    top = reduction("max", x.shape[:-1], x.shape[-1:], lambda i, r: abs(x[(*i, *r)]).bitcast(DType.I32))
    return top.bitcast(DType.F32).larger(TINY)


def _norms(x: Tensor) -> Tensor:
    squares = reduction("add", x.shape[:-1], x.shape[-1:], lambda i, r: x[(*i, *r)] * x[(*i, *r)])
    return squares.sqrt().larger(TINY)


def rotation_axes(channels: int) -> int:
    """The channels that mix are `BUTTERFLY` to this power, evenly spaced."""
    fitting = (n for n in range(MOST_BUTTERFLY_AXES, 0, -1) if channels % BUTTERFLY**n == 0)
    return next((n for n in fitting if channels // BUTTERFLY**n >= SHORTEST_STRETCH), 0)


def _butterfly(cells: Sequence[Expr], index: Dim) -> Expr:
    a, b, c, d = cells
    return choose(index, [(a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)])


def rotated(rows: Array, count: int) -> Array:
    """What `_transformed` does to the data, on the last axis of an array. Twice, it multiplies by the block's size."""
    matrix = functools.reduce(
        np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 2 * count, np.ones((1, 1), np.float32)
    )
    blocks = rows.reshape(*rows.shape[:-1], len(matrix), -1)
    return np.asarray(matrix @ blocks).reshape(rows.shape) if count else rows


def _transformed(x: Tensor, recipe: Recipe, count: int) -> Tensor:
    """Scaled, centred, and rotated by Hadamard blocks, which spread an outlier over the channels that it mixes with."""
    *rows, channels = x.shape
    blocks = (*[BUTTERFLY] * count, channels // BUTTERFLY**count)

    scaled = compute(x.shape, lambda i: _affine(x[i], recipe, i[-1]))

    def element(i: Dims) -> Expr:
        row, points, within = i[: len(rows)], i[len(rows) : -1], i[-1]
        lines = [functools.partial(_butterfly, index=point) for point in points]
        return by_lines(lambda at: scaled[(*row, dim.flatten((*at, within), blocks))], lines, BUTTERFLY)

    return tensors.reshape(compute((*rows, *blocks), element), x.shape)


def _affine(x: Expr, recipe: Recipe, channel: Dim) -> Expr:
    scale, offset = per_channel(recipe.scales, channel), per_channel(recipe.offsets, channel)
    return x * scale + offset if isinstance(offset, Const) else x.fma(scale, offset)


def by_rows(
    layer: Dense, projection: Projection, recipe: Recipe, dot: Dot, shared: dict[Tensor, QuantizedRows]
) -> Tensor:
    """sum(x * W)  ->  dot(levels(x), levels(W)) * the row's step * the column's step.

    `shared` has the rows that the layer's other projections have quantized.
    """
    (summed,) = projection.product.reduce.axes
    count = rotation_axes(layer.channels) if recipe.format is Format.INT8_ROTATED else 0
    read = over([*real_axes(projection.tensor.axes), summed], projection.read)
    data = shared.setdefault(loaded(read), QuantizedRows.of(_transformed(loaded(read), recipe, count), dot))

    def convert() -> tuple[Array, ...]:
        scaled = matrix_of(projection) / recipe.scales
        shift = -(scaled * recipe.offsets).sum(-1, np.float64)
        levels, steps = quantized(rotated(scaled, count) / BUTTERFLY**count, dot.weight_limit, by_norm=dot.bits == 16)
        return dot.constant_words(levels), steps / data.limit, dot.data_zero * levels.sum(-1, np.int32), shift

    words, steps, excess, shift = remembered(projection, (str(recipe), dot.op), convert)
    word = Axis(summed.name, words.shape[-1])
    row = read.indices[:-1]
    total = Reduce(DType.I32, "add", (word,), dot(data.words[(*row, word)], by_output(projection, words, word)))
    sums = total - by_output(projection, excess.astype(np.int32)) if dot.data_zero else total
    scaled = sums.cast(DType.F32) * by_output(projection, steps.astype(np.float32))
    return with_sum(projection, lambda bias: scaled.fma(data.sizes[row], bias), shift)
