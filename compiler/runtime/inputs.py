"""Checks a call's inputs against what the model declares, before any native code sees them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.limits import require_memory

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Items:
    """The shapes of the tensors in a sequence."""

    shapes: tuple[Shape, ...]


# What a call gives for each of the model's inputs, in order: None for one that is left out.
Given = tuple[Shape | Items | None, ...]


class Reader:
    """Turns inputs into arrays that native code can take. Their shapes are checked later, once for each new set."""

    def __init__(self, ports: Iterable[Port]) -> None:
        self._ports = [(port.name, None if port.holds_sequence else port.dtype.numpy, port) for port in ports]
        self._names = {name: None for name, _, _ in self._ports}.keys()

    def read(self, inputs: Mapping[str, Any]) -> tuple[list[Array], Given]:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            example = ", ".join(f"{name!r}: array" for name, _, port in self._ports if not port.has_default)
            raise InputError(f"the inputs must be a dict of arrays, not a {type(inputs).__name__}", f"{{{example}}}")
        if not inputs.keys() <= self._names:
            require_known(inputs, self._names, "input")
        arrays: list[Array] = []
        given: list[Shape | Items | None] = []
        for name, dtype, port in self._ports:
            value = inputs.get(name)
            if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
                arrays.append(value)
                given.append(value.shape)
            else:
                converted, shapes = read_value(port, value)
                arrays += converted
                given.append(shapes)
        return arrays, tuple(given)


def read_value(port: Port, value: Any) -> tuple[list[Array], Shape | Items | None]:
    if value is None:
        return [], None
    if not port.holds_sequence:
        array = _as_array(port, value)
        if port.shape == () and array.shape == (1,):
            array = array.reshape(())
        return [array], array.shape
    if not isinstance(value, list | tuple):
        raise InputError(f"the input {port.name!r} is a sequence, but got a {type(value).__name__}", "a list of arrays")
    items = [_as_array(port, item) for item in value]
    return items, Items(tuple(item.shape for item in items))


def require_known(names: Iterable[object], known: Collection[str], kind: str) -> None:
    for name in names:
        if name not in known:
            import difflib  # noqa: PLC0415 - a start should not wait for it

            alike = difflib.get_close_matches(str(name), known, n=1)
            listed = ", ".join(map(repr, known)) or "none"
            raise InputError(
                f"the model has no {kind} named {name!r}; its {kind}s are: {listed}", repr(alike[0]) if alike else ""
            )


def _as_array(port: Port, value: Any) -> Array:
    wanted = port.dtype.numpy
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the input {port.name!r} cannot be read as an array: {error}") from None
    if type(value) in (bool, int, float, list, tuple):
        array = _adopt_type(array, port)
    if array.dtype != wanted and array.dtype.newbyteorder() != wanted:
        is_numeric = array.dtype.kind in "biuf"
        raise InputError(
            f"the input {port.name!r} must be {port.dtype.value}, but is {array.dtype.name}",
            f'.astype("{port.dtype.value}")' if is_numeric else "a NumPy array",
        )
    if array.dtype == wanted and array.flags.c_contiguous and array.flags.aligned:
        return array
    require_memory(array.nbytes, f"a contiguous copy of the input {port.name!r}")
    return array.astype(wanted, order="C")


def _adopt_type(numbers: Array, port: Port) -> Array:
    """Python's numbers have no width, so they take the input's. An integer type must hold them exactly."""
    if numbers.dtype.kind not in "iuf" or (numbers.dtype.kind == "f" and numbers.size and not port.dtype.is_float):
        return numbers
    typed = numbers.astype(port.dtype.numpy)
    return typed if port.dtype.is_float or np.array_equal(typed.astype(numbers.dtype), numbers) else numbers
