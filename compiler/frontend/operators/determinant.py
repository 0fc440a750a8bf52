"""The determinant, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend.operators.arguments import require_rank, require_shape
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import routine


@operator(since=11)
def Det(x: Tensor) -> Tensor:
    """In float64, where the product of the pivots has room to grow and shrink on its way."""
    require_rank(x, "the input", 2, or_more=True)
    batch, size = x.shape[:-2], x.shape[-1]
    require_shape(x, "the input", (*batch, size, size))

    def write(code: Builder, task: Dims, outputs: Sequence[Buffer]) -> None:
        result, work = outputs
        with code.loop(size) as row, code.loop(size) as column:
            code.store(work[*task, row, column], x[*task, row, column].cast(DType.F64))
        product = code.register(as_expr(1, DType.F64), "product")
        with code.loop(size) as step:
            code.assign(product, product * _eliminate(code, work, task, step))
        code.store(result[task], product.cast(x.dtype))

    return routine("determinant", [(x.dtype, batch), (DType.F64, x.shape)], batch, write)[0]


def _eliminate(code: Builder, work: Buffer, task: Dims, step: Dim) -> Expr:
    """Clear column `step` below the diagonal. Returns the pivot, negated if rows were swapped."""
    size = work.shape[-1]
    best = code.register(step, "best")
    chosen = best.as_index(size)
    with code.loop(size) as row:
        larger = abs(work[*task, row, step]) > abs(work[*task, chosen, step])
        code.assign(best, (larger & (as_expr(row) > step)).where(row, best))
    with code.loop(size) as column:
        displaced = code.register(work[*task, step, column], "displaced")
        code.store(work[*task, step, column], work[*task, chosen, column])
        code.store(work[*task, chosen, column], displaced)
    pivot = code.register(work[*task, step, step], "pivot")
    with code.loop(size) as row, code.when((as_expr(row) > step) & pivot.ne(0)):
        factor = code.register(work[*task, row, step] / pivot, "factor")
        with code.loop(size) as column:
            code.store(work[*task, row, column], work[*task, row, column] - factor * work[*task, step, column])
    return best.eq(step).where(pivot, -pivot)
