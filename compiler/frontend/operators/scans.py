"""Running totals along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.operators.vectors import vectors
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, ops
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, reduction
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import axis_number, routine, spliced
from tilewright.compiler.lower.tiling import Span

# A masked reduction takes quadratic work, but it vectorizes, and constants and shapes fold through it.
_SHORT_AXIS = 8
_FOLDED_WORK = 2**22
_ROW = 512  # Totals that one task keeps.


@operator(since=11)
def CumSum(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("add", x, arguments.integer(axis, "axis"), bool(exclusive), bool(reverse))


@operator(since=26)
def CumProd(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    return cumulative("mul", x, arguments.integer(axis, "axis"), bool(exclusive), bool(reverse))


@operator(since=29)
def LogCumSumExp(x: Tensor, *, axis: int = 0) -> Tensor:
    return _scan(_log_add_exp, -math.inf, x, axis_number(axis, x.rank))


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    """Equal infinities have no difference, so equal operands take a path of their own."""
    return a.maximum(b) + a.eq(b).where(math.log(2), (-abs(a - b)).exp().log1p())


def cumulative(op: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    axis = axis_number(axis, x.rank)
    extent, neutral = x.shape[axis], ops.identity(op, x.dtype)
    folds = x.is_constant and dim.value_of(x.size * extent) <= _FOLDED_WORK
    if not folds and not dim.provably_at_most(extent, _SHORT_AXIS):
        return _scan(lambda a, b: Expr.call(op, a, b), neutral, x, axis, exclusive, reverse)

    def term(i: Dims, r: Dims) -> Expr:
        behind = r[0] - i[axis] if reverse else i[axis] - r[0]
        return (as_expr(behind) >= int(exclusive)).where(x[spliced(i, axis, r[0])], neutral)

    return reduction(op, x.shape, [extent], term)


def _scan(
    combine: Callable[[Expr, Expr], Expr],
    neutral: float,
    x: Tensor,
    axis: int,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    extent = x.shape[axis]
    carried = DType.F64 if x.dtype.is_float else x.dtype.widened  # In float32, a long running sum drifts.

    if axis < x.rank - 1 and x.shape[-1] != 1:
        return _scan_of_rows(combine, as_expr(neutral, carried), x, axis, exclusive, reverse)

    def write(code: Builder, line: Dims, outputs: Sequence[Buffer]) -> None:
        total = code.register(as_expr(neutral, carried), "total")
        with code.loop(extent) as step:
            at = spliced(line, axis, extent - 1 - step if reverse else step)
            previous = code.register(total, "previous")
            code.assign(total, combine(total, x[at].cast(total.dtype)))
            code.store(outputs[0][at], (previous if exclusive else total).cast(x.dtype))

    return routine("scan", [(x.dtype, x.shape)], spliced(x.shape, axis, 1), write)[0]


def _scan_of_rows(
    combine: Callable[[Expr, Expr], Expr], neutral: Expr, x: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Tensor:
    """Along any axis but the last, a task keeps a row of totals, and passes over memory in order."""
    extent, lines = x.shape[axis], spliced(x.shape, axis, 1)

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        (out, totals), line = outputs, task[:-1]
        columns = Span.tile(x.shape[-1], _ROW, task[-1])
        for column in vectors(code, columns):
            code.store(totals[*line, column], neutral)
        with code.loop(extent) as step:
            for column in vectors(code, columns):
                at = (*spliced(line, axis, extent - 1 - step if reverse else step), column)
                total = totals[*line, column]
                updated = combine(total, x[at].cast(total.dtype))
                code.store(out[at], (total if exclusive else updated).cast(x.dtype))
                code.store(total, updated)

    tasks = (*lines[:-1], dim.ceil_div(x.shape[-1], _ROW))
    return routine("scan", [(x.dtype, x.shape), (neutral.dtype, lines)], tasks, write)[0]
