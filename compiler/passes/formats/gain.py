"""What keeps calibrated ranges safe: they widen by as much as an input is larger than any that they were found on.

That is right for layers that scale with the input, as those of a ReLU network do. Behind a normalization the ranges
stay as they are. Either way an input that holds NaN makes the gain NaN, which bytes could not pass on.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import tensors
from tilewright.compiler.ir.dim import Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Expr, Load, const
from tilewright.compiler.ir.graph import Assemble, Graph, Tensor, computed
from tilewright.compiler.ir.term import walk

_BOUNDING = {"sqrt", "sigmoid", "tanh", "exp", "pow", "sin", "cos"}
# Beyond this, an input is a sentinel such as a mask's, and no larger signal.
LARGEST_SIGNAL = 1e8


@dataclass(frozen=True)
class Gain:
    """One for all of a tensor, or one for each item of its batch."""

    values: Tensor | None
    inverses: Tensor | None

    def at(self, indices: Dims) -> Expr:
        return _element(self.values, indices)

    def inverse_at(self, indices: Dims) -> Expr:
        return _element(self.inverses, indices)


def _element(tensor: Tensor | None, indices: Dims) -> Expr:
    return const(1, DType.F32) if tensor is None else tensor[indices[: tensor.rank]]


class Gains:
    def __init__(self, graph: Graph) -> None:
        self._sources: dict[Tensor, tuple[Tensor, ...]] = {x: (x,) for x in float_inputs(graph)}
        self._scaling = set(self._sources)
        self._batched = {x for x in self._sources if x.rank > 1}  # Each item depends on that of the inputs alone.
        for tensor in computed(graph):
            if tensor.operands:
                found = (source for operand in tensor.operands for source in self._sources.get(operand, ()))
                self._sources[tensor] = tuple(dict.fromkeys(found))
                if self._scales(tensor):
                    self._scaling.add(tensor)
                if self._keeps_items_apart(tensor):
                    self._batched.add(tensor)

    def _keeps_items_apart(self, tensor: Tensor) -> bool:
        fed = {operand for operand in tensor.operands if self._sources.get(operand)}
        if tensor.rank < 2 or not fed <= self._batched or any(each.shape[0] != tensor.shape[0] for each in fed):
            return False
        if isinstance(tensor.primitive, Assemble):
            return all(each.place[0] == each.tensor.axes[0] for each in tensor.primitive.pieces if each.tensor in fed)
        loads = walk(tensor.body, Load)
        return bool(loads) and all(load.indices[0] == tensor.axes[0] for load in loads if load.source in fed)

    def _scales(self, tensor: Tensor) -> bool:
        calls = walk(tensor.primitive, Call)
        if any(call.op in _BOUNDING for call in calls) and not any(call.op == "mul" for call in calls):
            return False
        scaling = [operand in self._scaling for operand in tensor.operands]
        is_normalized = any(_is_statistic(operand) for operand in tensor.operands)
        return any(scaling) and not is_normalized

    def of(self, data: Tensor, reach: float) -> Gain:
        sources = self._sources.get(data, ())
        if not sources:
            return Gain(None, None)
        by_item = data in self._batched
        largest = functools.reduce(Tensor.maximum, (_largest(source, by_item) for source in sources))
        if data not in self._scaling:
            return Gain(largest.minimum(0) + 1, None)
        values = ((largest > LARGEST_SIGNAL).where(0, largest) * (1 / reach)).maximum(1)
        return Gain(values, 1 / values)


def float_inputs(graph: Graph) -> Sequence[Tensor]:
    return [tensor for tensor in graph.inputs if tensor.dtype.is_float and tensor.size != 0]


def _is_statistic(tensor: Tensor) -> bool:
    """Whether it is a root or the inverse of one, as a normalization multiplies by."""
    near = [tensor, *(tensor.operands if len(tensor.operands) == 1 else ())]
    return any(call.op == "sqrt" for each in near if not each.is_constant for call in walk(each.body, Call))


def _largest(x: Tensor, by_item: bool) -> Tensor:
    """Compared as integers, by which NaN is the largest of all."""
    bits = abs(x.cast(DType.F32)).bitcast(DType.I32)
    return tensors.reduce("max", bits, range(int(by_item), x.rank), keep=False).bitcast(DType.F32)
