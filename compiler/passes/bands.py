"""A depthwise convolution and the convolution before it, by bands of rows, so that what lies between stays in cache.

Neighbouring bands overlap by the window's reach. Each computes those rows for itself, and its part of the padding too.
Bands are then an ordinary axis, along which `grouping` makes one kernel of both and of the projection after them.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dims
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Tensor, compute
from tilewright.compiler.ir.tensors import spliced
from tilewright.compiler.ir.term import replaced, substitute
from tilewright.compiler.passes.fidelity import Fidelity
from tilewright.compiler.passes.grouping import LONGEST_BAND
from tilewright.compiler.passes.padded import Padded
from tilewright.compiler.passes.patterns import Contraction, binding, is_constant, loaded, points, real_axes, with_body
from tilewright.compiler.passes.rewriting import Context, rule

CACHE_SHARE = 0.5  # Of L2, for one band of the intermediate.
FEWEST_BANDS = 4  # Threads share the work by bands.
MOST_RECOMPUTED = 0.4
# Writing an element past the L2 cache and reading it back takes as long as this many multiplications.
SPILL_PRODUCTS = 12


@dataclass(frozen=True)
class _Rows:
    """The outermost axis with a window: output `axis` reads `reach` rows of the data's axis `position`, by `stride`."""

    axis: Axis
    position: int
    stride: int
    reach: int

    @staticmethod
    def of(tensor: Tensor, product: Contraction) -> _Rows | None:
        moving = [(n, index) for n, index in enumerate(product.data.indices) if index != 0]
        for axis, (position, index) in zip(real_axes(tensor.axes), moving, strict=False):
            if index is not axis:
                stride = dim.coefficient(index, axis)
                window = index - axis * (stride or 0)
                low, high = dim.bounds(window)
                others = spliced(product.data.indices, position)
                alone = all(dim.coefficient(other, axis) == 0 for other in others)
                if isinstance(stride, int) and stride > 0 and alone and low == 0 and 0 < high < points([axis]):
                    return _Rows(axis, position, stride, int(high) + 1)
                break
        return None

    def read(self, band: int) -> int:
        return (band - 1) * self.stride + self.reach

    def recomputed(self, band: int) -> float:
        return self.read(band) / (band * self.stride) - 1


@rule(Fidelity.EXACT)
def fuse_by_bands(tensor: Tensor, context: Context) -> Tensor | None:
    """depthwise(pad(conv(x)))[y]  ->  depthwise(z[y // n])[y % n], where z[b] holds the rows that band b reads."""
    product, axes = Contraction.within(tensor.body), real_axes(tensor.axes)
    if product is None or not axes or not is_constant(product.weight) or product.data.indices[-1] is not axes[-1]:
        return None
    source = loaded(product.data)
    padded, rows = Padded.of(source), _Rows.of(tensor, product)
    if padded is None or rows is None or not isinstance(source.size, int) or not isinstance(rows.axis.extent, int):
        return None
    producer = Contraction.within(padded.body)
    if producer is None or not is_constant(producer.weight):
        return None
    if context.readers[source] > 1 or context.readers[padded.inner] > 1:
        return None
    size = dim.value_of(dim.product(source.shape[rows.position + 1 :]))
    heights = _heights(rows, size, min(LONGEST_BAND, CACHE_SHARE * context.target.l2_bytes / source.dtype.size))
    if not heights:
        return None
    bands = dict(zip(("bands", "lower bands"), heights, strict=False))
    spills = source.size * source.dtype.size > context.target.l2_bytes
    pays = spills and rows.recomputed(heights[0]) * points(producer.reduce.axes) < SPILL_PRODUCTS
    sizes = f"{'x'.join(str(n) for n in source.shape if n != 1)} after {points(producer.reduce.axes)} channels"
    options = dict.fromkeys(("whole", *bands), Fidelity.EXACT)
    chosen = context.choose("depthwise", sizes, options, "bands" if pays else "whole", also=[padded.inner])
    return _in_bands(tensor, product.data, padded, rows, bands[chosen]) if chosen in bands else None


def _heights(rows: _Rows, row_size: int, room: float) -> list[int]:
    """The numbers of output rows that divide the image evenly and fit, the most first."""
    extent = points([rows.axis])
    even = (band for band in range(extent // FEWEST_BANDS, 1, -1) if extent % band == 0)
    return [band for band in even if rows.read(band) * row_size <= room and rows.recomputed(band) <= MOST_RECOMPUTED]


def _in_bands(tensor: Tensor, data: Load, padded: Padded, rows: _Rows, band: int) -> Tensor:
    at, own, count = rows.position, tensor.axes.index(rows.axis), rows.axis.extent // band

    def joined(i: Dims, position: int, step: int) -> Dims:
        return (*i[:position], i[position] * step + i[position + 1], *i[position + 2 :])

    shape = (*data.source.shape[:at], count, rows.read(band), *data.source.shape[at + 1 :])
    inputs = compute(shape, lambda i: padded.element(joined(i, at, band * rows.stride)))

    def element(i: Dims) -> Expr:
        assert tensor.body is not None
        values = binding(tensor, joined(i, own, band))
        within = substitute(data.indices, {**values, rows.axis: i[own + 1]})
        load = inputs[(*within[:at], i[own], *within[at:])]
        return replaced(substitute(tensor.body, values), substitute(data, values), load)

    outputs = compute((*tensor.shape[:own], count, band, *tensor.shape[own + 1 :]), element)
    place = (*tensor.axes[:own], rows.axis // band, rows.axis % band, *tensor.axes[own + 1 :])
    return with_body(tensor, outputs[place])
