"""The experimental operators that ONNX dropped in opset 10. ONNX Runtime keeps them, and early model files use them."""

from __future__ import annotations

from tilewright.compiler.frontend.operators.activations import Softplus, pointwise
from tilewright.compiler.frontend.operators.arguments import require_count
from tilewright.compiler.frontend.operators.layers import narrowed, per_channel, shaped, widened
from tilewright.compiler.frontend.operators.slicing import slice_by_inputs
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.expr import Expr, OperandError
from tilewright.compiler.ir.graph import Tensor, constant


@operator()
@pointwise
def Affine(x: Expr, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * alpha + beta


@operator()
@pointwise
def Scale(x: Expr, *, scale: float = 1.0) -> Expr:
    return x * scale


@operator()
@pointwise
def ScaledTanh(x: Expr, *, alpha: float, beta: float) -> Expr:
    return alpha * (x * beta).tanh()


@operator()
def ParametricSoftplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return narrowed(Softplus(widened(x) * beta) * alpha, x)


@operator()
def ImageScaler(x: Tensor, *, bias: tuple[float, ...] = (), scale: float = 1.0) -> Tensor:
    y = widened(x) * scale
    return narrowed(y + per_channel("bias", constant(bias, y.dtype), y) if bias else y, x)


@operator()
def Crop(x: Tensor, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Tensor:
    """`scale` is the height and the width of the result, which then ignores the far borders."""
    require_count(border, "border", 4)
    left, top, right, bottom = border
    _, _, height, width = shaped("the input", x, None, None, None, None)
    rows, columns = scale or (height - top - bottom, width - left - right)
    if min(border) < 0 or top + rows > height or left + columns > width:
        raise OperandError("the part to keep lies outside the image")
    return tensors.narrow(tensors.narrow(x, 2, top, rows), 3, left, columns)


operator("DynamicSlice")(slice_by_inputs)
