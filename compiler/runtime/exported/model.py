"""Runs an export on NumPy arrays. The very object that a C program would link does all the work."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.base.errors import InputError
from tilewright.base.text import show_shape
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ports import Port
from tilewright.compiler.runtime.exported.abi import BYTES, DATA, NO_AXIS, SHAPE, Status
from tilewright.compiler.runtime.exported.library import ExportedLibrary
from tilewright.compiler.runtime.exported.manifest import FILE, Manifest
from tilewright.compiler.runtime.inputs import Given, Reader
from tilewright.compiler.runtime.limits import out_of_memory, require_memory
from tilewright.compiler.runtime.memory import address_of
from tilewright.compiler.runtime.outputs import ArrayType, Destinations, Outputs, Positions, name_results
from tilewright.compiler.runtime.signature import Signature
from tilewright.compiler.runtime.variant import REMEMBERED_SIZES


@dataclass(frozen=True)
class _Plan:
    tensors: Array  # A row for each input and then each output, complete but for the addresses.
    results: tuple[ArrayType, ...]
    arena_bytes: int


class ExportedModel:
    """What `load` returns. `run` is public."""

    def __init__(self, folder: Path) -> None:
        self._manifest = manifest = Manifest.read(folder)
        self._library = ExportedLibrary(folder, manifest)
        ports = [Port(each.name, each.dtype, each.shape) for each in manifest.inputs]
        self._reader, self._signature = Reader(ports), Signature(ports, {})
        self._positions: Positions = {each.name: number for number, each in enumerate(manifest.outputs)}
        self._plans: dict[Given, _Plan] = {}
        self._room = [0] * len(manifest.outputs)  # The bytes to offer each output, where shapes depend on data.

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Outputs:
        """New arrays, in the order of the model's outputs. Those named in `out` are written there instead."""
        arrays, given = self._reader.read(inputs)
        plan = self._plans.get(given) or self._plan(given, arrays)
        try:
            if self._manifest.reads_data:
                return self._run_reading(plan, arrays, out)
            destinations = None if out is None else Destinations(out, self._positions, plan.results, arrays)
            results = destinations.results if destinations else [np.empty(*kind) for kind in plan.results]
        except MemoryError:
            raise out_of_memory() from None
        if status := self._call(plan.tensors.copy(), [*arrays, *results], plan):
            raise InputError(self._library.message(status))
        return destinations.deliver() if destinations else name_results(self._positions, results)

    def _run_reading(self, plan: _Plan, arrays: list[Array], out: Mapping[str, Array] | None) -> Outputs:
        """Only a run finds out the outputs' shapes. One that has too little room for them is repeated."""
        tensors, status = plan.tensors.copy(), int(Status.SMALL_BUFFER)
        rows = tensors[len(arrays) :]
        while status == Status.SMALL_BUFFER:
            room = self._room
            rows[:, BYTES] = room
            buffers = [np.empty(size, np.uint8) for size in room]
            status = self._call(tensors, [*arrays, *buffers], plan)
            types = self._types(rows)
            needed = [math.prod(shape) * dtype.itemsize for shape, dtype in types]
            require_memory(sum(needed), "the results")
            self._room = [2 * size if size > had else had for size, had in zip(needed, room, strict=True)]
        if status == Status.BAD_SHAPE:
            raise InputError(
                "the model was not exported for the shapes that this data leads to", "export it with such `inputs`"
            )
        if status:
            raise InputError(self._library.message(status))
        destinations = Destinations({} if out is None else out, self._positions, types, arrays)
        for result, buffer in zip(destinations.results, buffers, strict=True):
            result[...] = buffer[: result.nbytes].view(result.dtype).reshape(result.shape)
        return destinations.deliver()

    def _call(self, tensors: Array, arrays: list[Array], plan: _Plan) -> int:
        tensors[:, DATA] = [address_of(array) for array in arrays]
        return self._library.run(*self._sides(tensors), plan.arena_bytes)

    def _types(self, rows: Array) -> tuple[ArrayType, ...]:
        return tuple(
            (tuple(extent for extent in row[SHAPE:] if extent != NO_AXIS), output.dtype.numpy)
            for row, output in zip(rows.tolist(), self._manifest.outputs, strict=True)
        )

    def _plan(self, given: Given, arrays: list[Array]) -> _Plan:
        self._signature.match(given)
        manifest = self._manifest
        tensors = np.zeros((len(manifest.inputs) + len(manifest.outputs), SHAPE + manifest.max_rank), np.int64)
        for row, array in zip(tensors, arrays, strict=False):
            row[BYTES], row[SHAPE : SHAPE + array.ndim] = array.nbytes, array.shape
        status, arena_bytes = self._library.plan(*self._sides(tensors))
        if status:
            shapes = ", ".join(
                f"{t.name!r} {show_shape(a.shape)}" for t, a in zip(manifest.inputs, arrays, strict=True)
            )
            remedy = f"sizes that one of the variants in {FILE} serves, or an export with other `shapes`"
            raise InputError(f"{self._library.message(status)}: {shapes}", remedy)
        rows = tensors[len(arrays) :]
        require_memory(arena_bytes + sum(rows[:, BYTES].tolist()), "the results and intermediate results")
        if len(self._plans) >= REMEMBERED_SIZES:
            self._plans = {}
        plan = self._plans[given] = _Plan(tensors, self._types(rows), arena_bytes)
        return plan

    def _sides(self, tensors: Array) -> tuple[int, int]:
        """Where the inputs start, and the outputs."""
        start = address_of(tensors)
        return start, start + len(self._manifest.inputs) * tensors.strides[0]

    def __repr__(self) -> str:
        return f"<tilewright.ExportedModel {self._manifest.name!r}, threads={self._manifest.threads}>"


def load(folder: str | os.PathLike[str]) -> ExportedModel:
    """The model that `export` wrote to this folder. Nothing is parsed or compiled.

    An export is native code, so load only those that you would run as a program.
    """
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"an export is given by its folder, not as {type(folder).__name__}")
    return ExportedModel(Path(folder))
