"""Keeping the elements that meet a condition. How many there are is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tilewright.compiler.frontend import values
from tilewright.compiler.frontend.operators.arguments import require_rank
from tilewright.compiler.frontend.operators.gather import Gather
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, as_expr, choose
from tilewright.compiler.ir.graph import Tensor, compute, constant, full
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.tensors import narrow, reshape, routine


def true_offsets(mask: Tensor) -> Tensor:
    """The row-major positions at which a boolean tensor is true, in ascending order."""
    flat = values.simplified(reshape(mask, (mask.size,)))
    if flat.is_constant:
        return constant(np.flatnonzero(values.array(flat)), DType.I64)

    def write(code: Builder, _: Dims, outputs: Sequence[Buffer]) -> None:
        # Every position is stored, and overwritten unless it counts: a branch here could not be predicted.
        count = code.register(0, "count")
        with code.loop(flat.size) as position:
            code.store(outputs[0][count.as_index(flat.size)], position)
            code.assign(count, count + flat[position].cast(DType.I64))
        code.store(outputs[1][()], count)

    offsets, count = routine("compact", [(DType.I64, flat.shape), (DType.I64, ())], (), write)
    return narrow(offsets, 0, 0, values.sizes(count)[0])


@operator(since=9)
def NonZero(x: Tensor) -> Tensor:
    offsets = true_offsets(x.cast(DType.BOOL))
    shape = (x.rank, offsets.size)
    if 0 in shape:
        return full(shape, 0)

    def element(i: Dims) -> Expr:
        coordinates = dim.unflatten(offsets[i[1]].as_index(x.size), x.shape)
        return choose(i[0], [as_expr(coordinate) for coordinate in coordinates])

    return compute(shape, element)


@operator(since=9)
def Compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """A short condition drops the rest of the axis."""
    require_rank(condition, "condition", 1)
    return Gather(reshape(x, (x.size,)) if axis is None else x, true_offsets(condition), axis=axis or 0)
