"""What an operator receives for an attribute that is a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from tilewright.compiler.frontend.model import Body, Value
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, loop_counter

COUNTERS: ContextVar[tuple[Symbol, ...]] = ContextVar("counters", default=())  # Of the loops that are being traced.


@contextmanager
def counting() -> Iterator[Symbol]:
    """The counter of a native loop, whose step is traced inside."""
    counter = loop_counter()
    token = COUNTERS.set((*COUNTERS.get(), counter))
    try:
        yield counter
    finally:
        COUNTERS.reset(token)


@dataclass(frozen=True)
class Subgraph:
    """Calling it traces its nodes anew, within the scope of the node that holds it."""

    body: Body
    captured: frozenset[Tensor]  # What it reads from that scope.
    inline: Callable[[Sequence[Value]], tuple[Value, ...]]

    def __call__(self, *arguments: Value) -> tuple[Value, ...]:
        expected = len(self.body.inputs)
        if len(arguments) > expected or any(
            name not in self.body.constants for name in self.body.inputs[len(arguments) :]
        ):
            raise OperandError(f"its subgraph takes {expected} inputs, but is given {len(arguments)}")
        return self.inline(arguments)
