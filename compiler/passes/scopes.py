"""Which loops each tensor lives in."""

from __future__ import annotations

from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.graph import Graph, Repeat, Result, Tensor
from tilewright.compiler.ir.term import variables
from tilewright.compiler.passes.rewriting import computed

Scope = frozenset[Symbol]


def loop_of(tensor: Tensor) -> Repeat | None:
    primitive = tensor.primitive
    return primitive.of if isinstance(primitive, Result) and isinstance(primitive.of, Repeat) else None


def scopes(graph: Graph) -> dict[Tensor, Scope]:
    """For each computed tensor, the counters of the loops in which it changes from step to step."""
    tensors = computed(graph)
    loops = {loop for tensor in tensors if (loop := loop_of(tensor)) is not None}
    counters = frozenset(loop.step for loop in loops)
    found = {state: frozenset([loop.step]) for loop in loops for state in loop.states}
    for tensor in tensors:
        if tensor not in found:
            own = counters.intersection(variables(tensor.primitive))
            inherited = own.union(*[found.get(operand, ()) for operand in tensor.operands])
            loop = loop_of(tensor)
            found[tensor] = inherited if loop is None else inherited - {loop.step}
    return found
