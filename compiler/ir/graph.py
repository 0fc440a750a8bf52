"""The graph: tensors, each defined by one of a few primitives.

Nearly every operator is a `Compute`: maps, views, gathers, reductions and contractions differ only in their index
expressions. Tensors are interned like every term, and a graph is what its outputs reach. So it never holds a common
subexpression or dead code.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from tilewright.compiler.ir import guards
from tilewright.compiler.ir.arithmetic import Arithmetic, Number
from tilewright.compiler.ir.dim import Axis, Dim, Dims, Index, Symbol, least, value_of
from tilewright.compiler.ir.dtype import Array, DType
from tilewright.compiler.ir.expr import Const, Expr, OperandError, Reduce, Source, as_expr, call, const
from tilewright.compiler.ir.loops import Block, Buffer
from tilewright.compiler.ir.ops import identity
from tilewright.compiler.ir.term import Term, cached, variables, walk

_SERIALS = itertools.count()
_SHARED_BYTES = 1024  # Constants up to this size are compared by content, so that equal ones are one tensor.


class Primitive(Term):
    """How a tensor comes about."""


class Tensor(Source, Arithmetic):
    """Index it for one element. Its operators work on all elements, and broadcast as NumPy's do."""

    primitive: Primitive

    @property
    def children(self) -> tuple[Term, ...]:
        """Traversals of an expression stop at the tensors that it loads from."""
        return ()

    @cached
    def sort_key(self) -> str:
        return f"t{next(_SERIALS)}"

    @cached
    def operands(self) -> tuple[Tensor, ...]:
        return tuple(walk(self.primitive, Tensor))

    @cached
    def is_constant(self) -> bool:
        """Whether `ir.evaluate` can give its content."""
        if isinstance(self.primitive, Input | Result):
            return False
        symbolic = any(isinstance(variable, Symbol) for variable in variables((self.primitive, self.shape)))
        return not symbolic and all(operand.is_constant for operand in self.operands)

    def __post_init__(self) -> None:
        _ = self.is_constant  # Cached now, while that takes one step; later it would recurse through the graph.

    @property
    def axes(self) -> Dims:
        return axes_of(self.shape)

    @property
    def body(self) -> Expr | None:
        return self.primitive.body if isinstance(self.primitive, Compute) else None

    @property
    def loop(self) -> Repeat | None:
        """The loop that this is a result of."""
        whole = self.primitive.of if isinstance(self.primitive, Result) else None
        return whole if isinstance(whole, Repeat) else None

    @classmethod
    def call(cls, op: str, *operands: Any, dtype: DType | None = None) -> Self:
        return elementwise(lambda *values: call(op, *values, dtype=dtype), *operands)  # type: ignore[return-value]

    def broadcast_at(self, indices: Dims) -> Expr:
        """The element that broadcasting puts at these indices of a larger tensor."""
        own = indices[len(indices) - self.rank :]
        return self[[_broadcast_index(index, extent) for index, extent in zip(own, self.shape, strict=True)]]

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value; test `is None` for an absent one")


class Input(Primitive):
    """Given by the caller. The serial number keeps inputs of one name apart."""

    name: str
    serial: int


class Constant(Primitive):
    """Known at compile time. Weights are loaded only while they are needed, one at a time, which bounds memory."""

    content: bytes | Callable[[], Array]


class Compute(Primitive):
    """Each element is `body` at the tensor's `axes`. A body holds at most one `Reduce`."""

    body: Expr


class Piece(Term):
    """The element of `tensor` at its axes lands at `place`."""

    tensor: Tensor
    place: Dims


class Assemble(Primitive):
    """Pieces that cover the tensor exactly once. Their producers write in place, so joining and padding are free."""

    pieces: tuple[Piece, ...]


class Alias(Primitive):
    """The memory of another tensor, read as another type."""

    tensor: Tensor


