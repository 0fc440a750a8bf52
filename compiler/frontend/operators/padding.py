"""Adding a border to a tensor, or taking one off."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.arguments import distinct_axes, require_choice, require_count
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, full
from tilewright.compiler.ir.tensors import concat, narrow, pad, spliced


def _reflected(index: Dim, extent: Dim) -> Dim:
    period = 2 * extent - 2
    return 0 if guards.same(extent, 1) else dim.least(index % period, period - index % period)


# The index inside an axis whose element appears at an index outside it.
_SOURCES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "edge": lambda index, extent: dim.clamp(index, 0, extent - 1),
    "wrap": lambda index, extent: index % extent,
    "reflect": _reflected,
}


@operator(since=2)
def Pad(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _padded(x, range(x.rank), pads, mode, value)


@operator("Pad", since=11)
def pad_by_inputs(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    fill = 0 if value is None or value.size == 0 else arguments.value(value, "constant_value")
    return _padded(x, range(x.rank) if axes is None else values.integers(axes), values.sizes(pads), mode, fill)


@operator(since=18)
def CenterCropPad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """An odd difference goes to the end of the axis."""
    axes, wanted = distinct_axes(axes or range(x.rank), x.rank), values.sizes(shape)
    require_count(wanted, "shape", len(axes))
    growth = [extent - x.shape[axis] for axis, extent in zip(axes, wanted, strict=True)]
    before = [more // 2 if more >= 0 else -(-more // 2) for more in growth]
    after = [more - first for more, first in zip(growth, before, strict=True)]
    return _padded(x, axes, before + after, "constant", 0)


def _padded(x: Tensor, axes: Sequence[int], pads: Sequence[Dim], mode: str, fill: Expr | float) -> Tensor:
    """Negative widths crop, and do so first."""
    require_choice(mode, "mode", ("constant", *_SOURCES))
    require_count(pads, "pads", 2 * len(axes))
    widths = dict(zip(distinct_axes(axes, x.rank), zip(pads, pads[len(axes) :], strict=False), strict=True))
    shape = [extent + sum(widths.get(n, ())) for n, extent in enumerate(x.shape)]
    before: Dims = (0,) * x.rank
    after = before
    for axis, (first, last) in widths.items():
        head, tail = (-width if width < 0 else 0 for width in (first, last))
        if head + tail > x.shape[axis] and mode == "constant":
            return full(shape, fill, x.dtype)
        if (head, tail) != (0, 0):
            x = narrow(x, axis, head, x.shape[axis] - head - tail)
        before, after = spliced(before, axis, first + head), spliced(after, axis, last + tail)
    if mode == "constant":
        return pad(x, before, after, fill)
    for axis in widths:
        borders = (
            _border(x, axis, -before[axis], before[axis], mode),
            _border(x, axis, x.shape[axis], after[axis], mode),
        )
        x = concat([borders[0], x, borders[1]], axis)
    return x


def _border(x: Tensor, axis: int, start: Dim, width: Dim, mode: str) -> Tensor:
    """A piece of its own, so that the inside is copied without index arithmetic."""
    extent, shape = x.shape[axis], spliced(x.shape, axis, width)
    if not width:
        return full(shape, 0, x.dtype)
    if extent == 0:
        raise OperandError(f"axis {axis} is empty, so mode {mode!r} has nothing to pad it with")
    return compute(shape, lambda i: x[spliced(i, axis, _SOURCES[mode](start + i[axis], extent))])
