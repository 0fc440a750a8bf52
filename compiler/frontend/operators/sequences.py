"""Sequences of tensors. A sequence is a list that exists only while tracing, so each new length costs a compile."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tilewright.compiler.frontend import limits, values
from tilewright.compiler.frontend.operators.arguments import integer
from tilewright.compiler.frontend.operators.iteration import stack, take
from tilewright.compiler.frontend.registry import operator
from tilewright.compiler.frontend.subgraph import Subgraph
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, constant
from tilewright.compiler.ir.tensors import axis_number, concat, narrow


@operator(since=11)
def SequenceEmpty(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator(since=11)
def SequenceConstruct(*tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@operator(since=11)
def SequenceLength(sequence: list[Tensor]) -> Tensor:
    return constant(len(sequence), DType.I64)


@operator(since=11)
def SequenceAt(sequence: list[Tensor], position: Tensor) -> Tensor:
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


@operator(since=11)
def SequenceInsert(sequence: list[Tensor], tensor: Tensor, position: Tensor | None = None) -> list[Tensor]:
    if sequence and sequence[0].dtype is not tensor.dtype:
        raise OperandError(f"cannot insert {tensor.dtype.value} into a sequence of {sequence[0].dtype.value}")
    place = len(sequence) if position is None else _place(position, len(sequence), len(sequence))
    return [*sequence[:place], tensor, *sequence[place:]]


@operator(since=11)
def SequenceErase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    place = _place(constant(-1, DType.I64) if position is None else position, len(sequence), len(sequence) - 1)
    return [*sequence[:place], *sequence[place + 1 :]]


@operator(since=11)
def ConcatFromSequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    if not sequence:
        raise OperandError("the sequence is empty")
    return stack(sequence, axis_number(axis, sequence[0].rank + 1)) if new_axis else concat(sequence, axis)


@operator(since=11)
def SplitToSequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    axis = axis_number(axis, x.rank)
    if split is None and not keepdims:
        return [take(x, axis, n) for n in range(limits.check_steps(guards.concrete(x.shape[axis])))]
    lengths = _lengths(x.shape[axis], constant(1, DType.I64) if split is None else split)
    starts = itertools.accumulate([0, *lengths])
    return [narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@operator(since=17)
def SequenceMap(sequence: list[Tensor], *others: Tensor | list[Tensor], body: Subgraph) -> tuple[list[Tensor], ...]:
    columns = [other if isinstance(other, list) else [other] * len(sequence) for other in (sequence, *others)]
    if any(len(column) != len(sequence) for column in columns):
        raise OperandError("its sequences have different lengths")
    results: tuple[list[Tensor], ...] = tuple([] for _ in body.body.outputs)
    for arguments in zip(*columns, strict=True):
        for result, item in zip(results, body(*arguments), strict=True):
            if not isinstance(item, Tensor):
                raise OperandError("its body must give tensors")
            result.append(item)
    return results


def _place(position: Tensor, length: int, last: int) -> int:
    place = integer(position, "the position")
    if not -length <= place <= last:
        raise OperandError(f"position {place} is outside a sequence of {length}")
    return place + length if place < 0 else place


def _lengths(extent: Dim, split: Tensor) -> Sequence[Dim]:
    lengths = values.sizes(split)
    if split.rank:
        if not guards.same(sum(lengths), extent):
            raise OperandError(f"the lengths {list(lengths)} do not add up to {extent}")
        return lengths
    (length,) = lengths
    if guards.at_most(length, 0):
        raise OperandError(f"cannot split into parts of length {length}")
    count = limits.check_steps(guards.concrete(dim.ceil_div(extent, length)))
    return [length if n < count - 1 else extent - n * length for n in range(count)]
