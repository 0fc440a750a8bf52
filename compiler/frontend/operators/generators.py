"""Tensors whose elements follow from their indices."""

from __future__ import annotations

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.arguments import require_rank
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Const, Expr, OperandError, as_dim, as_expr
from tilewright.compiler.ir.graph import Tensor, compute, full
from tilewright.compiler.ir.tensors import axis_number, reshape, spliced


@operator(since=9)
def ConstantOfShape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    return full(values.sizes(shape), 0.0 if value is None else arguments.value(value, "value"))


@operator(since=11)
def Range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    operands = {"start": start, "limit": limit, "delta": delta}
    if start.dtype.is_integer:
        return _whole_range(start.dtype, *[arguments.size(x, name) for name, x in operands.items()])
    elements = [arguments.value(x, name) for name, x in operands.items()]
    whole = [size for element in elements if (size := _whole_number(element)) is not None]
    if len(whole) == len(elements):
        return _whole_range(start.dtype, *whole)
    first, last, step = (element.cast(start.dtype.widened) for element in elements)
    count = ((last - first).cast(DType.F64) / step.cast(DType.F64)).ceil()
    count = count.checked(abs(count) < 2.0**62, "the range has no end").maximum(0)
    length = values.sizes(full((), count))
    return compute(length, lambda i: (first + as_expr(i[0], step.dtype) * step).cast(start.dtype))


def _whole_number(x: Expr) -> Dim | None:
    """Exporters count up to a size in floats too. Seeing through that saves reading the length at run time."""
    if isinstance(x, Const):
        return int(x.value) if float(x.value).is_integer() and abs(x.value) <= guards.LARGEST_SYMBOL else None
    return as_dim(x.operands[0]) if isinstance(x, Call) and x.op == "cast" and x.dtype.size >= 4 else None


def _whole_range(dtype: DType, start: Dim, limit: Dim, delta: Dim) -> Tensor:
    if not delta:
        raise OperandError("delta must not be 0")
    distance, stride = (limit - start, delta) if delta > 0 else (start - limit, -delta)
    length = dim.ceil_div(distance, stride) if distance > 0 else 0
    return compute([length], lambda i: as_expr(start + i[0] * delta).cast(dtype))


@operator(since=9)
def EyeLike(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    require_rank(x, "the input", 2)
    wanted = x.dtype if dtype is None else element_type(dtype)
    return compute(x.shape, lambda i: as_expr(i[1] - i[0]).eq(k).cast(wanted))


@operator(since=14)
def Trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    require_rank(x, "the input", 2, or_more=True)
    diagonal = as_expr(0) if k is None else arguments.value(k, "k")

    def element(i: Dims) -> Expr:
        return (diagonal <= i[-1] - i[-2] if upper else diagonal >= i[-1] - i[-2]).where(x[i], 0)

    return compute(x.shape, element)


@operator(since=9)
def OneHot(indices: Tensor, depth: Tensor, off_on: Tensor, *, axis: int = -1, opset: int) -> Tensor:
    """An index outside the depth sets nothing. From opset 11 on, a negative one counts from the end."""
    axis, classes = axis_number(axis, indices.rank + 1), arguments.size(depth, "depth")
    off_on = reshape(off_on, (2,))

    def element(i: Dims) -> Expr:
        index = indices[spliced(i, axis)].cast(DType.I64)
        hot = index.eq(i[axis]) | (index.eq(i[axis] - classes) & (opset >= 11))
        return hot.where(off_on[1], off_on[0])

    return compute((*indices.shape[:axis], classes, *indices.shape[axis:]), element)
