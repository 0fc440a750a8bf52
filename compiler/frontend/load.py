"""From a path, bytes or a `ModelProto` to a validated `Model`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from tilewright.compiler.backend import cache
from tilewright.compiler.errors import InputError, ModelError
from tilewright.compiler.frontend.convert import Context, Converter, closed, opsets_of, text
from tilewright.compiler.frontend.model import Body, Declaration, Header, Model, Port, structure_of
from tilewright.compiler.frontend.storage import Memory, Origin, Storage, open_storage, overwritten
from tilewright.compiler.frontend.weights import Weights
from tilewright.compiler.frontend.wire import parse_without_weights
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.plain import Codec

# Another version of ONNX may define functions by other bodies.
ONNX_VERSION: str = onnx.__version__

__all__ = ["Model", "ModelSource", "Port", "load"]

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"

_CODEC = Codec(Header, Port, Declaration, DType)
_LFS_POINTER = b"version https://git-lfs"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as PyTorch's checkpoints are",
    b"\x1f\x8b": "compressed with gzip",
    b"GGUF": "a GGUF file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"<": "a web page",
}


def load(source: ModelSource) -> Model:
    """Large weights stay where they are, in the file or the bytes, until something needs their content."""
    if isinstance(source, ModelProto):
        return _from_proto(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_storage(Memory(bytes(source)), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    try:
        return _from_storage(open_storage(path), path)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model '{path}': {getattr(error, 'strerror', error)}") from None


def _from_proto(proto: ModelProto) -> Model:
    """Through its bytes, which the caller cannot change later. One that has none, being over 2 GB, is never cached."""
    with suppress(EncodeError, ValueError, DecodeError):
        content = Memory(proto.SerializeToString())
        return _remembered(content, None, lambda: parse_without_weights(content.stream(), content.size))
    header, body = _convert(proto, Weights())
    return Model("", header, Origin((), None), lambda: body)


def _from_storage(storage: Storage, path: Path | None) -> Model:
    return _remembered(storage, path, functools.partial(_parse, storage, f"'{path}'" if path else "the model"))


def _remembered(storage: Storage, path: Path | None, parse: Callable[[], ModelProto]) -> Model:
    """A model whose very bytes were found valid before is parsed only when its nodes are needed."""
    weights, own, name = Weights(storage, path), storage.digest(), path.stem if path else ""
    key = cache.digest(cache.WHOLE_FINGERPRINT, ONNX_VERSION, own)

    def origin_now() -> Origin:
        files = list(weights.files.values())
        return Origin(files, " ".join([own, *(external.digest() for external in files[1:])]))

    def read_body() -> Body:
        if not origin.is_unchanged():
            raise overwritten(f"'{path}' or its external data")
        return _convert(parse(), weights)[1]

    if (stored := cache.CODE.read(key)) is not None:
        header, locations, digest = _CODEC.decode(stored)
        with suppress(OperandError):  # Parsing says which tensor lacks its file.
            for location in locations:
                weights.file(location)
            if (origin := origin_now()).digest == digest:
                return Model(name, header, origin, read_body)
    header, body = _convert(parse(), weights)
    if (origin := origin_now()).is_unchanged():
        cache.CODE.put(key, _CODEC.encode((header, list(weights.files), origin.digest)))
    return Model(name, header, origin, lambda: body)


def _parse(storage: Storage, what: str) -> ModelProto:
    if not storage.size:
        raise ModelError(f"{what} is empty", "download or export it again")
    try:
        with storage.stream() as stream:
            proto = parse_without_weights(stream, storage.size)
        if proto.HasField("graph"):
            return proto
    except DecodeError:
        pass
    start = storage.read(0, min(storage.size, len(_LFS_POINTER))).tobytes()
    if start == _LFS_POINTER:
        raise ModelError(f"{what} is not an ONNX model but a Git LFS pointer to one", "git lfs pull")
    for magic, description in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ModelError(f"{what} is not an ONNX model: it looks like it is {description}", "give an .onnx file")
    raise ModelError(f"{what} is not an ONNX model, or is truncated or damaged", "download or export it again")


def _convert(proto: ModelProto, weights: Weights) -> tuple[Header, Body]:
    if not proto.graph.output:
        raise ModelError("the model has no outputs")
    opsets = opsets_of(proto.opset_import)
    converter = Converter(weights, proto.functions)
    body = converter.graph(proto.graph, Context(opsets))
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
