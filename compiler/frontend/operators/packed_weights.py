"""Weights whose bits are packed into bytes."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.layers import narrowed, per_channel, row_of, shaped, widened
from tilewright.compiler.frontend.operators.products import matmul, transposed
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, full


def bit_fields(data: Tensor, bits: int, run: int = 1) -> Tensor:
    """Split the bytes in each row. A run of bytes gives all of its lowest fields, then all the next ones, and so on."""
    (rows, count), each = data.shape, 8 // bits
    shape = (rows, count // run, each, run)
    fields = compute(shape, lambda i: (data[i[0], i[1] * run + i[3]] >> i[2] * bits) & (2**bits - 1))
    return tensors.reshape(fields, (rows, count * each))


def _unpacked(name: str, packed: Tensor, rows: int, count: int, bits: int) -> Tensor:
    """Rows of whole bytes, each with `count` numbers of so many bits, the first in the lowest bits."""
    if packed.dtype is not DType.U8:
        raise OperandError(f"{name} must be uint8, not {packed.dtype.value}")
    data = tensors.reshape(packed, (rows, dim.ceil_div(count * bits, 8))).cast(DType.I32)
    return tensors.narrow(bit_fields(data, bits), 1, 0, count)


@operator(domain="com.microsoft")
def MatMulNBits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
) -> Tensor:
    """`accuracy_level` only permits a loss of precision."""
    if bits not in (2, 4, 8) or block_size < 8 or block_size % 8:
        raise OperandError(f"blocks of {block_size} weights of {bits} bits are not supported")
    wide, blocks = widened(a), -(-K // block_size)
    levels = narrowed(_unpacked("B", b, N, blocks * block_size, bits), wide)
    factors = narrowed(tensors.reshape(scales, (N, blocks)), wide)
    if zero_points is None:
        zeros = full(factors.shape, 2 ** (bits - 1), wide.dtype)
    elif zero_points.dtype.is_float:
        zeros = narrowed(tensors.reshape(zero_points, factors.shape), wide)
    else:
        zeros = narrowed(_unpacked("zero_points", zero_points, N, blocks, bits), wide)
    factors, zeros = transposed(factors), transposed(zeros)
    if g_idx is not None and shaped("g_idx", g_idx, None)[0] < K:
        raise OperandError(f"g_idx must have at least {K} elements")

    def weight(i: Dims) -> Expr:
        block = i[0] // block_size if g_idx is None else row_of(factors, g_idx[i[0]])
        return (levels[i[1], i[0]] - zeros[block, i[1]]) * factors[block, i[1]]

    y = matmul(wide, compute((K, N), weight))
    return narrowed(y if bias is None else y + per_channel("the bias", narrowed(bias, y), y, y.rank - 1), a)
