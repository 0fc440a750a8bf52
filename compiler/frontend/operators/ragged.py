"""Slices whose length changes from step to step of a native loop, as the bags of an EmbeddingBag do.

Such a length is a symbol without a hint, so nothing can be decided about it. A *ragged* tensor, whose shape holds one,
never exists in memory: the reduction that ends it becomes a routine, which computes each element as it comes to it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, Load, Reduce, as_expr, const
from tilewright.compiler.ir.graph import RaggedLength, Tensor, ancestors, compute, full
from tilewright.compiler.ir.loops import Buffer, Builder
from tilewright.compiler.ir.ops import identity
from tilewright.compiler.ir.tensors import routine, spliced
from tilewright.compiler.ir.term import Term, replaced, substitute, transform, variables, walk

# The symbol of each length, by the scalar that holds it.
Lengths = dict[Tensor, Symbol]
_LENGTHS: ContextVar[Lengths] = ContextVar("lengths")


@contextmanager
def collecting() -> Iterator[Lengths]:
    """The lengths of the ragged slices of one loop, whose step is traced inside."""
    token = _LENGTHS.set({})
    try:
        yield _LENGTHS.get()
    finally:
        _LENGTHS.reset(token)


def ragged_slice(x: Tensor, axis: int, start: Expr, end: Expr) -> Tensor:
    """From `start` up to `end`, which count from the end of the axis if negative, and are clamped into it."""
    extent, lengths = x.shape[axis], _LENGTHS.get(None)
    if lengths is None or walk(extent, RaggedLength):
        raise guards.UndecidableError("the bounds of a slice change from step to step of a loop")

    def position(index: Expr) -> Tensor:
        wide = index.cast(DType.I64)
        return full((), (wide < 0).where(wide + extent, wide).maximum(0).minimum(as_expr(extent)))

    first = position(start)
    length = lengths.setdefault((position(end) - first).maximum(0), RaggedLength.fresh())
    shape = spliced(x.shape, axis, length)
    return compute(shape, lambda i: x[spliced(i, axis, (first[()] + i[axis]).as_index(extent))])


def without_lengths(results: Sequence[Tensor], lengths: Lengths) -> list[Tensor]:
    """The same results, in which each length is data. No result may be ragged."""
    if not lengths:
        return list(results)
    holders = {symbol: holder for holder, symbol in lengths.items()}

    def used(root: object) -> list[Symbol]:
        return [symbol for symbol in holders if symbol in variables(root)]

    if any(used(result.shape) for result in results):
        raise guards.UndecidableError("a shape changes from step to step of a loop")
    plain: dict[Tensor, Tensor] = {}
    order = ancestors(results, operands=lambda t: (*t.operands, *map(holders.__getitem__, used(t.primitive))))
    _require_shallow([tensor for tensor in order if used(tensor.shape)])
    for tensor in order:
        if tensor.body is None and used((tensor.primitive, tensor.shape)):
            raise guards.UndecidableError("a ragged tensor is joined, sorted or looped over")
        changed = {operand: plain[operand] for operand in tensor.operands if operand in plain}
        rebuilt = Tensor(tensor.dtype, tensor.shape, substitute(tensor.primitive, changed)) if changed else tensor
        if not used(tensor.shape) and (used(tensor.primitive) or any(used(x.shape) for x in tensor.operands)):
            rebuilt = _as_routine(rebuilt, {symbol: plain.get(holder, holder) for symbol, holder in holders.items()})
        if rebuilt is not tensor:
            plain[tensor] = rebuilt
    return [plain.get(result, result) for result in results]


def _require_shallow(ragged: Sequence[Tensor]) -> None:
    """A product of a product would compute the first anew for each element of the second."""
    reducing: set[Tensor] = set()
    for tensor in ragged:
        reduces, reads_reduced = bool(walk(tensor.body, Reduce)), not reducing.isdisjoint(tensor.operands)
        if reduces and reads_reduced:
            raise guards.UndecidableError("a ragged tensor goes through several products")
        if reduces or reads_reduced:
            reducing.add(tensor)


def _as_routine(tensor: Tensor, holders: dict[Symbol, Tensor]) -> Tensor:
    known = {symbol: holder[()].as_index(guards.LARGEST_SYMBOL + 1) for symbol, holder in holders.items()}

    def element(code: Builder, source: Tensor, indices: Dims) -> Expr:
        assert source.body is not None
        point = {axis: index for axis, index in zip(source.axes, indices, strict=True) if axis != 0}
        return evaluated(code, substitute(source.body, point))

    def evaluated(code: Builder, value: Expr) -> Expr:
        for reduce in walk(value, Reduce):
            value = replaced(value, reduce, reduced(code, reduce))
        return transform(value, lambda term: inlined(code, term))

    def inlined(code: Builder, term: Term) -> Expr | None:
        match term:
            case Load(source=Tensor() as source) if not known.keys().isdisjoint(variables(source.shape)):
                return element(code, source, term.indices)
        return None

    def reduced(code: Builder, reduce: Reduce) -> Expr:
        wide = DType.F64 if reduce.dtype.is_float else reduce.dtype  # So that a long sum does not drift.
        total = code.register(const(identity(reduce.op, wide), wide))
        with ExitStack() as loops:
            point: dict[Dim, Dim] = {axis: loops.enter_context(code.loop(axis.extent)) for axis in reduce.axes}
            term = evaluated(code, substitute(reduce.value, point))
            code.assign(total, Expr.call(reduce.op, total, term.cast(wide)))
        return total.cast(reduce.dtype)

    def write(code: Builder, _: Dims, outputs: Sequence[Buffer]) -> None:
        with code.nested() as body, code.loop(tensor.size) as position:
            indices = dim.unflatten(position, tensor.shape)
            code.store(outputs[0][indices], element(code, tensor, indices))
        for statement in substitute(tuple(body), known):
            code.add(statement)

    return routine("ragged", [(tensor.dtype, tensor.shape)], (), write)[0]
