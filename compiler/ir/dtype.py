"""Element types."""

from __future__ import annotations

from enum import Enum
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


class DType(Enum):
    """An element type, valued by its NumPy name. Booleans and 4-bit integers take a byte each."""

    BOOL = "bool"
    I4 = "int4"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U4 = "uint4"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    __hash__ = object.__hash__  # Enum's own runs in Python, and every term hashes its type.

    @staticmethod
    def of(dtype: DTypeLike) -> DType:
        return _from_numpy(np.dtype(dtype))

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self in (DType.I4, DType.U4, DType.BF16):
            # This teaches NumPy their names. It takes half a second, in every worker, and few models have these types.
            import ml_dtypes  # noqa: F401, PLC0415
        dtype: np.dtype[Any] = np.dtype(self.value)
        return dtype

    @cached_property
    def size(self) -> int:
        """Bytes of storage for one element."""
        return self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def is_signed(self) -> bool:
        return self.value.startswith("int")

    @cached_property
    def widened(self) -> DType:
        """The type that arithmetic runs in: CPUs store half floats and nibbles, but do not compute on them."""
        wider = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.I4: DType.I8, DType.U4: DType.U8}
        return wider.get(self, self)

    @cached_property
    def lowest(self) -> int | float:
        return -np.inf if self.is_float else -self.highest - 1 if self.is_signed else 0

    @cached_property
    def highest(self) -> int | float:
        if self.is_integer:
            return (1 << int(self.name[1:]) - self.is_signed) - 1
        return np.inf if self.is_float else True

    def __str__(self) -> str:
        return self.name.lower()


@cache  # NumPy works out a type's name anew each time, in Python.
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return DType(dtype.name)
