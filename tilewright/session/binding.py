"""Tensors in memory that the caller owns, and their binding to a session's inputs and outputs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import require_known
from tilewright.session.errors import translated

# ONNX's names for element types, by its numbers from 1 on, as far as NumPy has them.
_ONNX_NAMES = "float uint8 int8 uint16 int16 int32 int64 string bool float16 double uint32 uint64".split()  # noqa: SIM905
_NUMPY_NAMES = [{"float": "float32", "double": "float64", "string": "object"}.get(name, name) for name in _ONNX_NAMES]


class OrtValue:
    """A tensor, which shares its memory with the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return 1 + _NUMPY_NAMES.index(self._array.dtype.name)

    def data_type(self) -> str:
        return f"tensor({_ONNX_NAMES[self.element_type() - 1]})"

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._array is not None

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def update_inplace(self, np_arr: Any) -> None:
        np.copyto(self._array, np.reshape(np_arr, self._array.shape), casting="no")


class IOBinding:
    """Bound memory is read and written by each run, so it must outlive them."""

    def __init__(self, session: Any) -> None:
        self._input_names = [each.name for each in (*session.get_inputs(), *session.get_overridable_initializers())]
        self._output_names = [each.name for each in session.get_outputs()]
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Array | None] = {}  # None for one that each run allocates.
        self.results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.inputs[_known(name, self._input_names, "input")] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.outputs[_known(name, self._output_names, "output")] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        array = None if buffer_ptr is None else _array_at(buffer_ptr, element_type, shape)
        self.outputs[_known(name, self._output_names, "output")] = array

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order in which they were bound."""
        return [OrtValue(result) for result in self.results]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [None if result is None else result.copy() for result in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs = {}

    def clear_binding_outputs(self) -> None:
        self.outputs, self.results = {}, []

    def synchronize_inputs(self) -> None:
        """There is no other device to wait for."""

    synchronize_outputs = synchronize_inputs


def _array_at(address: int, element_type: Any, shape: Sequence[int] | None) -> Array:
    if element_type is None or shape is None or min(shape, default=0) < 0:
        raise translated(InputError("a buffer needs its `element_type` and its `shape`"))
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise translated(InputError("the address of a buffer is 0"))
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address) if size else None)  # type: ignore[arg-type]


def _dtype(element_type: Any) -> np.dtype[Any]:
    """From NumPy's type, or ONNX's number."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if not 1 <= element_type <= len(_NUMPY_NAMES):
        raise translated(InputError(f"the element type {element_type} cannot be bound by its number", "a NumPy type"))
    return np.dtype(_NUMPY_NAMES[element_type - 1])


def _known(name: str, names: Collection[str], kind: str) -> str:
    try:
        require_known([name], names, kind)
    except InputError as error:
        raise translated(error) from None
    return name


def _require_cpu(device_type: str) -> None:
    if device_type != "cpu":
        raise translated(InputError(f"Tilewright has no device {device_type!r}", '"cpu"'))
