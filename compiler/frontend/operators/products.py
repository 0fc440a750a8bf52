"""Matrix products."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.layers import fitting, looked_up, narrowed, ranked, row_of, shaped, widened
from tilewright.compiler.frontend.registry import MICROSOFT, operator
from tilewright.compiler.ir import guards, tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, broadcast_shape, reduction


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """As NumPy's: leading axes broadcast, and a vector is a row on the left or a column on the right."""
    depth = ranked("the first factor", a, 1)[-1]
    if not guards.same(depth, ranked("the second factor", b, 1)[-min(b.rank, 2)]):
        raise OperandError(f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}")
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[1:][-1:]

    def term(i: Dims, r: Dims) -> Expr:
        outer = len(batch) + len(rows)
        return a.broadcast_at((*i[:outer], *r)) * b.broadcast_at((*i[: len(batch)], *r, *i[outer:]))

    return reduction("add", (*batch, *rows, *columns), (depth,), term)


def transposed(x: Tensor) -> Tensor:
    """With the last two axes swapped."""
    return x if x.rank < 2 else tensors.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype.is_float:
        return x * factor
    return x * int(factor) if float(factor).is_integer() else (x.cast(DType.F64) * factor).cast(x.dtype)


@operator()
def MatMul(a: Tensor, b: Tensor) -> Tensor:
    return narrowed(matmul(widened(a), widened(b)), a)


@operator(since=7)
def Gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    opset: int,
) -> Tensor:
    if opset < 29:
        shaped("A", a, None, None)
    shaped("B", b, None, None)
    y = _scaled(matmul(widened(transposed(a) if transA else a), widened(transposed(b) if transB else b)), alpha)
    if c is not None and beta != 0:
        y = y + _scaled(widened(fitting("C", c, y.shape)), beta)
    return narrowed(y, a)


@operator(since=29)
def GroupedMatMul(x: Tensor, w: Tensor, indices: Tensor, bias: Tensor | None = None, *, transB: int = 0) -> Tensor:
    a, b = widened(x), widened(transposed(w) if transB else w)
    rows, depth = shaped("the input", a, None, None)
    groups, _, columns = shaped("the weights", b, None, depth, None)
    shape = (*shaped("group_indices", indices, rows, None), columns)
    y = reduction("add", shape, [depth], lambda i, r: a[i[0], r[0]] * b[row_of(b, indices[i[:2]]), r[0], i[2]])
    if bias is not None:
        shaped("the bias", bias, groups, columns)
        y = y + widened(looked_up(bias, indices))
    return narrowed(y, x)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def FusedMatMul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, swap: int, rows_first: int) -> Tensor:
        if rows_first:
            x = tensors.transpose(x, [*range(1, x.rank - 1), 0, x.rank - 1])
        return widened(transposed(x) if swap else x)

    return narrowed(_scaled(matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)), alpha), a)
