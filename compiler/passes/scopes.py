"""Which loops each tensor lives in."""

from __future__ import annotations

from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.graph import Graph, Tensor, computed
from tilewright.compiler.ir.term import variables

Scope = frozenset[Symbol]


def scopes(graph: Graph) -> dict[Tensor, Scope]:
    """For each computed tensor, the counters of the loops in which it changes from step to step."""
    tensors = computed(graph)
    loops = {tensor.loop for tensor in tensors if tensor.loop is not None}
    counters = frozenset(loop.step for loop in loops)
    found = {state: frozenset([loop.step]) for loop in loops for state in loop.states}
    for tensor in tensors:
        if tensor not in found:
            own = counters.intersection(variables(tensor.primitive))
            inherited = own.union(*[found.get(operand, ()) for operand in tensor.operands])
            found[tensor] = inherited if tensor.loop is None else inherited - {tensor.loop.step}
    return found
