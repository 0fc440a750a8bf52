"""Tensors that say what they are as a whole, beside what each of their elements is.

To everything but `passes.composites` such a tensor is a view of its plain definition. That pass reads its `form`.
"""

from __future__ import annotations

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Dim
from tilewright.compiler.ir.expr import Source
from tilewright.compiler.ir.graph import Compute, Routine, Tensor
from tilewright.compiler.ir.term import Term


class TiledRoutine(Routine):
    """What a template has written. At any sizes, each of its tasks is worth a thread's claim."""


class Form(Term):
    """What a composite is, with its operands."""


class Composite(Compute):
    form: Form


def composite(plain: Tensor, form: Form) -> Tensor:
    return plain if plain.size == 0 else Tensor(plain.dtype, plain.shape, Composite(plain[plain.axes], form))


def form_of(tensor: Tensor) -> Form | None:
    return tensor.primitive.form if isinstance(tensor.primitive, Composite) else None


class BlockProduct(Form):
    """`x @ ((levels - zeros) * scales).T`, where the model allows each block of `x` to be rounded to bytes.

    `packed` has the levels of each column in bytes, the first in the lowest bits. `scales` and `zeros` are by column
    and block. Without zero points, the middle level stands for zero.
    """

    x: Tensor
    packed: Tensor
    scales: Tensor
    zeros: Tensor | None
    bits: int
    block: int


class Append(Form):
    """A cache by batch, head, row and feature: `past`, with `new` from each sequence's `start` to its `end`.

    Later rows are zero if it `clears` them, which a caller whose past and present are one array does without.
    `grown` is another tensor of the graph, which holds just the rows up to the end.
    """

    past: Tensor
    new: Tensor
    start: Tensor
    end: Tensor
    clears: bool
    grown: Tensor | None


class Sight(Term):
    """Which keys a query sees: `left` before its own, or all if that is negative, and later ones unless `is_causal`.

    Each sequence's first query stands at row `start`, and its keys stop at `end`, which is at most `reach`.
    """

    start: Source
    end: Source
    reach: Dim
    left: int
    is_causal: bool

    def first(self, sequence: Dim, position: Dim) -> Dim:
        return 0 if self.left < 0 else dim.greatest(self._own(sequence, position) - self.left, 0)

    def stop(self, sequence: Dim, position: Dim) -> Dim:
        end = self.end[sequence].as_index(self.reach + 1)
        return dim.least(end, self._own(sequence, position) + 1) if self.is_causal else end

    def _own(self, sequence: Dim, position: Dim) -> Dim:
        return self.start[sequence].as_index(self.reach + 1) + position


class CachedAttention(Form):
    """Queries by batch, head, position and feature over two caches. The result is by batch, position and feature."""

    queries: Tensor
    keys: Tensor
    values: Tensor
    sinks: Tensor | None
    sight: Sight
    scale: float
    cap: float
