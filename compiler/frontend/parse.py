"""From a model's bytes to its validated nodes. A warm start does without this, and so without ONNX."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from google.protobuf.message import DecodeError, Message
from onnx import ModelProto, TensorProto, numpy_helper

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend import custom, foreign
from tilewright.compiler.frontend.convert import Converter, NodeContext, closed, opsets_of, text
from tilewright.compiler.frontend.element_types import DTYPES, type_name
from tilewright.compiler.frontend.labels import take_labels
from tilewright.compiler.frontend.model import Body, structure_of
from tilewright.compiler.frontend.registry import ML
from tilewright.compiler.frontend.schemas import NEWEST_OPSET
from tilewright.compiler.frontend.storage import OWN_FILE, ByteSource, Storage
from tilewright.compiler.frontend.weights import Initializers
from tilewright.compiler.frontend.wire import parse_without_weights
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Declaration, Header


def outline(storage: Storage, path: Path | None) -> ModelProto:
    """The model as ONNX has it, unchecked. Large weights are left out, and external data need not exist."""
    what = f"'{path}'" if path else "the model"
    if not storage.size:
        raise ModelError(f"{what} is empty", "download or export it again")
    try:
        with storage.stream() as stream:
            proto = parse_without_weights(stream, storage.size)
        if proto.HasField("graph"):
            return proto
    except DecodeError:
        pass
    foreign.refuse_by_content(storage.read(0, min(storage.size, foreign.START_BYTES)).tobytes(), what)
    if path is not None:
        foreign.refuse_by_name(path, what)
    raise ModelError(f"{what} is not an ONNX model, or is truncated or damaged", "download or export it again")


def convert(proto: ModelProto, weights: Initializers, operators: custom.Definitions) -> tuple[Header, Body]:
    if not proto.graph.output:
        raise ModelError("the model has no outputs")
    opsets = opsets_of(proto.opset_import)
    labels = {}
    if ML in opsets:
        labels = take_labels(proto.graph)
        opsets = {
            "": NEWEST_OPSET,
            **opsets,
            ML: max(opsets[ML], 2),
        }  # For the Identity and LabelEncoder that it writes.
    converter = Converter(weights, proto.functions, operators)
    body = converter.graph(proto.graph, NodeContext(opsets))
    converter.refuse_unsupported()
    closed(body)
    for untyped in set(body.inputs) - set(body.declared):
        raise ModelError(f"the input {untyped!r} has no type")
    inputs = tuple(body.declared[port] for port in body.inputs)
    outputs = tuple(body.declared.get(port, Declaration(port, None, None)) for port in dict.fromkeys(body.outputs))
    for port in inputs:
        if port.has_default and (port.kind != "tensor" or body.constants[port.name].dtype is not port.dtype):
            raise ModelError(f"the input {port.name!r} and its initializer have different types")
    name, structure = text(proto.graph.name), structure_of(body, opsets)
    return Header(name, inputs, outputs, body.outputs, tuple(body.constants), dict(opsets), structure, labels), body


def replace_initializers(proto: ModelProto, arrays: Mapping[str, Array]) -> dict[str, Storage]:
    """Makes the initializers of these names external data, and gives its files. Other names are passed over."""
    files: dict[str, Storage] = {}
    for tensor in proto.graph.initializer:
        if (array := arrays.get(tensor.name)) is None:
            continue
        dtype, shape = DTYPES.get(tensor.data_type), list(tensor.dims)
        if dtype is None or (array.dtype, list(array.shape)) != (dtype.numpy, shape):
            declared = f"{type_name(tensor.data_type)}{shape}"
            raise InputError(f"the initializer {tensor.name!r} is {declared}, but got {array.dtype}{list(array.shape)}")
        location = f"{OWN_FILE}{len(files)}"
        tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape))
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        files[location] = ByteSource(numpy_helper.from_array(array).raw_data)
    return files


def external_locations(proto: ModelProto) -> list[str]:
    external = (tensor for tensor in _tensors_in(proto) if tensor.data_location == TensorProto.EXTERNAL)
    entries = ({entry.key: entry.value for entry in tensor.external_data} for tensor in external)
    return sorted({os.fsdecode(each.get("location", OWN_FILE)) for each in entries} - {OWN_FILE})


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(inner)
