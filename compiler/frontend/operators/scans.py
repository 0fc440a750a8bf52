"""Running totals along an axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.compiler.frontend.operators import arguments
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, ops
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor, reduction
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import axis_number, routine, spliced

# A masked reduction takes quadratic work, but it vectorizes, and constants and shapes fold through it.
_SHORT_AXIS = 8
_FOLDED_WORK = 2**22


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

    def write(code: Builder, line: Dims, outputs: Sequence[Buffer]) -> None:
        total = code.register(as_expr(neutral, carried), "total")
        with code.loop(extent) as step:
            at = spliced(line, axis, extent - 1 - step if reverse else step)
            previous = code.register(total, "previous")
            code.assign(total, combine(total, x[at].cast(total.dtype)))
            code.store(outputs[0][at], (previous if exclusive else total).cast(x.dtype))

    return routine("scan", [(x.dtype, x.shape)], spliced(x.shape, axis, 1), write)[0]
