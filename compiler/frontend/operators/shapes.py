"""Operators that read a shape, or give the same elements another shape or order."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import distinct_axes, require_choice, require_count, require_rank
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, full
from tilewright.compiler.ir.tensors import expand, reshape, transpose


@operator()
def Shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return values.from_sizes(x.shape[start:end])


@operator()
def Size(x: Tensor) -> Tensor:
    return full((), x.size, DType.I64)


@operator(since=5)
def Reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A size of 0 copies the input's, unless `allowzero` is set. One size may be -1, which takes what is left."""
    wanted = values.sizes(shape)
    extents: list[Dim] = []
    for n, extent in enumerate(wanted):
        copies = not allowzero and guards.same(extent, 0)
        if copies and n >= x.rank:
            raise OperandError(f"cannot reshape {list(x.shape)} to {list(wanted)}: there is no size {n} to copy")
        extents.append(x.shape[n] if copies else extent)
    free = [n for n, extent in enumerate(extents) if guards.same(extent, -1)]
    if free:
        others = dim.product(extent for n, extent in enumerate(extents) if n not in free)
        if len(free) > 1 or others <= 0:
            raise OperandError(f"cannot reshape {list(x.shape)} to {list(wanted)}: -1 has no single meaning there")
        extents[free[0]] = x.size // others
    return reshape(x, extents)


@operator()
def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.rank:
        raise OperandError(f"cannot flatten a tensor of rank {x.rank} at axis {axis}")
    return reshape(x, (dim.product(x.shape[:axis]), dim.product(x.shape[axis:])))


@operator()
def Squeeze(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    gone = distinct_axes(axes, x.rank) or [n for n, extent in enumerate(x.shape) if guards.same(extent, 1)]
    if not all(guards.same(x.shape[n], 1) for n in gone):
        raise OperandError(f"cannot squeeze the axes {gone} of {list(x.shape)}: not all have size 1")
    kept = [n for n in range(x.rank) if n not in gone]
    return compute(
        [x.shape[n] for n in kept], lambda i: x[[i[kept.index(n)] if n in kept else 0 for n in range(x.rank)]]
    )


@operator("Squeeze", since=13)
def squeeze_by_input(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return Squeeze(x, axes=() if axes is None else values.integers(axes))


@operator()
def Unsqueeze(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    rank = x.rank + len(axes)
    added = distinct_axes(axes, rank)
    kept = [n for n in range(rank) if n not in added]
    return compute([x.shape[kept.index(n)] if n in kept else 1 for n in range(rank)], lambda i: x[[i[n] for n in kept]])


@operator("Unsqueeze", since=13)
def unsqueeze_by_input(x: Tensor, axes: Tensor) -> Tensor:
    return Unsqueeze(x, axes=values.integers(axes))


@operator()
def Transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return transpose(x, range(x.rank)[::-1] if perm is None else perm)


@operator(since=8)
def Expand(x: Tensor, shape: Tensor) -> Tensor:
    return expand(x, values.sizes(shape))


@operator(since=6)
def Tile(x: Tensor, repeats: Tensor) -> Tensor:
    """A broadcast along a new axis before each old one, and a reshape that merges the two."""
    counts = values.sizes(repeats)
    require_count(counts, "repeats", x.rank)
    pairs = list(zip(counts, x.shape, strict=True))
    repeated = compute([extent for pair in pairs for extent in pair], lambda i: x[i[1::2]])
    return reshape(repeated, [count * extent for count, extent in pairs])


@operator()
def DepthToSpace(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = transpose(reshape(x, (batch, blocksize, blocksize, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = transpose(reshape(x, (batch, depth, blocksize, blocksize, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(blocks, (batch, depth, height * blocksize, width * blocksize))


@operator()
def SpaceToDepth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = reshape(x, (batch, channels, rows, blocksize, columns, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(blocks, order), (batch, channels * blocksize**2, rows, columns))


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    require_rank(x, "the input", 4)
    require_choice(mode, "mode", ("DCR", "CRD"))
    if blocksize < 1:
        raise OperandError(f"blocksize must be positive, not {blocksize}")
