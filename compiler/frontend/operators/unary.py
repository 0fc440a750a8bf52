"""Functions of one element."""

from __future__ import annotations

import functools
import math

from tilewright.compiler.frontend.operators.arguments import scalar
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.graph import Tensor, elementwise

_PRIMITIVES = (
    "Abs", "Neg", "Not", "Ceil", "Floor", "Round", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Sigmoid",
    "Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh",
)  # fmt: skip


def _primitive(op: str, x: Tensor) -> Tensor:
    return Tensor.call(op, x)


for _name in _PRIMITIVES:
    operator(_name)(functools.partial(_primitive, _name.lower()))


@operator(since=18)
def BitwiseNot(x: Tensor) -> Tensor:
    return ~x


@operator(since=9)
def Erf(x: Tensor) -> Tensor:
    return x.erf() if x.dtype.is_float else x.cast(DType.F64).erf().cast(x.dtype)


@operator()
def Reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator(since=9)
def Sign(x: Tensor) -> Tensor:
    """Zeros and NaN are their own sign."""
    return elementwise(lambda v: (v > 0).where(1, (v < 0).where(-1, v)), x)


@operator(since=9)
def IsNaN(x: Tensor) -> Tensor:
    return x.ne(x)


@operator(since=10)
def IsInf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return elementwise(lambda v: v.eq(-math.inf) & bool(detect_negative) | v.eq(math.inf) & bool(detect_positive), x)


@operator()
def Clip(x: Tensor, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38) -> Tensor:
    return x.clamp(min, max)


@operator("Clip", since=11)
def clip_to_inputs(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    x = x if low is None else x.maximum(scalar(low, "min"))
    return x if high is None else x.minimum(scalar(high, "max"))
