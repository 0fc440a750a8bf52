"""Works out a model's `Description`."""

from __future__ import annotations

from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NoReturn

from onnx import TensorShapeProto, TypeProto, ValueInfoProto, checker, shape_inference

from tilewright.base.errors import InputError, TilewrightError
from tilewright.compiler.frontend.convert import text
from tilewright.compiler.frontend.element_types import CODES, type_name
from tilewright.compiler.frontend.load import OnnxModel
from tilewright.compiler.frontend.metadata import Description, Metadata, ValueInfo
from tilewright.compiler.frontend.trace import TensorType, trace
from tilewright.compiler.ir import guards
from tilewright.compiler.ir.dim import Dim, Symbol
from tilewright.compiler.ir.graph import Tensor

_NO_VERSION = 2**63 - 1  # What ONNX Runtime reports for a model that states none.
_UNTYPED = "tensor(undefined)"
_SOME_SIZE = 64


def describe(model: OnnxModel) -> Description:
    """Where the model leaves an output's type or shape open, ONNX's inference fills in what it can."""
    proto = model.outline()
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
    outputs = _by_name(graph.output, names)
    if untyped := {name for name, output in outputs.items() if output.type == _UNTYPED}:  # From users' own kernels.
        outputs |= {name: output for name, output in _traced_outputs(model).items() if name in untyped}
    return Description(_by_name(graph.input, names), outputs, metadata)


def _traced_outputs(model: OnnxModel) -> dict[str, ValueInfo]:
    """Empty if the trace needs data. An input of unknown rank gets one axis, and the outputs then get no shapes."""
    ports = [port for port in model.inputs if port.kind == "tensor" and not port.has_default]
    has_ranks = all(port.shape is not None for port in ports)
    names = {extent for port in ports for extent in port.shape or ()}

    def size(extent: int | str | None, place: str) -> Dim:
        return extent if isinstance(extent, int) else guards.free_size(extent or place, _SOME_SIZE)

    def spelled(extent: Dim) -> int | str | None:
        name = extent.name if isinstance(extent, Symbol) and extent.name in names else None
        return extent if isinstance(extent, int) else name

    def refuse(_: object) -> NoReturn:
        raise InputError("there is no data")

    with suppress(TilewrightError, guards.UndecidableError), guards.recording():
        inputs = {}
        for port in ports:
            shape = enumerate((None,) if port.shape is None else port.shape)
            inputs[port.name] = TensorType(port.dtype, tuple(size(e, f"{port.name}.{axis}") for axis, e in shape))
        return {
            name: ValueInfo(name, f"tensor({type_name(CODES[y.dtype])})", [*map(spelled, y.shape)] if has_ranks else [])
            for name, y in trace(model, inputs, refuse).outputs.items()
            if isinstance(y, Tensor)
        }
    return {}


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
        case "map_type":
            return f"map({type_name(of.map_type.key_type)},{_spelled(of.map_type.value_type)})"
        case "optional_type":
            return f"optional({_spelled(of.optional_type.elem_type)})"
    return f"tensor({type_name(of.tensor_type.elem_type)})"
