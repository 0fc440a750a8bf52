"""Tensors as arrays and arrays as tensors, over the same memory."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np
import torch

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array

_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # PyTorch does not know this type, so it crosses as 16-bit integers.
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.uint16, torch.uint32, torch.uint64)


def as_array(tensor: torch.Tensor) -> Array:
    if tensor.dtype is torch.bfloat16:
        bits: Array = as_array(tensor.view(torch.int16)).view(_BFLOAT16)
        return bits
    return tensor.numpy(force=True)


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def blank(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """One to trace with. Tracing reads no data, and would take a tensor that is passed twice for a single input."""
    with torch.inference_mode(False):
        return torch.empty(shape, dtype=dtype)


def memory_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """Its axes from the outermost in memory to the innermost. None if they are in that order as they stand."""
    order = tensor.dim_order()
    return None if order == tuple(range(tensor.ndim)) else order


def require_plain(tensor: torch.Tensor, what: str) -> None:
    if tensor.device.type != "cpu":
        raise InputError(f"{what} is on the device '{tensor.device}', and Tilewright runs on the CPU", '.to("cpu")')
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise InputError(f"{what} is sparse or nested, and Tilewright takes only dense tensors", "a dense tensor")
    if tensor.dtype not in (*_FLOATS, *_INTEGERS, torch.bool):
        raise InputError(
            f"{what} is of the type {tensor.dtype}, which is not supported", "a real float or integer type"
        )
