"""What ONNX Runtime's quantizers write: integer products, and float operators between quantized tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from tilewright.compiler.frontend.element_types import CODES
from tilewright.compiler.frontend.operators.activations import LeakyRelu
from tilewright.compiler.frontend.operators.fused_layers import EmbedLayerNormalization
from tilewright.compiler.frontend.operators.layers import (
    channels_to_back,
    channels_to_front,
    fitting,
    narrowed,
    widened,
)
from tilewright.compiler.frontend.operators.pooling import AveragePool, GlobalAveragePool, maxima
from tilewright.compiler.frontend.operators.products import transposed
from tilewright.compiler.frontend.operators.quantization import (
    DequantizeLinear,
    DynamicQuantizeLinear,
    MatMulInteger,
    QuantizeLinear,
    product_scale,
    requantized,
)
from tilewright.compiler.frontend.operators.slicing import Concat
from tilewright.compiler.frontend.operators.softmax import Softmax
from tilewright.compiler.frontend.operators.windows import sliding
from tilewright.compiler.frontend.registry import MICROSOFT, Builder, attributes_of, operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor


@operator(domain=MICROSOFT)
def MatMulIntegerToFloat(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if a_scale.rank == 1 and b_scale.size == 1:  # The optimizer takes the two factors of a Mul in either order.
        a_scale, b_scale = b_scale, a_scale
    sums = MatMulInteger(a, b, a_zero, b_zero)
    y = sums.cast(DType.F32) * product_scale(sums, a_scale, b_scale, b)
    return narrowed(y if bias is None else y + widened(fitting("the bias", bias, y.shape)), a_scale)


@operator(domain=MICROSOFT)
def DynamicQuantizeMatMul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = DynamicQuantizeLinear(a)
    return MatMulIntegerToFloat(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator(domain=MICROSOFT)
def MatMulInteger16(a: Tensor, b: Tensor) -> Tensor:
    sums = MatMulInteger(a, b)
    return sums if a.dtype.is_signed or b.dtype.is_signed else sums.cast(DType.U32)


@operator(domain=MICROSOFT)
def QGemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    """Without a scale for the result, it is a float."""
    sums = MatMulInteger(transposed(a) if transA else a, transposed(b) if transB else b, a_zero, b_zero)
    if c is not None:
        sums += fitting("C", c, sums.shape)
    factor = product_scale(sums, a_scale, b_scale, b) * alpha
    if y_scale is None or y_zero is None:
        return sums.cast(DType.F32) * factor
    return requantized(sums, factor, y_scale, y_zero)


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    return QuantizeLinear(y, scale, zero, output_dtype=CODES[like.dtype])


def _binary(
    op: str,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
) -> Tensor:
    y = Tensor.call(op, DequantizeLinear(a, a_scale, a_zero), DequantizeLinear(b, b_scale, b_zero))
    return _quantized(y, y_scale, y_zero, a)


operator("QLinearAdd", domain=MICROSOFT)(partial(_binary, "add"))
operator("QLinearMul", domain=MICROSOFT)(partial(_binary, "mul"))


def _unary(function: Builder) -> Builder:
    """Register a float operator of one input as one that dequantizes its input and quantizes its result."""

    @operator(function.__name__, domain=MICROSOFT)
    @attributes_of(function)
    def quantized(
        x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None, **rest: Any
    ) -> Tensor:
        return _quantized(function(DequantizeLinear(x, x_scale, x_zero), **rest), y_scale, y_zero, x)

    return quantized


@_unary
def QLinearSigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


@_unary
def QLinearLeakyRelu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return LeakyRelu(x, alpha=alpha)


@_unary
def QLinearSoftmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return Softmax(x, axis=axis, opset=opset)


@_unary
def QLinearGlobalAveragePool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return channels_to_back(GlobalAveragePool(channels_to_front(x, channels_last)), channels_last)


@_unary
@attributes_of(AveragePool, sliding)
def QLinearAveragePool(x: Tensor, *, channels_last: int = 0, **geometry: Any) -> Tensor:
    return channels_to_back(AveragePool(channels_to_front(x, channels_last), **geometry), channels_last)


@operator(domain=MICROSOFT)
@attributes_of(sliding)
def NhwcMaxPool(x: Tensor, *, kernel_shape: tuple[int, ...], **geometry: Any) -> Tensor:
    return channels_to_back(maxima(channels_to_front(x), kernel_shape, **geometry))


@operator(domain=MICROSOFT)
def QLinearConcat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3 or any(operand is None for operand in triples):
        raise OperandError("each tensor must come with its scale and its zero point")
    parts = [DequantizeLinear(*triples[n : n + 3]) for n in range(0, len(triples), 3)]
    return Concat(*[QuantizeLinear(part, y_scale, y_zero) for part in parts], axis=axis)


@operator(domain=MICROSOFT)
def QLinearWhere(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = condition.where(DequantizeLinear(a, a_scale, a_zero), DequantizeLinear(b, b_scale, b_zero))
    return QuantizeLinear(y, y_scale, y_zero)


@operator(domain=MICROSOFT)
def QEmbedLayerNormalization(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero: Tensor,
    position_zero: Tensor,
    segment_zero: Tensor | None,
    gamma_zero: Tensor,
    beta_zero: Tensor,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    return EmbedLayerNormalization(
        input_ids,
        segment_ids,
        DequantizeLinear(words, word_scale, word_zero),
        DequantizeLinear(positions, position_scale, position_zero),
        None if segments is None or segment_scale is None else DequantizeLinear(segments, segment_scale, segment_zero),
        DequantizeLinear(gamma, gamma_scale, gamma_zero),
        DequantizeLinear(beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )[:2]