class Routine(Primitive):
    """Statements that fill `outputs`, run once for each independent `task`. For what no index expression can say."""

    name: str
    outputs: tuple[Buffer, ...]
    task: Axis
    body: Block


class Repeat(Primitive):
    """A native loop of at most `trips` steps, counted by the symbol `step`.

    `states` are the `Input`s of a step: they start as `initial` and continue as `updates`. Tensors that depend on no
    state and not on `step` are computed once, before the loop. If `proceed` is given, it is one of `states`, a boolean
    scalar, and the loop ends before any step at which it is false.

    Its results are the final states, then each of `records` stacked over the steps. Rows of steps not taken are zero.
    """

    trips: Dim
    step: Symbol
    states: tuple[Tensor, ...]
    initial: tuple[Tensor, ...]
    updates: tuple[Tensor, ...]
    records: tuple[Tensor, ...]
    proceed: Tensor | None


class Result(Primitive):
    """One of the several results of a routine or a loop."""

    of: Routine | Repeat
    position: int


@dataclass(frozen=True)
class Graph:
    """`origins` names the model's nodes that each tensor came from. The first is its layer.

    A graph that is not `final` is a region whose outputs later regions read, in ways that are not known yet.
    """

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    origins: Mapping[Tensor, tuple[str, ...]] = field(default_factory=dict, compare=False)
    final: bool = True

    def origins_of(self, *tensors: Tensor) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for tensor in tensors for name in self.origins.get(tensor, ())))

    @cached
    def tensors(self) -> list[Tensor]:
        return ancestors(self.outputs)


def ancestors(
    roots: Iterable[Tensor],
    stop: Callable[[Tensor], bool] = lambda _: False,
    operands: Callable[[Tensor], Sequence[Tensor]] = lambda tensor: tensor.operands,
) -> list[Tensor]:
    """The roots and all that they depend on, operands first, without those at which `stop` holds. Never recurses."""
    order: list[Tensor] = []
    seen: set[Tensor] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        tensor, ready = pending.pop()
        if ready:
            order.append(tensor)
        elif tensor not in seen and not stop(tensor):
            seen.add(tensor)
            pending.append((tensor, True))
            pending += [(operand, False) for operand in reversed(operands(tensor))]
    return order


def computed(graph: Graph) -> list[Tensor]:
    """The tensors that exist at run time, operands first. Constants are left for `ir.evaluate`."""
    return ancestors(graph.outputs, stop=lambda tensor: tensor.is_constant)


def pinned(graph: Graph) -> set[Tensor]:
    """The tensors that someone outside a kernel reads whole, in row-major order: outputs, loops and aliases do."""
    readers = [t for t in computed(graph) if isinstance(t.primitive, Alias) or t.loop is not None]
    return {*graph.outputs, *(operand for reader in readers for operand in reader.operands)}


def axes_of(shape: Dims, prefix: str = "i") -> Dims:
    return tuple(0 if extent == 1 else Axis(f"{prefix}{n}", extent) for n, extent in enumerate(shape))


def checked_shape(shape: Iterable[Dim]) -> Dims:
    """Decide which extents are 0. A symbolic one may still be 1: where that changes a meaning, ask `guards.same`."""
    decided = tuple(extent if isinstance(extent, RaggedLength) else guards.extent(extent) for extent in shape)
    if any(isinstance(extent, int) and extent < 0 for extent in decided):
        raise OperandError(f"the shape {list(decided)} has a negative size")
    return decided


def placeholder(name: str, dtype: DType, shape: Iterable[Dim]) -> Tensor:
    """A free size stays as it is, so that of a cache may be 0."""
    extents = tuple(extent if isinstance(extent, Symbol) else checked_shape([extent])[0] for extent in shape)
    return Tensor(dtype, extents, Input(name, next(_SERIALS)))


class RaggedLength(Symbol):
    """The length of a slice that changes from step to step of a loop. It exists only while that step is traced."""

    @staticmethod
    def fresh() -> RaggedLength:
        return RaggedLength(f"length{next(_SERIALS)}", None, 0)


