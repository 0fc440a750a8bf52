"""What a model says of itself, in ONNX's own words. None of it matters to the compiler."""

from __future__ import annotations

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass

from onnx import ModelProto, TensorShapeProto, TypeProto, ValueInfoProto, checker, shape_inference

from tilewright.compiler.frontend.convert import text
from tilewright.compiler.frontend.element_types import type_name

_NO_VERSION = 2**63 - 1  # What ONNX Runtime reports for a model that states none.


@dataclass(frozen=True)
class ValueInfo:
    """`type` is spelled like "tensor(float)". A free dimension is its name, or None if it has none."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class Metadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Description:
    inputs: dict[str, ValueInfo]
    outputs: dict[str, ValueInfo]
    metadata: Metadata


def describe(proto: ModelProto) -> Description:
    """Where the model leaves an output's type or shape open, ONNX's inference fills in what it can."""
    graph = proto.graph
    with suppress(shape_inference.InferenceError, checker.ValidationError, ValueError):
        graph = shape_inference.infer_shapes(proto).graph
    declared = (*proto.graph.input, *proto.graph.output, *proto.graph.value_info)
    names = {dim.dim_param for info in declared for dim in info.type.tensor_type.shape.dim}
    metadata = Metadata(
        producer_name=text(proto.producer_name),
        graph_name=text(graph.name),
        domain=text(proto.domain),
        description=text(proto.doc_string),
        graph_description=text(graph.doc_string),
        version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={text(entry.key): text(entry.value) for entry in proto.metadata_props},
    )
    return Description(_by_name(graph.input, names), _by_name(graph.output, names), metadata)


def _by_name(infos: Iterable[ValueInfoProto], names: Container[str]) -> dict[str, ValueInfo]:
    described = (
        ValueInfo(text(info.name), _spelled(info.type), [_extent(dim, names) for dim in _shape(info.type).dim])
        for info in infos
    )
    return {info.name: info for info in described}


def _shape(of: TypeProto) -> TensorShapeProto:
    return _shape(of.optional_type.elem_type) if of.HasField("optional_type") else of.tensor_type.shape


def _extent(dim: TensorShapeProto.Dimension, names: Container[str]) -> int | str | None:
    """Inference makes up names for the sizes that it does not know. Only the model's own `names` are kept."""
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return text(dim.dim_param) if dim.dim_param and dim.dim_param in names else None


def _spelled(of: TypeProto) -> str:
    match of.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_spelled(of.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_spelled(of.optional_type.elem_type)})"
    return f"tensor({type_name(of.tensor_type.elem_type)})"
