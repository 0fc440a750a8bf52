"""Sampling at positions that come from data."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_choice
from tilewright.compiler.frontend.operators.convolution import biased, convolve
from tilewright.compiler.frontend.operators.interpolation import Taps, computing_type, cubic, linear, sample
from tilewright.compiler.frontend.operators.layers import narrowed, ranked, shaped, share, widened
from tilewright.compiler.frontend.operators.windows import sliding
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full


def _reflected(cells: Tensor, size: Dim, align_corners: int) -> Tensor:
    """Mirrored at the centres of the outermost cells, or else at their outer edges."""
    margin = 0.0 if align_corners else 0.5
    period = 2 * dim.greatest(size - bool(align_corners), 1)
    folded = abs(cells + margin).rem(period)
    return folded.minimum(-folded + period) - margin


@operator(since=16)
def GridSample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    require_choice(mode, "mode", ("linear", "nearest", "cubic", "bilinear", "bicubic"))
    require_choice(padding_mode, "padding_mode", ("zeros", "border", "reflection"))
    batch, channels, *space = ranked("the input", x, 3)
    points = shaped("the grid", grid, batch, *[None] * len(space), len(space))[:-1]
    dtype = computing_type(x.dtype)

    def taps(n: int, size: Dim) -> Taps:
        unit = widened(compute(points, lambda i: grid[*i, len(space) - 1 - n])) + 1
        positions = (unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2).cast(dtype)
        if mode == "nearest":
            found = Taps(tensors.reshape(positions.round(), (*points, 1)), full((*points, 1), 1, dtype))
        else:
            found = Taps.around(positions, cubic() if mode.endswith("cubic") else linear())
        if padding_mode == "reflection":
            return Taps(_reflected(found.cells, size, align_corners), found.weights)
        return found

    def locate(i: Dims) -> tuple[Dims, Dims]:
        return i[:2], (i[0], *i[2:])

    axes = [taps(n, size) for n, size in enumerate(space)]
    return narrowed(sample(x.cast(dtype), axes, (batch, channels, *points[1:]), locate, padding_mode == "zeros"), x)


@operator(since=20)
def AffineGrid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    shape = values.sizes(size)
    if len(shape) not in (4, 5):
        raise OperandError(f"size must have 4 or 5 elements, not {len(shape)}")
    batch, _, *space = shape
    rank, matrix = len(space), widened(theta)
    shaped("theta", theta, batch, rank, rank + 1)

    def element(i: Dims) -> Expr:
        total = matrix[i[0], i[-1], rank]
        for column, (cell, extent) in enumerate(zip(i[rank:0:-1], reversed(space), strict=True)):
            steps = dim.greatest(extent - 1, 1) if align_corners else extent
            total += matrix[i[0], i[-1], column] * (as_expr(2 * cell + (not align_corners), total.dtype) / steps - 1)
        return total

    return narrowed(compute((batch, *space, rank), element), theta)


@operator(since=19)
def DeformConv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Any,
) -> Tensor:
    """Samples each window at its shifted positions, which leaves a pointwise convolution."""
    batch, channels, *space = ranked("the input", x, 3)
    rank, per_group = len(space), dim.greatest(share("channels", channels, offset_group), 1)
    filters, depth, *kernel = shaped("the weights", w, *[None] * x.rank)
    windows = sliding(tuple(space), tuple(kernel), **geometry)
    volume, shifts = dim.product(kernel), widened(offset)
    shaped("offset", offset, batch, offset_group * volume * rank, *windows.counts)
    points = (batch, offset_group, volume, *windows.counts)

    def taps(n: int) -> Taps:
        def position(i: Dims) -> Expr:
            cell = windows[n].cell(i[3 + n], dim.unflatten(i[2], windows.kernel)[n])
            return shifts[i[0], (i[1] * volume + i[2]) * rank + n, *i[3:]] + cell

        return Taps.around(compute(points, position), linear())

    def locate(i: Dims) -> tuple[Dims, Dims]:
        return i[:2], (i[0], i[1] // per_group, *i[2:])

    axes = [taps(n) for n in range(rank)]
    if mask is not None:
        shaped("mask", mask, batch, offset_group * volume, *windows.counts)
        axes[0] = Taps(axes[0].cells, axes[0].weights * tensors.reshape(widened(mask), (*points, 1)))
    columns = sample(widened(x), axes, (batch, channels, *points[2:]), locate, zeros=True)
    columns = tensors.reshape(columns, (batch, channels * volume, *windows.counts))
    pointwise = tensors.reshape(widened(w), (filters, depth * volume, *[1] * rank))
    return narrowed(biased(convolve(columns, pointwise, group=group), bias), x)
