"""Weights whose bits are packed into bytes."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.arguments import refuse
from tilewright.compiler.frontend.operators.layers import narrowed, per_channel, row_of, shaped, widened
from tilewright.compiler.frontend.operators.products import matmul, transposed
from tilewright.compiler.frontend.registry import MICROSOFT, operator
from tilewright.compiler.ir import dim, tensors
from tilewright.compiler.ir.composites import BlockProduct, composite
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, compute, constant, full

_BYTE_ACCURACY = 4

# What the sixteen codes of bitsandbytes stand for: 4-bit floats, and quantiles of the normal distribution.
_FP4 = [sign * magnitude / 12 for sign in (1, -1) for magnitude in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


def bit_fields(data: Tensor, bits: int, run: int = 1) -> Tensor:
    """Split the bytes in each row. A run of bytes gives all of its lowest fields, then all the next ones, and so on."""
    (rows, count), each = data.shape, 8 // bits
    shape = (rows, count // run, each, run)
    fields = compute(shape, lambda i: (data[i[0], i[1] * run + i[3]] >> i[2] * bits) & (2**bits - 1))
    return tensors.reshape(fields, (rows, count * each))


def unpacked(name: str, packed: Tensor, rows: Dim, count: Dim, bits: int) -> Tensor:
    """Rows of whole bytes, each with `count` numbers of so many bits, the first in the lowest bits."""
    if packed.dtype is not DType.U8:
        raise OperandError(f"{name} must be uint8, not {packed.dtype.value}")
    data = tensors.reshape(packed, (rows, dim.ceil_div(count * bits, 8))).cast(DType.I32)
    return tensors.narrow(bit_fields(data, bits), 1, 0, count)


@operator(domain=MICROSOFT)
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
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` permits a loss of precision, which is taken only where it allows bytes."""
    refuse(weight_prepacked=weight_prepacked)
    if bits not in (2, 4, 8) or block_size < 8 or block_size % 8:
        raise OperandError(f"blocks of {block_size} weights of {bits} bits are not supported")
    wide, blocks = widened(a), -(-K // block_size)
    levels = narrowed(unpacked("B", b, N, blocks * block_size, bits), wide)
    factors = narrowed(tensors.reshape(scales, (N, blocks)), wide)
    if zero_points is None:
        zeros = full(factors.shape, 2 ** (bits - 1), wide.dtype)
    elif zero_points.dtype.is_float:
        zeros = narrowed(tensors.reshape(zero_points, factors.shape), wide)
    else:
        zeros = narrowed(unpacked("zero_points", zero_points, N, blocks, bits), wide)
    form = BlockProduct(
        wide, b, tensors.reshape(scales, factors.shape), None if zero_points is None else zeros, bits, block_size
    )
    factors, zeros = transposed(factors), transposed(zeros)
    if g_idx is not None and shaped("g_idx", g_idx, None)[0] < K:
        raise OperandError(f"g_idx must have at least {K} elements")

    def weight(i: Dims) -> Expr:
        block = i[0] // block_size if g_idx is None else row_of(factors, g_idx[i[0]])
        return (levels[i[1], i[0]] - zeros[block, i[1]]) * factors[block, i[1]]

    y = matmul(wide, compute((K, N), weight))
    if accuracy_level == _BYTE_ACCURACY and g_idx is None and wide.dtype is DType.F32 and K:
        y = composite(y, form)
    return narrowed(y if bias is None else y + per_channel("the bias", narrowed(bias, y), y, y.rank - 1), a)


@operator(domain=MICROSOFT)
def MatMulBnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    """Blocks run on across the rows of the weights, and the first code of a byte is in its high bits."""
    if quant_type not in (0, 1) or block_size < 1:
        raise OperandError("quant_type must be 0 or 1, and block_size positive")
    data = tensors.reshape(b, [dim.ceil_div(N * K, 2)]).cast(DType.I32)
    factors = widened(tensors.reshape(absmax, [dim.ceil_div(N * K, block_size)]))
    meanings = constant(_NF4 if quant_type else _FP4, factors.dtype)

    def weight(i: Dims) -> Expr:
        n = i[0] * K + i[1]
        code = (data[n // 2] >> 4 - n % 2 * 4) & 15
        return meanings[code.as_index(16)] * factors[n // block_size]

    weights = compute((N, K), weight)
    return narrowed(matmul(widened(a), transposed(weights) if transB else weights), a)


def _field(packed: Tensor, i: Dims, bits: int) -> Expr:
    """One of the numbers of so many bits that lie along the last axis, the first in the lowest bits."""
    each = 8 // bits
    whole = packed[*i[:-1], i[-1] // each].cast(DType.I32)
    return whole if each == 1 else (whole >> i[-1] % each * bits) & (2**bits - 1)


@operator(domain=MICROSOFT)
def GatherBlockQuantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only the rows that are asked for are expanded. An index out of range gives zeros."""
    if bits not in (2, 4, 8) or block_size < 1:
        raise OperandError(f"blocks of {block_size} weights of {bits} bits are not supported")
    is_packed = data.dtype is DType.U8
    width = bits if is_packed else 8
    axis, blocked = (tensors.axis_number(n, data.rank) for n in (gather_axis, quantize_axis))
    table = (*data.shape[:-1], data.shape[-1] * (8 // width))
    blocks = shaped("scales", scales, *tensors.spliced(table, blocked, dim.ceil_div(table[blocked], block_size)))
    if zero_points is not None:
        shaped("zero_points", zero_points, *blocks[:-1], dim.ceil_div(blocks[-1] * width, 8))
    rows, end = table[axis], axis + indices.rank

    def element(i: Dims) -> Expr:
        index = indices[i[axis:end]].cast(DType.I64)
        cell = (*i[:axis], (index < 0).where(index + rows, index).as_index(rows), *i[end:])
        block = tensors.spliced(cell, blocked, cell[blocked] // block_size)
        zero = 2 ** (bits - 1) * is_packed if zero_points is None else _field(zero_points, block, width)
        real = (_field(data, cell, width) - zero).cast(DType.F32) * scales[block].cast(DType.F32)
        return ((index >= -rows) & (index < rows)).where(real, 0).cast(scales.dtype)

    return compute(tensors.spliced(table, axis, *indices.shape), element)
