"""Recognizing a kernel at other sizes.

A kernel's key changes with its sizes, and its family with whether they are symbolic. Its pattern changes with neither,
so a schedule that was tuned for a static kernel finds the symbolic one, and the other way round.
"""

from __future__ import annotations

import hashlib

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.expr import Call, Load
from tilewright.compiler.ir.kernel import Kernel, Stage
from tilewright.compiler.ir.term import walk
from tilewright.db.rows import KernelPattern


def pattern_of(kernel: Kernel) -> KernelPattern:
    kernel = kernel.usual
    form = (
        [(buffer.name, buffer.role, buffer.dtype.value) for buffer in kernel.buffers],
        [axis.name for axis in kernel.shared],
        [_form(stage) for stage in kernel.stages],
        None if kernel.routine is None else kernel.routine.name,
    )
    extents = [axis.extent for stage in kernel.stages for axis in (*stage.axes, *stage.reduce_axes)]
    extents += [buffer.size for buffer in kernel.buffers]
    return KernelPattern(
        hashlib.sha256(repr(form).encode()).hexdigest()[:24],
        tuple(dim.value_of(extent) for extent in extents),
        tuple(position for position, extent in enumerate(extents) if not isinstance(extent, int)),
    )


def _form(stage: Stage) -> object:
    """The operations on elements, and for each access whether an axis leaves it in place, steps by one, or jumps."""
    axes = (*stage.axes, *stage.reduce_axes)
    kinds: dict[object, str] = {0: "stays", 1: "steps"}
    accesses = {
        (load.source.sort_key, *[kinds.get(dim.coefficient(load.offset, axis), "jumps") for axis in axes])
        for load in walk((stage.place, stage.value), Load)
    }
    operations = {call.op for call in walk(stage.value, Call) if call.dtype.is_float}
    reduction = None if stage.reduce is None else stage.reduce.op
    return [axis.name for axis in axes], reduction, sorted(accesses), sorted(operations)
