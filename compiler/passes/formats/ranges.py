"""Integer products whose data is quantized by a calibrated range, which its producer does as an epilogue."""

from __future__ import annotations

import numpy as np

from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Expr, Reduce, call, const
from tilewright.compiler.ir.graph import Assemble, Piece, Tensor, compute, full
from tilewright.compiler.lower.levels import ROUNDER
from tilewright.compiler.passes.formats.gain import Gain
from tilewright.compiler.passes.formats.layers import Dense, Projection
from tilewright.compiler.passes.formats.recipe import Recipe
from tilewright.compiler.passes.formats.weights import (
    beside_weights,
    by_output,
    matrix_of,
    per_channel,
    quantized,
    remembered,
    with_sum,
)
from tilewright.compiler.passes.formats.words import ROUNDER_BITS, Dot
from tilewright.compiler.passes.patterns import loaded

TOP_LEVEL = 255


class Levels:
    """A layer's data as bytes: `x * scales / gain + offsets`, from 0 to 255, less 128 where the target wants signs."""

    def __init__(self, layer: Dense, data: Tensor, recipe: Recipe, dot: Dot, gain: Gain) -> None:
        self.layer = layer
        self.recipe = recipe
        self.dot = dot
        self.gain = gain
        self.lowest = int(dot.form.data.lowest)
        self.tensor = compute(data.shape, lambda i: self._level(data[i], i))

    def _level(self, x: Expr, i: Dims) -> Expr:
        channel = i[self.layer.channel]
        factor = per_channel(self.recipe.scales, channel) * self.gain.inverse_at(i)
        rounded = x.fma(factor, per_channel(self.recipe.offsets.round() + np.float32(ROUNDER), channel))
        level = rounded.bitcast(DType.I32).clamp(ROUNDER_BITS, ROUNDER_BITS + TOP_LEVEL)
        return (level + self.lowest).cast(self.dot.form.data)

    def restored(self) -> Tensor:
        """The data as its other readers see it, if only the bytes are stored."""

        def element(i: Dims) -> Expr:
            channel = i[self.layer.channel]
            level = self.tensor[i].cast(DType.I32).cast(DType.F32)
            centred = level - per_channel(self.recipe.offsets.round() + self.lowest, channel)
            return centred * (per_channel(1 / self.recipe.scales, channel) * self.gain.at(i))

        return compute(self.tensor.shape, element)

    def projected(self, projection: Projection) -> Tensor:
        """sum(x * W)  ->  (sum(levels * levels(W)) * steps - what the offsets add) * gain + the bias's correction."""
        read, summed = projection.read, projection.product.reduce.axes
        how = str(self.recipe), self.dot.op
        levels, steps, excess, shift = remembered(projection, how, lambda: self._converted(projection))
        data = self._padded(loaded(read))[read.indices]
        weight = by_output(projection, levels, *summed)
        total = Reduce(DType.I32, "add", summed, data.cast(DType.I32) * weight.cast(DType.I32)).cast(DType.F32)
        gain = self.gain.at(read.indices)
        step = by_output(projection, steps) * gain

        def biased(bias: Expr) -> Expr:
            shifted = by_output(projection, excess).fma(gain, bias) if excess.any() else bias
            return call("fma", total, step, shifted)

        return with_sum(projection, biased, shift)

    def _converted(self, projection: Projection) -> tuple[Array, ...]:
        weights = matrix_of(projection)
        channels = beside_weights(projection, projection.read.indices[self.layer.channel])
        flat = (*weights.shape[: len(projection.outputs)], -1)

        def beside(values: Array) -> Array:
            return np.broadcast_to(values, self.layer.channels)[channels]

        scaled = weights / beside(self.recipe.scales)
        levels, steps = quantized(scaled.reshape(flat), self.dot.weight_limit)
        levels = levels.reshape(weights.shape)
        offsets = beside(self.recipe.offsets.round() + np.float32(self.lowest))
        excess = -steps * (levels * offsets).reshape(flat).sum(-1, np.float64)
        mean_levels = beside(self.recipe.means * self.recipe.scales)
        exact, rounded = ((each * mean_levels).reshape(flat).sum(-1, np.float64) for each in (scaled, levels))
        return levels, steps, excess.astype(np.float32), exact - steps * rounded

    def _padded(self, whole: Tensor) -> Tensor:
        """A border holds the level of zero, which is one for all channels of a padded layer."""
        if whole is self.layer.data or not isinstance(whole.primitive, Assemble):
            return self.tensor
        zero = const(int(self.recipe.offsets.round()[0]) + self.lowest, self.tensor.dtype)
        pieces = (
            Piece(self.tensor if piece.tensor is self.layer.data else full(piece.tensor.shape, zero), piece.place)
            for piece in whole.primitive.pieces
        )
        return Tensor(self.tensor.dtype, whole.shape, Assemble(tuple(pieces)))
