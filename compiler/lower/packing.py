"""Operands laid out in the order in which a stage reads them.

The vector axis is cut into single vectors. Each gets its own panel, with one vector for each step of the reduction,
and a register tile reads a few neighbouring panels front to back. The layout depends on the vector width but on no tile
size, so all schedules and all shape variants of a layer can share one copy of its weights.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim, Dims
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.tensors import spliced


def panel_shape(extents: Dims, vector: int, width: int) -> Dims:
    """`vector` is the position of the vector axis. Its lanes come last."""
    return (*spliced(extents, vector, dim.ceil_div(extents[vector], width)), width)


def panel_offset(indices: Dims, extents: Dims, vector: int, width: int) -> Dim:
    split = (*spliced(indices, vector, indices[vector] // width), indices[vector] % width)
    return dim.flatten(split, panel_shape(extents, vector, width))


@dataclass(frozen=True)
class Packing:
    """Packs a constant that the kernel would read at `start + sum(index * stride)`. Spare lanes hold zeros."""

    start: int
    strides: tuple[int, ...]
    extents: tuple[int, ...]
    vector: int
    width: int

    @property
    def size(self) -> int:
        return dim.value_of(dim.product(panel_shape(self.extents, self.vector, self.width)))

    def pack(self, source: Array, out: Array) -> None:
        flat = np.ascontiguousarray(source).view(f"u{source.itemsize}")[self.start :]
        elements = np.lib.stride_tricks.as_strided(flat, self.extents, [n * flat.itemsize for n in self.strides])
        shape = [dim.value_of(extent) for extent in panel_shape(self.extents, self.vector, self.width)]
        panels = np.moveaxis(out.view(flat.dtype).reshape(shape), (self.vector, -1), (0, 1))
        elements = np.moveaxis(elements, self.vector, 0)
        full, rest = divmod(len(elements), self.width)
        panels[:full] = elements[: full * self.width].reshape(panels[:full].shape)
        if rest:
            panels[full, :rest], panels[full, rest:] = elements[-rest:], 0
