"""ONNX's numbers for element types."""

from __future__ import annotations

from onnx import TensorProto, helper

from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError

CODES: dict[DType, int] = {dtype: helper.np_dtype_to_tensor_dtype(dtype.numpy) for dtype in DType}
DTYPES: dict[int, DType] = {code: dtype for dtype, code in CODES.items()}


def type_name(code: int) -> str:
    """As ONNX's schemas spell it."""
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def element_type(code: int) -> DType:
    if code not in DTYPES:
        raise OperandError(f"the type {type_name(code)} is not supported")
    return DTYPES[code]
