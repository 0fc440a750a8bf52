"""From a path, bytes or a `ModelProto` to a validated `Model`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from tilewright.compiler.errors import InputError, ModelError
from tilewright.compiler.frontend.convert import Context, Converter, closed, opsets_of, text
from tilewright.compiler.frontend.model import Declaration, Model, Port
from tilewright.compiler.frontend.storage import Memory, Storage, open_storage
from tilewright.compiler.frontend.weights import Weights
from tilewright.compiler.frontend.wire import parse_without_weights

__all__ = ["Model", "ModelSource", "Port", "load"]

ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | ModelProto"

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
        return _model(source, Weights(), "")
    if isinstance(source, bytes | bytearray | memoryview):
        content = Memory(bytes(source))
        return _model(_parse(content, "the model"), Weights(content), "")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    path = Path(os.fsdecode(source))
    try:
        storage = open_storage(path)
        proto = _parse(storage, f"'{path}'")
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read the model '{path}': {getattr(error, 'strerror', error)}") from None
    return _model(proto, Weights(storage, path), path.stem)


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


def _model(proto: ModelProto, weights: Weights, name: str) -> Model:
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
    return Model(name or text(proto.graph.name) or "model", inputs, outputs, opsets, body)
