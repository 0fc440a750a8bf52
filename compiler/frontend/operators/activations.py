"""Activation functions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from tilewright.compiler.frontend.operators.arguments import require_choice, require_shape
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.graph import Tensor, elementwise


def pointwise(function: Callable[..., Expr]) -> Callable[..., Tensor]:
    """Lift a function of elements to tensors. Half floats go through it as float32, so that they round once."""

    @functools.wraps(function)
    def lifted(*operands: Tensor, **attributes: Any) -> Tensor:
        def element(*values: Expr) -> Expr:
            return function(*[x.cast(x.dtype.widened) for x in values], **attributes).cast(values[0].dtype)

        return elementwise(element, *operands)

    return lifted


@operator()
def Relu(x: Tensor) -> Tensor:
    return x.maximum(0)


@operator()
@pointwise
def LeakyRelu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return (x < 0).where(x * alpha, x)


@operator()
@pointwise
def PRelu(x: Expr, slope: Expr) -> Expr:
    return (x < 0).where(x * slope, x)


@operator()
@pointwise
def ThresholdedRelu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return (x > alpha).where(x, 0)


@operator()
@pointwise
def Elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return (x < 0).where(alpha * x.expm1(), x)


@operator()
@pointwise
def Selu(x: Expr, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Expr:
    return gamma * (x < 0).where(alpha * x.expm1(), x)


@operator(since=12)
@pointwise
def Celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return (x < 0).where(alpha * (x / alpha).expm1(), x)


@operator()
@pointwise
def HardSigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return (x * alpha + beta).clamp(0, 1)


@operator(since=14)
@pointwise
def HardSwish(x: Expr) -> Expr:
    return x * (x * (1 / 6) + 0.5).clamp(0, 1)


@operator(since=24)
@pointwise
def Swish(x: Expr, *, alpha: float = 1.0) -> Expr:
    return x * (x * alpha).sigmoid()


@operator(since=20)
@pointwise
def Gelu(x: Expr, *, approximate: str = "none") -> Expr:
    require_choice(approximate, "approximate", ("none", "tanh"))
    if approximate == "none":
        return 0.5 * x * (1 + (x * math.sqrt(0.5)).erf())
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * (x * (x * x * (0.044715 * scale) + scale)).sigmoid()


@operator(since=28)
def SwiGLU(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(Swish(gate.cast(gate.dtype.widened), alpha=alpha), x)


@operator(since=29)
def GeGLU(gate: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(Gelu(gate.cast(gate.dtype.widened), approximate=approximate), x)


def _gated(gate: Tensor, x: Tensor) -> Tensor:
    require_shape(x, "the second input", gate.shape)
    return (gate * x.cast(x.dtype.widened)).cast(x.dtype)


@operator()
@pointwise
def Softplus(x: Expr) -> Expr:
    """log(1 + exp(x)), arranged so that the exponential cannot overflow."""
    return x.maximum(0) + (-abs(x)).exp().log1p()


@operator(since=18)
@pointwise
def Mish(x: Expr) -> Expr:
    """x tanh(softplus(x)) with one exponential. From 20 on, the factor is 1 even in float64."""
    grown = x.minimum(20).exp()
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


@operator()
@pointwise
def Softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


@operator(since=9)
@pointwise
def Shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    x = x if x.dtype.is_float else x.cast(DType.F64)
    return (x < -lambd).where(x + bias, (x > lambd).where(x - bias, 0))
