"""The order of the updates in one iteration of a reduction whose unrolled steps read overlapping windows."""

from __future__ import annotations

from collections import defaultdict

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.expr import Call, Expr, Load
from tilewright.compiler.ir.loops import Register
from tilewright.compiler.schedule import access

Update = tuple[Register, Expr]  # An accumulator and its next value.


def by_input(steps: list[list[Update]]) -> list[list[Update]]:
    """From the updates of each step to those of each input element, in the order of memory, if steps share elements.

    LLVM loads a shared element once. Step by step, it would hold them all and spill. This way it holds the weights.
    """
    if len(steps) < 2 or not _inputs(steps[0][0][1]):
        return steps
    readers: dict[Load, dict[Register, Expr]] = defaultdict(dict)
    firsts: dict[Load, int] = {}
    is_shared = False
    for number, updates in enumerate(steps):
        for total, value in updates:
            loads = _inputs(value)
            if len(loads) != 1 or total in readers[loads[0]]:
                return steps
            readers[loads[0]][total] = value
            is_shared |= firsts.setdefault(loads[0], number) != number
    first = next(iter(readers))
    order = sorted(readers, key=lambda load: dim.value_of(load.offset - first.offset)) if is_shared else []
    return [list(readers[load].items()) for load in order] or steps


def _inputs(update: Expr) -> list[Load]:
    operands = update.operands if isinstance(update, Call) else ()
    return [operand for operand in operands if isinstance(operand, Load) and access.role(operand) != "constant"]