def loop_counter() -> Symbol:
    return Symbol(f"step{next(_SERIALS)}", None, 0)


def constant(values: Any, dtype: DType | None = None) -> Tensor:
    array = np.asarray(values, dtype and dtype.numpy)
    dtype = DType.of(array.dtype)
    if array.size == 1:
        return full(array.shape, Const(dtype, array.tobytes()))
    return Tensor(dtype, array.shape, Constant(array.tobytes() if array.nbytes <= _SHARED_BYTES else lambda: array))


def lazy_constant(dtype: DType, shape: Sequence[int], load: Callable[[], Array]) -> Tensor:
    """A constant whose content is not kept: `load` is called whenever it is needed."""
    if np.prod(shape, dtype=float) * dtype.size <= _SHARED_BYTES:
        return constant(load())
    return Tensor(dtype, tuple(shape), Constant(load))


def compute(shape: Iterable[Dim], element: Callable[[Dims], Expr]) -> Tensor:
    """`compute((m, n), lambda i: x[i[1], i[0]])` is a transpose."""
    extents = checked_shape(shape)
    body = element(axes_of(extents))
    return Tensor(body.dtype, extents, Compute(const(0, body.dtype) if 0 in extents else body))


def reduction(op: str, shape: Iterable[Dim], over: Iterable[Dim], element: Callable[[Dims, Dims], Expr]) -> Tensor:
    """`reduction("add", (m, n), (k,), lambda i, r: a[i[0], r[0]] * b[r[0], i[1]])` is a matrix product.

    Half floats accumulate in float32.
    """
    extents = checked_shape(over)
    indices = axes_of(extents, "r")
    axes = tuple(axis for axis in indices if isinstance(axis, Axis))

    def reduced(outer: Dims) -> Expr:
        value = element(outer, indices)
        if 0 in extents:
            return const(identity(op, value.dtype), value.dtype)
        wide = value.dtype.widened
        return Reduce(wide, op, axes, value.cast(wide)).cast(value.dtype) if axes else value

    return compute(shape, reduced)


def full(shape: Iterable[Dim], value: Expr | Number, dtype: DType | None = None) -> Tensor:
    return compute(shape, lambda _: as_expr(value, dtype))


def broadcast_shape(*shapes: Dims) -> Dims:
    result: list[Dim] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        extents = sorted((extent for extent in column if extent != 1), key=lambda extent: isinstance(extent, Index))
        extents.sort(key=lambda extent: value_of(extent) == 1)
        if not all(_broadcasts(extent, extents[0]) for extent in extents[1:]):
            raise OperandError(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(extents[0] if extents else 1)
    return tuple(reversed(result))


def _broadcasts(extent: Dim, full: Dim) -> bool:
    """A run-time size that has been seen to broadcast may be 1 or full. Any other is taken to be always full."""
    if value_of(extent) == 1 and value_of(full) > 1:
        return guards.same((extent - 1) * (full - extent), 0)
    if guards.same(extent, full):
        return True
    for size in (extent, full):  # The refusal holds only while neither is 1.
        guards.same(size, 1)
    return False


def _broadcast_index(index: Dim, extent: Dim) -> Dim:
    """Along a run-time size that broadcasts, the stride is 0 or 1 at run time."""
    if value_of(extent) != 1:
        return index
    if isinstance(index, Axis) and extent != 1 and value_of(index.extent) == 1 and guards.same(index.extent, extent):
        return index
    return index * least(extent - 1, 1)


def elementwise(function: Callable[..., Expr], *operands: Tensor | Expr | Number) -> Tensor:
    """Apply a function of elements to tensors, which broadcast. Other operands are passed as they are."""
    shape = broadcast_shape(*[operand.shape for operand in operands if isinstance(operand, Tensor)])
    return compute(shape, lambda i: function(*[x.broadcast_at(i) if isinstance(x, Tensor) else x for x in operands]))
