"""ONNX's tensors as constants. Everything is checked at once, and the content is read when it is needed."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper

from tilewright.compiler.frontend import limits
from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.storage import ByteSource, Storage, open_external
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.evaluate import evaluate
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, lazy_constant

_NIBBLES = (DType.I4, DType.U4)
_FIELD_TYPES = {"float_data": "f4", "double_data": "f8", "int32_data": "i4", "int64_data": "i8", "uint64_data": "u8"}


class Initializers:
    """Reads the tensors of one model, whose file is at `path`. Raises `OperandError` for invalid ones."""

    def __init__(self, files: Mapping[str, Storage] | None = None, path: Path | None = None) -> None:
        self.path = path
        self.files = dict(files or {})  # By location.

    def dense(self, proto: TensorProto) -> Tensor:
        dtype, shape = element_type(proto.data_type), tuple(proto.dims)
        limits.check_tensor(dtype, shape)
        count = math.prod(shape)
        needed = (count + 1) // 2 if dtype in _NIBBLES else count * dtype.size
        if proto.data_location == TensorProto.EXTERNAL:
            storage, offset, length = self._external(proto, needed)
        else:
            storage = ByteSource(proto.raw_data or _typed_content(proto, dtype))
            offset, length = 0, storage.size
        if length != needed:
            raise OperandError(f"it holds {length} bytes, but {dtype.value} of shape {list(shape)} takes {needed}")
        return lazy_constant(dtype, shape, lambda: _decode(storage.read(offset, length), dtype, count).reshape(shape))

    def sparse(self, proto: SparseTensorProto) -> Tensor:
        values, indices = evaluate(self.dense(proto.values)), evaluate(self.dense(proto.indices))
        dtype, shape = DType.of(values.dtype), tuple(proto.dims)
        limits.check_tensor(dtype, shape)
        if (
            values.ndim != 1
            or indices.dtype != np.int64
            or indices.shape not in (values.shape, (len(values), len(shape)))
        ):
            raise OperandError("its sparse indices do not match its values")
        grid = shape if indices.ndim == 2 else (math.prod(shape),)
        places = indices.reshape(len(values), len(grid))
        if (places < 0).any() or (places >= grid).any():
            raise OperandError(f"it has a sparse index outside its shape {list(shape)}")

        def load() -> Array:
            whole = np.zeros(grid, dtype.numpy)
            whole[tuple(places.T)] = values
            return whole.reshape(shape)

        return lazy_constant(dtype, shape, load)

    def file(self, location: str) -> Storage:
        if location not in self.files:
            try:
                self.files[location] = open_external(self.path, location)
            except ValueError as error:
                raise OperandError(str(error)) from None
        return self.files[location]

    def _external(self, proto: TensorProto, needed: int) -> tuple[Storage, int, int]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = os.fsdecode(entries.get("location", ""))
        storage = self.file(location)
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
        except ValueError:
            raise OperandError("the offset or length of its external data is not a number") from None
        if not 0 <= offset <= offset + length <= storage.size:
            raise OperandError(
                f"bytes {offset} to {offset + length} lie outside {location!r}, which has {storage.size}"
            )
        return storage, offset, length


def _typed_content(proto: TensorProto, dtype: DType) -> bytes:
    """What `raw_data` would hold. Narrow types are stored as the low bits of wider integers."""
    field = helper.tensor_dtype_to_field(proto.data_type)
    values = np.array(getattr(proto, field), _FIELD_TYPES[field])
    return (values if values.itemsize == dtype.size else values.astype(f"u{dtype.size}")).tobytes()


def _decode(content: Array, dtype: DType, count: int) -> Array:
    if dtype in _NIBBLES:
        elements = np.empty(2 * len(content), np.uint8)
        np.bitwise_and(content, 15, out=elements[0::2])
        np.right_shift(content, 4, out=elements[1::2])
        return elements[:count].view(dtype.numpy)
    if dtype is DType.BOOL:
        return content.astype(bool)  # Generated code relies on a boolean being exactly 0 or 1.
    return np.require(content.view(dtype.numpy), requirements="A")
