"""Reads a serialized model without its weights.

Protobuf would copy every weight into the parsed message, and stops at 2 GB. So the wire format is scanned first, and
each large `raw_data` is replaced by a reference to where it lies, in the form of external data.
"""

from __future__ import annotations

import os
from typing import BinaryIO

from google.protobuf.message import DecodeError
from onnx import AttributeProto, ModelProto, TensorProto

from tilewright.compiler.frontend import limits
from tilewright.compiler.frontend.storage import OWN_FILE

_LARGE = 4096  # Smaller fields are copied unopened.
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
_LISTS = (AttributeProto.FLOATS_FIELD_NUMBER, AttributeProto.INTS_FIELD_NUMBER, AttributeProto.STRINGS_FIELD_NUMBER)

# For each message, the fields that can lead to a tensor, by number.
_LEADS_TO = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


def parse_without_weights(stream: BinaryIO, size: int) -> ModelProto:
    """Raises `DecodeError`."""
    model: ModelProto = ModelProto.FromString(_message(stream, size, "model", 0))
    return model


def _message(stream: BinaryIO, end: int, kind: str, depth: int) -> bytes:
    if depth > 3 * (limits.NESTING + 2):  # A subgraph is three messages below its parent.
        raise DecodeError("nested too deeply")
    parts, reference = [], b""
    while stream.tell() < end:
        key = _read_varint(stream)
        number, encoding = divmod(key, 8)
        if number == 0 or encoding not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise DecodeError("no such field")
        if kind == "attribute" and number in _LISTS:  # It holds no tensor then, and may have millions of fields.
            parts += [_varint(key), stream.read(max(end - stream.tell(), 0))]
            break
        if encoding != _DELIMITED:
            content = (
                _varint(_read_varint(stream)) if encoding == _VARINT else stream.read(8 if encoding == _FIXED64 else 4)
            )
            parts += [_varint(key), content]
            continue
        length = _read_varint(stream)
        start = stream.tell()
        if start + length > end:
            raise DecodeError("truncated")
        if length > _LARGE and kind == "tensor" and number == _RAW_DATA:
            reference = _reference(start, length)
            stream.seek(length, os.SEEK_CUR)
            continue
        inner = _LEADS_TO[kind].get(number) if length > _LARGE else None
        content = _message(stream, start + length, inner, depth + 1) if inner else stream.read(length)
        parts += [_varint(key), _varint(len(content)), content]
    if stream.tell() != end:
        raise DecodeError("truncated")
    return b"".join([*parts, reference])


def _reference(offset: int, length: int) -> bytes:
    """Fields to append to a tensor: protobuf merges messages that follow each other."""
    tensor = TensorProto(data_location=TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    serialized: bytes = tensor.SerializeToString()
    return serialized


def _read_varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("truncated")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
