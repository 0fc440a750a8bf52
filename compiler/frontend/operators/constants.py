"""Operators that compute nothing: constants, identities and optionals. An optional is its content, or None."""

from __future__ import annotations

from tilewright.compiler.frontend.model import Value
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant


@operator()
def Constant(**attributes: Tensor | float | str | tuple[float | str, ...]) -> Tensor:
    if len(attributes) != 1:
        raise OperandError(f"it needs exactly one value, but has {len(attributes)}")
    ((name, value),) = attributes.items()
    if "string" in name:
        raise OperandError("the type string is not supported")
    return value if isinstance(value, Tensor) else constant(value, DType.F32 if "float" in name else DType.I64)


@operator()
def Identity(x: Value) -> Value:
    return x


@operator(since=15)
def Optional(x: Value = None, *, type: None = None) -> Value:
    return x


@operator(since=15)
def OptionalHasElement(x: Value = None) -> Tensor:
    return constant(x is not None)


@operator(since=15)
def OptionalGetElement(x: Value) -> Value:
    if x is None:
        raise OperandError("the optional holds no value")
    return x
