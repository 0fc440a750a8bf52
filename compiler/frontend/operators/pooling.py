"""Pooling over sliding windows and over whole images."""

from __future__ import annotations

from typing import Any

from tilewright.compiler.frontend.operators.layers import narrowed, ranked, widened
from tilewright.compiler.frontend.operators.windows import Ints, Slide, Windows, sliding
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, reduction
from tilewright.compiler.ir.ops import identity


def _pool(op: str, x: Tensor, windows: Windows) -> Tensor:
    padded = windows.padded(x, identity(op, x.dtype))
    shape = (*x.shape[:2], *windows.counts)
    return reduction(op, shape, windows.kernel, lambda i, r: padded[*i[:2], *windows.cells(i[2:], r)])


def maxima(x: Tensor, kernel_shape: Ints, **geometry: Any) -> Tensor:
    return _pool("larger", x, sliding(x.shape[2:], kernel_shape, pooling=True, **geometry))


@operator()
def MaxPool(
    x: Tensor, *, kernel_shape: Ints, storage_order: int = 0, outputs: int, **geometry: Any
) -> Tensor | tuple[Tensor, Tensor]:
    y = maxima(x, kernel_shape, **geometry)
    if outputs == 1:
        return y
    offsets = _first_offsets(x, y, sliding(x.shape[2:], kernel_shape, pooling=True, **geometry))
    return y, _column_major(offsets, x.shape) if storage_order else offsets


def _first_offsets(x: Tensor, y: Tensor, windows: Windows) -> Tensor:
    """Where in `x` each window first holds its value in `y`."""
    nowhere = DType.I64.highest
    values = windows.padded(x)
    offsets = windows.padded(compute(x.shape, lambda i: as_expr(dim.flatten(i, x.shape))), nowhere)

    def candidate(i: Dims, r: Dims) -> Expr:
        cell = (*i[:2], *windows.cells(i[2:], r))
        return (values[cell] < y[i]).where(nowhere, offsets[cell])

    return reduction("min", y.shape, windows.kernel, candidate)


def _column_major(offsets: Tensor, shape: Dims) -> Tensor:
    def converted(i: Dims) -> Expr:
        cell = dim.unflatten(offsets[i].as_index(dim.product(shape)), shape)
        return as_expr(dim.flatten((*cell[:2], *cell[:1:-1]), (*shape[:2], *shape[:1:-1])))

    return compute(offsets.shape, converted) if 0 not in shape else offsets


@operator()
def AveragePool(x: Tensor, *, kernel_shape: Ints, count_include_pad: int = 0, **geometry: Any) -> Tensor:
    windows = sliding(x.shape[2:], kernel_shape, pooling=True, **geometry)
    total = _pool("add", widened(x), windows)

    def cells(i: Dims) -> Expr:
        counts = (_counted(slide, n, bool(count_include_pad)) for slide, n in zip(windows, i, strict=True))
        return as_expr(dim.product(counts), total.dtype)

    return narrowed(total / compute(windows.counts, cells), x)


def _counted(slide: Slide, window: Dim, with_padding: bool) -> Dim:
    """How many of a window's cells count. Those that hang over the declared padding never do."""
    before, after = (slide.before, slide.after) if with_padding else (0, 0)
    if all(map(dim.provably_at_most, slide.borders, (before, after))):
        return slide.kernel
    first, last = (dim.ceil_div(edge - slide.cell(window, 0), slide.dilation) for edge in (-before, slide.size + after))
    return dim.least(last, slide.kernel) - dim.greatest(first, 0)


def _power(x: Tensor, p: int) -> Tensor:
    if p < 1:
        raise OperandError(f"p must be at least 1, not {p}")
    return abs(x) if p == 1 else x * x if p == 2 else abs(x).pow(p)


def _root(x: Tensor, p: int) -> Tensor:
    return x if p == 1 else x.sqrt() if p == 2 else x.pow(1 / p)


@operator(since=2)
def LpPool(x: Tensor, *, kernel_shape: Ints, p: int = 2, **geometry: Any) -> Tensor:
    return narrowed(
        _root(_pool("add", _power(widened(x), p), sliding(x.shape[2:], kernel_shape, pooling=True, **geometry)), p), x
    )


def _spatial_axes(x: Tensor) -> range:
    return range(2, len(ranked("the input", x, 2)))


@operator()
def GlobalAveragePool(x: Tensor) -> Tensor:
    return narrowed(tensors.reduce("add", widened(x), _spatial_axes(x)) / dim.product(x.shape[2:]), x)


@operator()
def GlobalMaxPool(x: Tensor) -> Tensor:
    return tensors.reduce("larger", x, _spatial_axes(x))


@operator(since=2)
def GlobalLpPool(x: Tensor, *, p: int = 2) -> Tensor:
    return narrowed(_root(tensors.reduce("add", _power(widened(x), p), _spatial_axes(x)), p), x)
