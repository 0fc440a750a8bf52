"""What ONNX specifies for its own operators: their attributes, inputs and types, and their definitions as functions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper, shape_inference

from tilewright.compiler.frontend.element_types import CODES, type_name
from tilewright.compiler.frontend.model import Value, tensors_in
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor

OLDEST_OPSET, NEWEST_OPSET = 7, defs.onnx_opset_version()

_Option = defs.OpSchema.FormalParameterOption
_TENSOR_TYPES = {dtype: f"tensor({type_name(code)})" for dtype, code in CODES.items()}


class OperandTypeError(OperandError):
    """The model is at fault, whatever its inputs are."""


class Schema:
    """One operator at one opset. Its checks raise `OperandError`."""

    def __init__(self, schema: defs.OpSchema, opset: int) -> None:
        self.native, self.opset = schema, opset
        self.inputs = [(formal, frozenset(formal.types)) for formal in schema.inputs]
        kinds: dict[str, Any] = {name: attribute.type for name, attribute in schema.attributes.items()}
        self.attributes: dict[str, int] = {name: kind.value for name, kind in kinds.items()}
        self.required = [name for name, attribute in schema.attributes.items() if attribute.required]
        self.has_variadic_outputs = schema.outputs[-1].option == _Option.Variadic

    @functools.cached_property
    def defaults(self) -> dict[str, AttributeProto]:
        return {name: a.default_value for name, a in self.native.attributes.items() if a.default_value.type}

    def check_node(
        self, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, AttributeProto]
    ) -> None:
        _check_count("input", len(inputs), self.native.min_input, self.native.max_input)
        _check_count("output", len(outputs), min(self.native.min_output, len(outputs) or 1), self.native.max_output)
        for name, (formal, _) in zip(inputs, self.inputs, strict=False):
            if not name and formal.option == _Option.Single:
                raise OperandError(f"its input {formal.name!r} is required")
        for name, attribute in attributes.items():
            if name not in self.attributes:
                raise OperandError(f"it has no attribute {name!r} in opset {self.opset}")
            check_attribute_type(attribute, [self.attributes[name]])
        for name in self.required:
            if name not in attributes:
                raise OperandError(f"its attribute {name!r} is required")

    def check_types(self, values: Sequence[Value]) -> None:
        bound: dict[str, str] = {}
        for position, value in enumerate(values):
            formal, allowed = self.inputs[min(position, len(self.inputs) - 1)]
            if not tensors_in(value):
                hollow = "optional(" if value is None else "seq("
                if not (value is None and formal.option == _Option.Optional) and not any(hollow in t for t in allowed):
                    raise OperandTypeError(f"its input {formal.name!r} must be a tensor")
                continue
            given = _TENSOR_TYPES[tensors_in(value)[0].dtype]
            given = given if isinstance(value, Tensor) else f"seq({given})"
            if given not in allowed and f"optional({given})" not in allowed:
                raise OperandTypeError(f"its input {formal.name!r} cannot be a {given} in opset {self.opset}")
            if formal.is_homogeneous and bound.setdefault(formal.type_str, given) != given:
                raise OperandTypeError(f"its inputs must have one type, but are {bound[formal.type_str]} and {given}")

    @functools.cached_property
    def function_opset(self) -> int | None:
        """The opset that its definition as a function is written in, if it has one."""
        versions = [*self.native.function_opset_versions, *self.native.context_dependent_function_opset_versions]  # type: ignore[attr-defined]
        return max((version for version in versions if version <= self.opset), default=min(versions, default=None))

    def function(self, node: bytes, values: Sequence[Value]) -> FunctionProto:
        """The definition of this serialized node for these inputs."""
        if self.function_opset in self.native.function_opset_versions:  # type: ignore[attr-defined]
            serialized = self.native.get_function_with_opset_version(self.function_opset)  # type: ignore[attr-defined]
        else:
            types = [_type_proto(value).SerializeToString() for value in values]
            build = self.native.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
            try:
                serialized = build(self.function_opset, node, types)
            except (RuntimeError, defs.SchemaError, shape_inference.InferenceError) as error:
                raise OperandError(str(error)) from None
        if not serialized:
            raise OperandError(f"ONNX does not define {NodeProto.FromString(node).op_type} for these operands")
        function: FunctionProto = FunctionProto.FromString(serialized)
        return function


def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    return _schema(domain, name, opset) if name.isidentifier() and domain.isascii() and 0 < opset < 2**31 else None


@functools.lru_cache(maxsize=4096)
def _schema(domain: str, name: str, opset: int) -> Schema | None:
    return Schema(defs.get_schema(name, opset, domain), opset) if defs.has(name, opset, domain) else None


def check_attribute_type(attribute: AttributeProto, allowed: Sequence[int]) -> None:
    if attribute.type not in allowed:
        expected, given = (AttributeProto.AttributeType.Name(kind).lower() for kind in (allowed[0], attribute.type))
        raise OperandError(f"its attribute {attribute.name!r} must be of type {expected}, not {given}")


def _check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        bound = f"needs at least {least}" if count < least else f"takes at most {most}"
        raise OperandError(f"it has {count} {what}{'s' * (count != 1)}, but {bound}")


def _type_proto(value: Value) -> TypeProto:
    if isinstance(value, Tensor):
        shape = [extent if isinstance(extent, int) else None for extent in value.shape]
        return helper.make_tensor_type_proto(CODES[value.dtype], shape)
    return helper.make_sequence_type_proto(_type_proto(value[0])) if value else TypeProto()
