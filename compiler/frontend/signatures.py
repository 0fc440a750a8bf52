"""Fits a node to the Python signature of its operator. Outside ONNX's own domain, that is the only schema there is."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Mapping, Sequence

from onnx import AttributeProto

from tilewright.compiler.frontend.model import Value
from tilewright.compiler.frontend.registry import Builder
from tilewright.compiler.frontend.schemas import OperandTypeError, check_attribute_type
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor

_SINGLE = {
    "int": AttributeProto.INT,
    "bool": AttributeProto.INT,
    "float": AttributeProto.FLOAT,
    "str": AttributeProto.STRING,
}
_PLURAL = {"int": AttributeProto.INTS, "float": AttributeProto.FLOATS, "str": AttributeProto.STRINGS}


class OperatorSignature:
    """Its checks raise `OperandError`."""

    def __init__(self, builder: Builder) -> None:
        parameters = inspect.signature(builder).parameters.values()
        self.inputs = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self.keywords = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self.takes_any_input = any(p.kind == p.VAR_POSITIONAL for p in parameters)
        self.takes_any_attribute = any(p.kind == p.VAR_KEYWORD for p in parameters)

    def padded(self, inputs: tuple[str, ...], attributes: Mapping[str, object]) -> tuple[str, ...]:
        """The inputs, with an absent one for each further parameter that nothing else fills."""
        if len(inputs) > len(self.inputs) and not self.takes_any_input:
            raise OperandError(f"it has {len(inputs)} inputs, but at most {len(self.inputs)} are supported")
        filled = {p.name for p in self.inputs[: len(inputs)]}
        for name in attributes:
            if name in filled or (name not in self.keywords and not self.takes_any_attribute):
                raise OperandError(f"its attribute {name!r} is not supported")
        for name, p in self.keywords.items():
            if p.kind == p.KEYWORD_ONLY and p.default is p.empty and name not in attributes:
                raise OperandError(f"its attribute {name!r} is required")
        rest = self.inputs[len(inputs) :]
        return (*inputs, *["" for p in rest if p.default is p.empty and p.name not in attributes])

    def check_attributes(self, attributes: Mapping[str, AttributeProto]) -> None:
        for name, attribute in attributes.items():
            if name in self.keywords:
                words = re.findall(r"\w+", str(self.keywords[name].annotation).replace("Ints", "tuple[int]"))
                table = _PLURAL if {"tuple", "Sequence"} & set(words) else _SINGLE
                if allowed := [table[word] for word in words if word in table]:
                    check_attribute_type(attribute, allowed)
                elif words[0] == "Tensor":
                    check_attribute_type(attribute, [AttributeProto.TENSOR])

    def check_types(self, values: Sequence[Value]) -> None:
        for p, value in zip(self.inputs, values, strict=False):
            if not isinstance(value, Tensor) and (value is not None or p.annotation == "Tensor"):
                raise OperandTypeError(f"its input {p.name!r} must be a tensor")


signature_of = functools.cache(OperatorSignature)
