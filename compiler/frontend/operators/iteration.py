"""Runs a step repeatedly: as a native loop where all steps give the same shapes, or else unrolled."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.compiler.frontend import limits, values
from tilewright.compiler.frontend.model import Value
from tilewright.compiler.frontend.operators import ragged
from tilewright.compiler.frontend.subgraph import counting
from tilewright.compiler.ir import dim, guards
from tilewright.compiler.ir.dim import Dim, Dims, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import OperandError
from tilewright.compiler.ir.graph import Tensor, compute, constant, full, placeholder
from tilewright.compiler.ir.tensors import concat, narrow, repeat, reshape, spliced
from tilewright.compiler.ports import Port

UNLIMITED = 2**62

# Records are allocated for every step that a loop may take. Where it may end early and that would be more than this,
# it runs twice: once to count its steps, and once to record them.
_SPECULATIVE_BYTES = 2**24


@dataclass(frozen=True)
class StepResult:
    """Of one step, or of the whole loop, whose records are those of its steps, stacked."""

    states: Sequence[Value]
    records: Sequence[Tensor]
    proceed: Tensor | None = None  # A boolean scalar. None means yes.


Step = Callable[[Dim, Sequence[Value]], StepResult]


def iterate(step: Step, limit: Tensor, start: StepResult, recorded: Sequence[Port | None]) -> StepResult:
    """At most `limit` steps, an int64 scalar. `recorded` declares the records, for the case that no step is taken."""
    try:
        with values.reading(_only_if_entered(limit, start)):
            native = _NativeLoop.traced(step, start)
    except (guards.UndecidableError, OperandError):
        # A fault in the step is none of the loop's if the step is never taken. If it is, it comes up again.
        native = None
    return _unrolled(step, limit, start, recorded) if native is None else native.run(limit)


def _only_if_entered(limit: Tensor, start: StepResult) -> values.Reader:
    """A read runs what leads up to it, which must not fail on behalf of a step that is never taken."""
    outside = contextvars.copy_context()
    entered = limit > 0 if start.proceed is None else start.proceed & (limit > 0)

    def read(tensor: Tensor) -> Dims:
        if not outside.run(values.integers, entered)[0]:
            raise guards.UndecidableError("the loop takes no step")
        return outside.run(values.sizes, tensor)

    return read


def stack(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in tensors], axis)


def take(x: Tensor, axis: int, position: Dim) -> Tensor:
    """The slice at a position that the caller keeps in bounds, without that axis."""
    return compute(spliced(x.shape, axis), lambda i: x[(*i[:axis], position, *i[axis:])])


def is_like(a: Tensor, b: Tensor) -> bool:
    return a.dtype is b.dtype and a.rank == b.rank and all(map(guards.same, a.shape, b.shape))


@dataclass(frozen=True)
class _NativeLoop:
    counter: Symbol
    states: list[tuple[Tensor, Tensor, Tensor]]  # The placeholder, the initial value and the update of each.
    records: Sequence[Tensor]
    first: Tensor  # Whether to take the first step.
    further: Tensor  # Whether to take another.

    @staticmethod
    def traced(step: Step, start: StepResult) -> _NativeLoop:
        initial = [state for state in start.states if isinstance(state, Tensor)]
        if len(initial) < len(start.states):
            raise guards.UndecidableError("only tensors can be carried through a native loop")
        inputs = [placeholder("state", x.dtype, x.shape) for x in initial]
        with counting() as counter, ragged.collecting() as lengths:
            outcome = step(counter, inputs)
        updates = []
        for state, update in zip(inputs, outcome.states, strict=True):
            if not isinstance(update, Tensor) or not is_like(state, update):
                raise guards.UndecidableError("a state changes its shape")
            updates.append(_reshaped(update, state))
        first, further = (constant(True) if each.proceed is None else each.proceed for each in (start, outcome))
        further, *results = ragged.without_lengths([further, *updates, *outcome.records], lengths)
        states = list(zip(inputs, initial, results, strict=False))
        return _NativeLoop(counter, states, results[len(states) :], first, further)

    def run(self, limit: Tensor) -> StepResult:
        ends_early = not all(values.simplified(x) is constant(True) for x in (self.first, self.further))
        if not self.records and (ends_early or not values.simplified(limit).is_constant):
            return self._while(limit, UNLIMITED, ())[0]
        trips = dim.greatest(values.sizes(limit)[0], 0)
        if not ends_early:
            if isinstance(trips, int) and trips >= UNLIMITED:
                raise OperandError("the loop never ends")
            return self._for(trips)
        if not guards.at_most(trips * sum(x.size * x.dtype.size + 1 for x in self.records), _SPECULATIVE_BYTES):
            return self._for(values.sizes(self._while(limit, UNLIMITED, ())[1])[0])
        if guards.same(trips, 0):
            return self._for(0)
        outcome, count = self._while(limit, trips, self.records)
        (taken,) = values.sizes(count)
        return StepResult(outcome.states, [narrow(record, 0, 0, taken) for record in outcome.records])

    def _for(self, trips: Dim) -> StepResult:
        if guards.same(trips, 0):
            empty = [full((0, *record.shape), 0, record.dtype) for record in self.records]
            return StepResult([initial for _, initial, _ in self.states], empty)
        results = repeat(trips, self.counter, self.states, self.records)
        return StepResult(results[: len(self.states)], results[len(self.states) :])

    def _while(self, limit: Tensor, trips: Dim, records: Sequence[Tensor]) -> tuple[StepResult, Tensor]:
        """Also gives the number of steps taken."""
        proceed, count = placeholder("proceed", DType.BOOL, ()), placeholder("count", DType.I64, ())
        control = [
            (proceed, self.first & (limit > 0), self.further & (limit > count + 1)),
            (count, constant(0, DType.I64), count + 1),
        ]
        _, taken, *results = repeat(trips, self.counter, [*control, *self.states], records, proceed)
        return StepResult(results[: len(self.states)], results[len(self.states) :]), taken


def _reshaped(x: Tensor, like: Tensor) -> Tensor:
    """Sizes that a guard has found equal may still be spelled differently."""
    return x if x.shape == like.shape else compute(like.shape, x.__getitem__)


def _unrolled(step: Step, limit: Tensor, outcome: StepResult, recorded: Sequence[Port | None]) -> StepResult:
    (trips,) = values.sizes(limit)
    rows: list[Sequence[Tensor]] = []
    while guards.at_most(len(rows) + 1, trips) and (outcome.proceed is None or values.integers(outcome.proceed)[0]):
        limits.check_steps(len(rows) + 1)
        outcome = step(len(rows), outcome.states)
        rows.append(outcome.records)
    if not rows:
        return StepResult(outcome.states, [_no_records(port) for port in recorded])
    return StepResult(outcome.states, [stack(column) for column in zip(*rows, strict=True)])


def _no_records(port: Port | None) -> Tensor:
    if port is None:
        raise OperandError("it takes no step, and its body does not declare the types of its outputs")
    return full((0, *[extent if isinstance(extent, int) else 0 for extent in port.shape or ()]), 0, port.dtype)
