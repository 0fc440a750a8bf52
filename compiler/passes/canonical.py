"""One spelling for each computation, so that equal kernels have equal keys and the plainest loops."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Loaded, Quotient
from tilewright.compiler.ir.expr import Expr, Load, Reduce
from tilewright.compiler.ir.graph import Constant, Input, Tensor
from tilewright.compiler.ir.kernel import Stage
from tilewright.compiler.ir.term import Term, substitute, transform, walk
from tilewright.compiler.passes.patterns import is_constant, over, points, reduce_in, reindex, split_axes
from tilewright.compiler.schedule.access import stride

Write = tuple[Load, Expr]  # A place and its value.


def canonical_stage(
    shared: Sequence[Axis], own: Sequence[Axis], scales: tuple[int, ...], write: Write, alone: bool
) -> Stage:
    """A model repeats its layers, so the work is done on stand-ins for the tensors, and remembered."""
    stand_ins = {tensor: _stand_in(tensor, number) for number, tensor in enumerate(walk(write, Tensor))}
    stage = _canonical(tuple(shared), tuple(own), scales, substitute(write, stand_ins), alone)
    actual = {stand_in: tensor for tensor, stand_in in stand_ins.items()}
    dense = [tensor for tensor in walk(stage, Tensor) if tensor not in actual]
    return substitute(stage, actual | {t: Tensor(t.dtype, t.shape, substitute(t.primitive, actual)) for t in dense})


def _stand_in(tensor: Tensor, number: int) -> Tensor:
    return Tensor(
        tensor.dtype, tensor.shape, Constant(b"stand-in %d" % number) if tensor.is_constant else Input("", -number)
    )


@functools.lru_cache(maxsize=256)
def _canonical(
    shared: Sequence[Axis], own: Sequence[Axis], scales: tuple[int, ...], write: Write, alone: bool
) -> Stage:
    """Split the stage's `own` axes to remove divisions, order them as memory has them, and merge those that can be.

    Axes are named `i` if shared, `r` if reduced, else `j`. A stage that is alone shares all its axes.
    """
    own, write = split_axes(own, write)
    own.sort(key=lambda axis: -abs(stride(write[0], axis)))
    write = _ordered_reduction(write)
    write = _dense_constants([*shared, *own, *_reduced(write)], write)
    own, write = _merged(own, write)
    _, write = _merged(list(_reduced(write)), write)
    names = [("i", shared), ("i" if alone else "j", own), ("r", _reduced(write))]
    renamed = {axis: Axis(f"{prefix}{n}", axis.extent) for prefix, axes in names for n, axis in enumerate(axes)}
    place, value = reindex(write, dict(renamed), {})
    axes = tuple(renamed[axis] for axis in (*shared, *own))
    return Stage(axes, (1,) * len(axes) if alone else scales, place, value)


def _reduced(write: Write) -> tuple[Axis, ...]:
    reduce = reduce_in(write)
    return () if reduce is None else reduce.axes


def _ordered_reduction(write: Write) -> Write:
    """Reduce in the order in which the largest operand that is no constant lies in memory."""
    reduce = reduce_in(write)
    loads = [load for load in walk(reduce, Load) if not is_constant(load)]
    if reduce is None or not loads:
        return write
    leader = max(loads, key=lambda load: points(walk(load, Axis)))
    axes = tuple(sorted(reduce.axes, key=lambda axis: -abs(stride(leader, axis))))
    return transform(write, lambda term: Reduce(term.dtype, term.op, axes, term.value) if term is reduce else None)


def _dense_constants(axes: list[Axis], write: Write) -> Write:
    """Rearrange each constant so that the stage reads it in order, however the model stored it."""

    def dense(load: Term) -> Expr | None:
        if not isinstance(load, Load) or not isinstance(load.source, Tensor) or not is_constant(load):
            return None
        grows = points(walk(load, Axis)) > dim.value_of(load.source.size)
        is_repairs = not set(axes).issuperset(walk(load, Axis))
        return None if grows or is_repairs or walk(load, Loaded) else over(axes, load)

    return transform(write, dense)


def _merged(axes: list[Axis], write: Write) -> tuple[list[Axis], Write]:
    """Join neighbouring axes along which every access moves as along one. A 1x1 convolution becomes a plain product."""
    for position, (outer, inner) in enumerate(itertools.pairwise(axes)):
        steps = ([dim.coefficient(load.offset, axis) for axis in (outer, inner)] for load in walk(write, Load))
        if any(far is not None and near is not None and far != near * inner.extent for far, near in steps):
            continue
        both = Axis(outer.name + inner.name, outer.extent * inner.extent)
        joined = reindex(write, {outer: both // inner.extent, inner: both % inner.extent}, {outer: [both], inner: []})
        if not any(both in quotient.variables for quotient in _quotients(joined)):
            return _merged([*axes[:position], both, *axes[position + 2 :]], joined)
    return axes, write


def _quotients(write: Write) -> list[Quotient]:
    """Those that remain once each load is a flat offset."""

    def flat(load: Term) -> Load | None:
        whole = isinstance(load, Load) and isinstance(load.source, Tensor)
        return Load(load.dtype, load.source, (load.offset,)) if whole and isinstance(load, Load) else None

    return walk(transform(write, flat), Quotient)
