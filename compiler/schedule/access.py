"""What a stage's accesses say about the schedules that can suit it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Loaded, Quotient
from tilewright.compiler.ir.expr import Call, IndexValue, Load
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.loops import Buffer
from tilewright.compiler.ir.term import Term, substitute, walk

MOST_CHOICES = 8  # An axis that chooses among up to this many expressions is unrolled.


def axes_in(term: Term, axes: Iterable[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis in term.variables]


def role(load: Load) -> str:
    return load.source.role if isinstance(load.source, Buffer) else "input"


def stride(load: Load, axis: Axis) -> int:
    """Elements between neighbours along an axis, at the hinted sizes. Very many, if that depends on data."""
    step = dim.coefficient(load.offset, axis)
    if step is not None:
        return dim.value_of(step)
    if any(axis in loaded.variables for loaded in walk(load.offset, Loaded)):
        return 2**20
    # Through a division or a clamp: the mean step, and never that of a plain vector load.
    last = max(dim.value_of(axis.extent) - 1, 1)
    return max(abs(dim.value_of(substitute(load.offset, {axis: last})) - dim.value_of(load.offset)) // last, 2)


def granule(stage: Stage, axis: Axis) -> int:
    """The register tile along `axis` that turns the stage's choices by index into straight code."""
    found = 1
    for call in walk(stage.value, Call):
        tested = call.operands[0]
        if call.op == "eq" and isinstance(tested, IndexValue) and tested.variables - axis.variables == frozenset():
            periods = [q.divisor for q in walk(tested, Quotient)] or [axis.extent] * (axis in tested.variables)
            found = math.lcm(found, *[period for period in periods if isinstance(period, int)])
    return found if found <= MOST_CHOICES else 1


def can_block_reduction(stage: Stage) -> bool:
    """Partial results wait in the output, so they must fit there."""
    if stage.reduce is None:
        return False
    return stage.reduce.dtype is stage.place.dtype or stage.reduce.dtype.size == stage.place.dtype.size > 1


def packable(kernel: Kernel, stage: Stage) -> list[Load]:
    """Affine operands of the reduction. A constant must also be of static shape, and have no other use."""
    every = walk(tuple(other.value for other in kernel.stages), Load)
    axes = (*stage.axes, *stage.reduce_axes)

    def qualifies(load: Load) -> bool:
        steps = [dim.coefficient(load.offset, axis) for axis in axes]
        if role(load) == "scratch" or None in steps or walk(load.offset, Loaded):
            return False
        if sum(other.source is load.source for other in every) > 1:
            return False
        if role(load) != "constant":
            return True
        elements = dim.product(axis.extent for axis in axes_in(load, axes))
        static = isinstance(elements, int) and all(isinstance(v, Axis | Buffer) for v in load.variables)
        alone = sum(load.source in other.value.variables for other in kernel.stages) == 1
        return static and alone and dim.provably_at_most(elements, load.source.size)

    return [load for load in walk(stage.reduce, Load) if axes_in(load, stage.reduce_axes) and qualifies(load)]
