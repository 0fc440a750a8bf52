"""Reading a tensor between its cells."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, reduction


@dataclass(frozen=True)
class TapFilter:
    """The weight of a cell, by its distance. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Expr], Expr]


def linear() -> TapFilter:
    return TapFilter(1, lambda distance: (1 - distance).maximum(0))


def cubic(a: float = -0.75) -> TapFilter:
    def weight(d: Expr) -> Expr:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a
        return (d <= 1).where(near, (d < 2).where(far, 0))

    return TapFilter(2, weight)


def computing_type(dtype: DType) -> DType:
    """A float type that holds every value of this one, as far as any does."""
    return DType.F32 if dtype is DType.F32 or dtype.size < 4 else DType.F64


def restored(y: Tensor, dtype: DType) -> Tensor:
    """Back from the computing type. Integers round and saturate."""
    if y.dtype is dtype:
        return y
    return (y.round().clamp(dtype.lowest, dtype.highest) if dtype.is_integer else y).cast(dtype)


@dataclass(frozen=True)
class Taps:
    """For each point and each of its taps along one axis: a cell, as a float, and that cell's weight."""

    cells: Tensor
    weights: Tensor

    @staticmethod
    def around(positions: Tensor, kernel: TapFilter) -> Taps:
        shape = (*positions.shape, 2 * kernel.radius)
        cells = compute(shape, lambda i: positions[i[:-1]].floor() + (i[-1] + 1 - kernel.radius))
        return Taps(cells, compute(shape, lambda i: kernel.weight(abs(cells[i] - positions[i[:-1]]))))


def sample(
    x: Tensor, taps: Sequence[Taps], shape: Sequence[Dim], locate: Callable[[Dims], tuple[Dims, Dims]], zeros: bool
) -> Tensor:
    """Weighted sums over the spatial axes of `x`, which continue with zeros or else with their edges.

    `locate` gives an element's image and channel in `x`, and its point in the taps.
    """
    border = (0, 0, *[int(zeros)] * len(taps))
    source = tensors.pad(x, border, border)
    cells = [
        (axis.cells + int(zeros)).clamp(0, n).cast(DType.I64) for axis, n in zip(taps, source.shape[2:], strict=True)
    ]

    def term(i: Dims, r: Dims) -> Expr:
        plane, point = locate(i)
        weight = as_expr(1, x.dtype)
        for axis, tap in zip(taps, r, strict=True):
            weight *= axis.weights[*point, tap]
        place = (c[*point, tap].as_index(n) for c, tap, n in zip(cells, r, source.shape[2:], strict=True))
        return source[*plane, *place] * weight

    return reduction("add", shape, [axis.cells.shape[-1] for axis in taps], term)
