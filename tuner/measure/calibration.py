"""From what a layer's data was on the samples, the recipe for each format that is expected to err least."""

from __future__ import annotations

import numpy as np

from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.passes.formats.layers import Dense
from tilewright.compiler.passes.formats.ranges import TOP_LEVEL
from tilewright.compiler.passes.formats.recipe import Format, Recipe, coarse
from tilewright.compiler.passes.formats.rows import rotated, rotation_axes
from tilewright.compiler.passes.formats.weights import beside_weights, matrix_of

KEPT_ROWS = 48  # Of each sample.
KEPT_OUTPUTS = 128  # Of each projection's weights.
# How much of the difference between channels moves from the data into the weights.
STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)
# Of a range, on either side. What few samples have shown of a channel, others pass.
MARGIN = 0.05
DEVIATIONS = 4  # A channel's range holds so many to either side of its mean, as far as any channel has gone.
LEAST_SHARE = 1 / 32  # Of the typical channel's size. One that the samples left idle is not stretched further.


class Observed:
    """Of one layer's data: the range and the moments of each channel, and some whole rows."""

    def __init__(self, layer: Dense) -> None:
        self._channel = layer.channel
        self._count = 0
        self._sums = np.zeros((3, layer.channels))
        self.lows = np.zeros(layer.channels, np.float32) + np.inf
        self.highs = -self.lows
        self._rows: list[Array] = []

    def add(self, data: Array) -> None:
        rows = np.moveaxis(data, self._channel, -1).reshape(-1, data.shape[self._channel])
        if rows.size == 0:
            return
        self._count += len(rows)
        self._sums += [rows.sum(0), np.einsum("ij,ij->j", rows, rows), np.count_nonzero(rows, 0)]
        self.lows = np.minimum(self.lows, rows.min(0))
        self.highs = np.maximum(self.highs, rows.max(0))
        self._rows.append(rows[np.random.default_rng(self._count).integers(len(rows), size=KEPT_ROWS)])

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite([self.lows, self.highs]).all() and np.isfinite(self._sums).all())

    @property
    def rows(self) -> Array:
        return np.concatenate(self._rows)

    @property
    def ranges(self) -> tuple[Array, Array]:
        means, squares, _ = self.moments
        spread = DEVIATIONS * np.sqrt(np.maximum(squares - means**2, 0))
        lows, highs = np.maximum(means - spread, self.lows.min()), np.minimum(means + spread, self.highs.max())
        return np.minimum(self.lows, lows), np.maximum(self.highs, highs)

    @property
    def moments(self) -> Array:
        """The mean, the mean square, and the share that is not zero."""
        return self._sums / self._count


class Calibration:
    """An error is that of the layer's own results: rounding noise in one operand, times the size of the other."""

    def __init__(self, layer: Dense, observed: Observed, reach: float, weight_limit: float) -> None:
        self._layer = layer
        self._observed = observed
        self._reach = reach
        self._weight_limit = weight_limit
        self._weights = _largest_by_channel(layer)
        self._means, self._squares, self._active = observed.moments

    def recipe(self, chosen: Format) -> Recipe:
        if chosen in (Format.INT8_RANGE, Format.INT8_STORED):
            return min((self._by_range(chosen, strength) for strength in STRENGTHS), key=self._range_error)
        if chosen in (Format.INT8_ROWS, Format.INT8_ROTATED):
            candidates = [self._by_rows(chosen, strength) for strength in STRENGTHS[:4]]
            return min([Recipe(chosen), *candidates], key=self._rows_error)
        return Recipe(chosen)

    def _by_range(self, chosen: Format, strength: float) -> Recipe:
        """Channels share their level of zero where a border needs one, and else each is centred."""
        lows, highs = self._observed.ranges
        if self._layer.is_padded or (lows >= 0).all():
            lows, highs = np.minimum(lows, 0), np.maximum(highs, 0)
        spans = _floored(highs - lows)
        sizes = spans**strength
        lows, highs = np.where(lows == 0, 0, lows - MARGIN * spans), highs + MARGIN * spans
        if self._layer.is_padded or (lows == 0).all():
            low, high = (lows / sizes).min(), (highs / sizes).max()
            scales = coarse(TOP_LEVEL / (high - low) / sizes)
            offsets = np.array([round(-low * TOP_LEVEL / (high - low))], np.float32)
        else:
            scales = coarse(TOP_LEVEL / ((highs - lows) / sizes).max() / sizes)
            offsets = coarse(np.round(TOP_LEVEL / 2 - (highs + lows) / 2 * scales))
        return Recipe(chosen, scales, offsets, coarse(self._means), self._reach)

    def _range_error(self, recipe: Recipe) -> float:
        largest, squares = self._weights
        of_data = (self._active / recipe.scales**2 * squares.sum(0)).sum()
        steps = (np.abs(largest) / recipe.scales).max(1) / self._weight_limit
        variances = np.maximum(self._squares - self._means**2, 0)
        return float(of_data + np.square(steps).sum() * (variances * recipe.scales**2).sum())

    def _by_rows(self, chosen: Format, strength: float) -> Recipe:
        deviations = np.sqrt(np.maximum(self._squares - self._means**2, 0))
        norms = np.sqrt(self._weights[1].sum(0))
        scales = coarse((_floored(norms) / _floored(deviations)) ** strength)
        return Recipe(chosen, scales, coarse(-self._means * scales))

    def _rows_error(self, recipe: Recipe) -> float:
        """Relative to each row's own size, or a few huge rows would decide for all."""
        count = rotation_axes(self._layer.channels) if recipe.format is Format.INT8_ROTATED else 0
        original = self._observed.rows
        rows = rotated(original * recipe.scales + recipe.offsets, count)
        weights = rotated(self._weights[0] / recipe.scales, count)
        of_data = np.square(np.abs(rows).max(1) / 127) * np.square(weights).sum()
        of_weights = np.square(rows).sum(1) * np.square(np.abs(weights).max(1) / self._weight_limit).sum()
        return float(((of_data + of_weights) / _floored(np.square(original).sum(1))).sum())


def _floored(sizes: Array) -> Array:
    typical = np.median(sizes[sizes > 0]) if (sizes > 0).any() else 1
    return np.asarray(np.maximum(sizes, LEAST_SHARE * typical), np.float32)


def _largest_by_channel(layer: Dense) -> tuple[Array, Array]:
    """For some outputs and each channel: the largest of the weights between them, and the sum of their squares.

    For a product by rows there is one such weight, which keeps its sign.
    """
    found = []
    for projection in layer.projections:
        weights = matrix_of(projection)
        channels = np.broadcast_to(beside_weights(projection, projection.read.indices[layer.channel]), weights.shape)
        steps = int(np.prod(weights.shape[len(projection.outputs) :]))
        stride = max(weights.size // steps // KEPT_OUTPUTS, 1)
        weights, channels = (each.reshape(-1, steps)[::stride] for each in (weights, channels))
        if layer.is_by_rows:
            found.append((weights, np.square(weights)))
            continue
        places = np.arange(len(weights))[:, None], channels
        largest, squares = np.zeros((2, len(weights), layer.channels), np.float32)
        np.maximum.at(largest, places, np.abs(weights))
        np.add.at(squares, places, np.square(weights))
        found.append((largest, squares))
    largest, squares = map(np.concatenate, zip(*found, strict=True))
    return largest, squares
