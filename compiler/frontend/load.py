"""From a path, bytes or a `ModelProto` to a validated `OnnxModel`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError, Message
from onnx import ModelProto, TensorProto

from tilewright.base.errors import InputError, ModelError
from tilewright.compiler.frontend import custom, foreign
from tilewright.compiler.frontend.convert import Converter, NodeContext, closed, opsets_of, text
from tilewright.compiler.frontend.model import Body, structure_of
from tilewright.compiler.frontend.storage import ByteSource, Origin, Storage, open_storage, overwritten
from tilewright.compiler.frontend.weights import Initializers
from tilewright.compiler.frontend.wire import OWN_FILE, parse_without_weights
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.term import cached
from tilewright.compiler.plain import Codec
from tilewright.compiler.ports import Declaration, Port
from tilewright.compiler.runtime import cache

# Another version of ONNX may define functions by other bodies.
ONNX_VERSION: str = onnx.__version__

__all__ = ["ModelSource", "OnnxModel", "external_files", "load", "outline"]

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"


@dataclass(frozen=True)
class Header:
    """What is known of a model without its nodes. `structure` is a digest of the graph without its weights' values."""

    graph_name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Declaration, ...]
    opsets: Mapping[str, int]
    structure: str


class OnnxModel:
    """`read_body` is called when the nodes are first needed, which a start from the cache never does."""

    def __init__(self, name: str, header: Header, origin: Origin, read_body: Callable[[], Body]) -> None:
        self.name, self.origin, self._read_body = name or header.graph_name or "model", origin, read_body
        self.inputs, self.outputs = header.inputs, header.outputs
        self.opsets, self.structure = header.opsets, header.structure

    @cached
    def body(self) -> Body:
        return self._read_body()


_CODEC = Codec(Header, Port, Declaration, DType)


def load(source: ModelSource, operators: custom.Definitions | None = None) -> OnnxModel:
    """Large weights stay where they are, in the file or the bytes, until something needs their content.

    `operators` are the users' own. Left out, they are those that this process has registered.
    """
    operators = custom.registered() if operators is None else operators
    if isinstance(source, ModelProto):
        return _from_proto(source, operators)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_storage(ByteSource(bytes(source)), None, operators)
    if not isinstance(source, str | os.PathLike):
        kinds = "a path, bytes, an onnx.ModelProto, a torch.nn.Module or a kernel"
        raise InputError(f"a model is {kinds}, not {type(source).__name__}", foreign.how_to_export(source))
    path = Path(os.fsdecode(source))
    with _reading(path):
        return _from_storage(open_storage(path), path, operators)


def outline(source: ModelSource) -> ModelProto:
    """The model as ONNX has it, unchecked. Large weights may be left out, and external data need not exist."""
    if isinstance(source, ModelProto):
        return source
    if not isinstance(source, str | os.PathLike):
        return _parse(ByteSource(bytes(source)), None)
    path = Path(os.fsdecode(source))
    with _reading(path):
        return _parse(open_storage(path), path)


def external_files(path: Path) -> list[str]:
    """The locations of a model's external data, as it spells them."""
    external = (tensor for tensor in _tensors_in(outline(path)) if tensor.data_location == TensorProto.EXTERNAL)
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


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.is_dir():
            foreign.refuse_folder(path)
        yield
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model '{path}': {getattr(error, 'strerror', error)}") from None


def _from_proto(proto: ModelProto, operators: custom.Definitions) -> OnnxModel:
    """Through its bytes, which the caller cannot change later. One that has none, being over 2 GB, is never cached."""
    with suppress(EncodeError, ValueError, DecodeError):
        content = ByteSource(proto.SerializeToString())
        return _remembered(content, None, operators, lambda: parse_without_weights(content.stream(), content.size))
    header, body = _convert(proto, Initializers(), operators)
    return OnnxModel("", header, Origin((), None), lambda: body)


def _from_storage(storage: Storage, path: Path | None, operators: custom.Definitions) -> OnnxModel:
    return _remembered(storage, path, operators, functools.partial(_parse, storage, path))


def _remembered(
    storage: Storage, path: Path | None, operators: custom.Definitions, parse: Callable[[], ModelProto]
) -> OnnxModel:
    """A model whose very bytes were found valid before is parsed only when its nodes are needed."""
    weights, own, name = Initializers(storage, path), storage.digest(), path.stem if path else ""
    # A changed definition makes another model, so the definitions count among its bytes.
    defined = [ByteSource(custom.digest(operators).encode())] if operators else []
    key = cache.digest(cache.WHOLE_FINGERPRINT, ONNX_VERSION, own, custom.digest(operators))

    def origin_now() -> Origin:
        files = [*weights.files.values(), *defined]
        return Origin(files, " ".join([own, *(external.digest() for external in files[1:])]))

    def read_body() -> Body:
        if not origin.is_unchanged():
            raise overwritten(f"'{path}' or its external data")
        return _convert(parse(), weights, operators)[1]

    if (stored := cache.CODE.read(key)) is not None:
        header, locations, digest = _CODEC.decode(stored)
        with suppress(OperandError):  # Parsing says which tensor lacks its file.
            for location in locations:
                weights.file(location)
            if (origin := origin_now()).digest == digest:
                return OnnxModel(name, header, origin, read_body)
    header, body = _convert(parse(), weights, operators)
    if (origin := origin_now()).is_unchanged():
        cache.CODE.put(key, _CODEC.encode((header, list(weights.files), origin.digest)))
    return OnnxModel(name, header, origin, lambda: body)


def _parse(storage: Storage, path: Path | None) -> ModelProto:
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


def _convert(proto: ModelProto, weights: Initializers, operators: custom.Definitions) -> tuple[Header, Body]:
    if not proto.graph.output:
        raise ModelError("the model has no outputs")
    opsets = opsets_of(proto.opset_import)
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
    return Header(text(proto.graph.name), inputs, outputs, dict(opsets), structure_of(body, opsets)), body
