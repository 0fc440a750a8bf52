"""Hands a run's results to the caller: as new arrays, or in those given as `out`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.inputs import Shape, require_known
from tilewright.compiler.runtime.memory import address_of

Outputs = dict[str, Any]  # An array, a list of arrays for a sequence, or None for an empty optional.
ArrayType = tuple[Shape, np.dtype[Any]]
Positions = dict[str, int | list[int] | None]  # Of each output's tensors among the results of the last region.


def name_results(positions: Positions, results: Sequence[Array]) -> Outputs:
    """Where two outputs are one tensor, the second is a copy: the caller may change either."""
    taken: set[int] = set()

    def take(position: int) -> Array:
        if position in taken:
            return results[position].copy()
        taken.add(position)
        return results[position]

    return {
        name: None if where is None else take(where) if isinstance(where, int) else [take(n) for n in where]
        for name, where in positions.items()
    }


def in_order(outputs: Outputs, names: Sequence[str]) -> list[Any]:
    """A name that comes again gets a copy."""
    left = dict(outputs)
    return [left.pop(name) if name in left else copy.deepcopy(outputs[name]) for name in names]


class Destinations:
    """The caller's arrays for some outputs. Code writes straight into those that suit it, and the rest get a copy.

    `in_place` has the positions of the operands and results that may be one array.
    """

    def __init__(
        self,
        out: Mapping[str, Array],
        positions: Positions,
        types: Sequence[ArrayType],
        operands: Sequence[Array],
        in_place: Sequence[tuple[int, int]] = (),
    ) -> None:
        if not isinstance(out, Mapping):
            raise InputError(f"`out` must be a dict of arrays by output name, not a {type(out).__name__}")
        require_known(out, positions, "output")
        self._out, self._positions = out, positions
        places: list[int] = []
        for name, array in out.items():
            position = positions[name]
            if not isinstance(position, int):
                raise InputError(f"the output {name!r} is no tensor, so it cannot be written to `out`")
            _check(name, array, *types[position])
            places.append(position)
        names, arrays = list(out), list(out.values())
        direct = {place: array for place, array in zip(places, arrays, strict=True) if array.flags.carray}
        updated = {operand for operand, place in in_place if _is_same(operands[operand], direct.get(place))}
        others = [operand for n, operand in enumerate(operands) if n not in updated]
        for a, b in _near_pairs([*arrays, *others]):
            if b < len(arrays):
                if np.shares_memory(arrays[a], arrays[b]):
                    raise InputError(f"the `out` arrays for {names[a]!r} and {names[b]!r} overlap")
            elif a < len(arrays):
                direct.pop(places[a], None)
        self.results = [direct[n] if n in direct else np.empty(*kind) for n, kind in enumerate(types)]

    def deliver(self) -> Outputs:
        """Once the code has written `results`."""
        outputs = name_results(self._positions, self.results)
        given = {id(array) for array in self._out.values()}
        for name, value in outputs.items():
            if name in self._out:
                if value is not self._out[name]:
                    np.copyto(self._out[name], value)
                outputs[name] = self._out[name]
            elif isinstance(value, list):
                outputs[name] = [np.array(item) if id(item) in given else item for item in value]
            elif id(value) in given:
                outputs[name] = np.array(value)
        return outputs


def _is_same(operand: Array, result: Array | None) -> bool:
    if operand is result:
        return True
    return result is not None and operand.shape == result.shape and address_of(operand) == address_of(result)


def _near_pairs(arrays: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """The positions of those whose spans of memory overlap, the lower first. A decoder has hundreds for each token."""
    if len(set(map(id, arrays))) == len(arrays) and all(array.flags.owndata for array in arrays):
        return
    reaching: list[tuple[int, int]] = []
    for (low, high), n in sorted((byte_bounds(array), n) for n, array in enumerate(arrays) if array.size):
        reaching = [(end, other) for end, other in reaching if end > low]
        yield from ((min(n, other), max(n, other)) for _, other in reaching)
        reaching.append((high, n))


def _check(name: str, array: object, shape: Shape, dtype: np.dtype[Any]) -> None:
    if not isinstance(array, np.ndarray):
        raise InputError(f"`out` for {name!r} must be a NumPy array, not a {type(array).__name__}")
    if array.dtype != dtype or array.shape != shape:
        raise InputError(f"`out` for {name!r} must be {dtype}{list(shape)}, but is {array.dtype}{list(array.shape)}")
    if not array.flags.writeable:
        raise InputError(f"`out` for {name!r} is read-only")
