"""Reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, elementwise
from tilewright.compiler.ir.tensors import axis_number, reduce, reshape

Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def reducer(over_axes: Reducer) -> Reducer:
    """Register a function that reduces along given axes and keeps them. Newer opsets pass the axes as an input."""

    @operator(over_axes.__name__)
    def build(
        x: Tensor,
        axes_input: Tensor | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tensor:
        axes = axes if axes_input is None else values.integers(axes_input)
        gone = sorted({axis_number(n, x.rank) for n in axes or range(0 if noop_with_empty_axes else x.rank)})
        kept = over_axes(x.cast(x.dtype.widened), gone).cast(x.dtype)
        return kept if keepdims else _without(kept, gone)

    return over_axes


def _without(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshape(x, [extent for n, extent in enumerate(x.shape) if n not in axes])


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.cast(DType.F64)


@reducer
def ReduceSum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("add", x, axes)


@reducer
def ReduceProd(x: Tensor, axes: Sequence[int]) -> Tensor:
    """In float64: each lane has a partial product, and one that overflows would meet one that vanished as NaN."""
    return reduce("mul", x.cast(DType.F64) if x.dtype.is_float else x, axes).cast(x.dtype)


@reducer
def ReduceMax(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("or" if x.dtype is DType.BOOL else "max", x, axes)


@reducer
def ReduceMin(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("and" if x.dtype is DType.BOOL else "min", x, axes)


@reducer
def ReduceMean(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Narrow integers add up in 64 bits: their mean fits where their sum does not."""
    wide = x.cast(DType.I64) if x.dtype.is_integer and x.dtype.size < 8 else x
    return reduce("add", wide, axes) / dim.product(x.shape[n] for n in axes)


@reducer
def ReduceL1(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("add", abs(x), axes)


@reducer
def ReduceSumSquare(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("add", x * x, axes)


@reducer
def ReduceL2(x: Tensor, axes: Sequence[int]) -> Tensor:
    return ReduceSumSquare(_real(x), axes).sqrt()


@reducer
def ReduceLogSum(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce("add", _real(x), axes).log()


@reducer
def ReduceLogSumExp(x: Tensor, axes: Sequence[int]) -> Tensor:
    """Shifted by the maximum, so that nothing overflows. An infinite shift would turn the result into NaN."""
    x = _real(x)
    shift = elementwise(lambda peak: (abs(peak) < math.inf).where(peak, 0), reduce("larger", x, axes))
    return reduce("add", (x - shift).exp(), axes).log() + shift


@operator()
def ArgMax(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("max", x, axis_number(axis, x.rank), keepdims, select_last_index)


@operator()
def ArgMin(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return _position_of("min", x, axis_number(axis, x.rank), keepdims, select_last_index)


def _position_of(op: str, x: Tensor, axis: int, keep: int, last: int) -> Tensor:
    """Two reductions, which both vectorize: the extreme, then the first or last place that has it. NaN is extreme."""
    extent, extreme = x.shape[axis], reduce(op, x, [axis])
    if extent == 0 and extreme.size != 0:
        raise OperandError(f"axis {axis} is empty, so it has no extreme")

    def candidate(i: Dims) -> Expr:
        return (x[i].eq(extreme.broadcast_at(i)) | x[i].ne(x[i])).where(i[axis], 0 if last else extent - 1)

    found = reduce("max" if last else "min", compute(x.shape, candidate), [axis])
    return found if keep else _without(found, [axis])
