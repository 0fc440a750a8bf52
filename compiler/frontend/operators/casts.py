"""Changes of element type."""

from __future__ import annotations

from tilewright.compiler.frontend.element_types import element_type
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor

_NIBBLES = (DType.I4, DType.U4)


@operator(since=6)
def Cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` apply to 8-bit floats alone."""
    return _converted(x, element_type(to))


@operator(since=15)
def CastLike(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return _converted(x, like.dtype)


def _converted(x: Tensor, dtype: DType) -> Tensor:
    """A float that a nibble cannot hold becomes 0. ONNX leaves that open, but its reference and its tests do so."""
    if x.dtype.is_float and dtype in _NIBBLES:
        x = ((x > dtype.lowest - 1) & (x < dtype.highest + 1)).where(x, 0)
    return x.converted(dtype)


@operator(since=26)
def BitCast(x: Tensor, *, to: int) -> Tensor:
    dtype = element_type(to)
    if _bits(dtype) != _bits(x.dtype):
        raise OperandError(f"cannot read the bits of {x.dtype.value} as {dtype.value}: their widths differ")
    if dtype in _NIBBLES:
        return x.cast(dtype)
    # A boolean in memory is 0 or 1, whatever byte it came from.
    return x.ne(0) if dtype is DType.BOOL else x.cast(dtype) if x.dtype is DType.BOOL else x.bitcast(dtype)


def _bits(dtype: DType) -> int:
    return 4 if dtype in _NIBBLES else 8 * dtype.size
