"""What holds for every graph between two passes."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakSet

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, Load, Reduce, Repaired
from tilewright.compiler.ir.graph import Alias, Assemble, Compute, Graph, Input, Tensor
from tilewright.compiler.ir.term import walk

_SOUND: WeakSet[Tensor] = WeakSet()  # Tensors are immutable, so each is checked once.


class MalformedGraphError(AssertionError):
    """A fault in Tilewright."""


def verify(graph: Graph, before: Graph, when: str) -> None:
    """`before` is the graph that this one was made from."""
    for problem in _problems(graph, before):
        raise MalformedGraphError(f"{when}: {problem}")


def _problems(graph: Graph, before: Graph) -> Iterator[str]:
    if [(t.dtype, t.shape) for t in graph.outputs] != [(t.dtype, t.shape) for t in before.outputs]:
        yield "the outputs have changed their types or shapes"
    states = {state for tensor in graph.tensors if tensor.loop is not None for state in tensor.loop.states}
    for tensor in graph.tensors:
        if isinstance(tensor.primitive, Input) and tensor not in states and tensor not in graph.inputs:
            yield f"nothing gives the input {tensor.primitive.name!r}"
        if tensor not in _SOUND:
            yield from (f"a tensor of {graph.origins_of(tensor)} {problem}" for problem in _of_tensor(tensor))
            _SOUND.add(tensor)


def _of_tensor(tensor: Tensor) -> Iterator[str]:
    match tensor.primitive:
        case Compute(body):
            yield from _of_body(tensor, body)
        case Alias(other):
            if _differ(tensor.size * tensor.dtype.size, other.size * other.dtype.size):
                yield "is an alias of another size"
        case Assemble(pieces):
            if any(piece.tensor.dtype is not tensor.dtype or len(piece.place) != tensor.rank for piece in pieces):
                yield "has a piece of another type or rank"
            if _differ(sum(piece.tensor.size for piece in pieces), tensor.size):
                yield "is not covered by its pieces"


def _differ(size: dim.Dim, other: dim.Dim) -> bool:
    """At the hints, since sizes that a guard has found equal may be spelled differently."""
    return dim.value_of(size) != dim.value_of(other)


def _of_body(tensor: Tensor, body: Expr) -> Iterator[str]:
    reductions = walk(body, Reduce)
    if body.dtype is not tensor.dtype:
        yield f"is of {tensor.dtype}, and its elements of {body.dtype}"
    if len(reductions) > 1:
        yield "has several reductions"
    inner = [axis for term in walk(body) if isinstance(term, Reduce | Repaired) for axis in term.axes]
    if unbound := set(walk(body, Axis)) - {*tensor.axes, *inner}:
        yield f"mentions the axes {unbound}, which are not its own"
    for call in walk(body, Call):
        values = call.operands[1:] if call.op == "select" else call.operands
        if len({value.dtype for value in values}) > 1 or (
            call.op == "select" and call.operands[0].dtype is not DType.BOOL
        ):
            yield f"mixes types in {call}"
    for load in walk(body, Load):
        if load.dtype is not load.source.dtype or len(load.indices) != load.source.rank:
            yield f"has the load {load} of another type or rank than its source"
        elif any(map(_is_outside, load.indices, load.source.shape)):
            yield f"reads outside a tensor in {load}"


def _is_outside(index: dim.Dim, extent: dim.Dim) -> bool:
    """Only where the bounds are exact: for a sum of multiples of static axes."""
    is_linear = all(len(atoms) < 2 and all(isinstance(a, Axis) for a in atoms) for atoms, _ in dim.terms(index))
    if not is_linear or not isinstance(extent, int) or walk(index, dim.Symbol):
        return False
    low, high = dim.bounds(index)
    return low < 0 or high >= extent
