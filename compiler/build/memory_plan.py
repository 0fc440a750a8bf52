"""The static memory plan: which values of a program share memory.

The arena is a row of slots. A slot's tenants are never alive together, and it is as large as the largest of them. So
the plan is right at every size, although it is chosen at the hinted ones.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.program import Copy, Launch, Loop, Program, Step, Storage
from tilewright.compiler.runtime.memory import aligned

Slot = list[Storage]

# A value takes a slot within this many doublings of its own size. Small values that live long would otherwise keep
# one large slot each from being used again.
_DOUBLINGS = 2


@dataclass
class _Span:
    first: int
    last: int


def plan_memory(program: Program) -> list[Slot]:
    """A slot for each value but the program's inputs and outputs. Takes time in proportion to the program."""
    callers = {*program.inputs, *program.outputs}
    lives = {storage: life for storage, life in _lifetimes(program.steps).items() if storage not in callers}
    born, dying = defaultdict(list), defaultdict(list)
    for storage, life in lives.items():
        born[life.first].append(storage)
        dying[life.last].append(storage)
    slots = _Slots()
    for time in sorted(born.keys() | dying.keys()):
        for storage in born[time]:
            slots.admit(storage)
        for storage in dying[time]:
            slots.release(storage)
    return slots.tenants


def planned_bytes(slots: Sequence[Slot]) -> int:
    """At the hinted sizes."""
    return sum(aligned(max(dim.value_of(storage.bytes) for storage in slot)) for slot in slots)


def _lifetimes(steps: Sequence[Step]) -> dict[Storage, _Span]:
    """From first use to last. A loop comes back to its start, so a life that crosses its edge covers all of it."""
    firsts: dict[Storage, tuple[_Span, ...]] = {}
    lasts: dict[Storage, tuple[_Span, ...]] = {}
    for storage, around in _uses(steps, (), itertools.count()):
        firsts.setdefault(storage, around)
        lasts[storage] = around
    lives = {}
    for storage, first in firsts.items():
        apart = ((a, b) for a, b in zip(first, lasts[storage], strict=False) if a is not b)
        begin, end = next(apart, (first[-1], first[-1]))
        lives[storage] = _Span(begin.first, end.last)
    return lives


def _uses(
    steps: Sequence[Step], loops: tuple[_Span, ...], clock: Iterator[int]
) -> Iterator[tuple[Storage, tuple[_Span, ...]]]:
    """Each use, with the spans of the loops around it and last of its own step. A loop's end is filled in later."""
    for step in steps:
        now = next(clock)
        used: Sequence[object]
        match step:
            case Launch():
                used = step.buffers
            case Copy():
                used = step.source, step.target
            case Loop():
                used = (step.proceed,)
        span = _Span(now, now)
        yield from ((storage, (*loops, span)) for storage in used if isinstance(storage, Storage))
        if isinstance(step, Loop):
            yield from _uses(step.body, (*loops, span), clock)
            span.last = next(clock)


class _Slots:
    def __init__(self) -> None:
        self.tenants: list[Slot] = []
        self._ranks: list[int] = []  # The bit length of each slot's size.
        self._homes: dict[Storage, int] = {}
        self._free: dict[int, list[tuple[int, int]]] = defaultdict(list)  # By rank: when it was freed, and the slot.
        self._clock = itertools.count()

    def admit(self, storage: Storage) -> None:
        """Into the slot that was freed last, whose memory is likeliest to be in cache. Failing that, one grows."""
        rank = (aligned(dim.value_of(storage.bytes)) - 1).bit_length()
        roomy = [stack for n in range(_DOUBLINGS + 1) if (stack := self._free[rank + n])]
        tight = [stack for n in range(1, _DOUBLINGS + 1) if (stack := self._free[rank - n])]
        if roomy or tight:
            _, home = (max(roomy, key=lambda stack: stack[-1]) if roomy else tight[0]).pop()
        else:
            home = len(self.tenants)
            self.tenants.append([])
            self._ranks.append(0)
        self.tenants[home].append(storage)
        self._ranks[home] = max(self._ranks[home], rank)
        self._homes[storage] = home

    def release(self, storage: Storage) -> None:
        home = self._homes[storage]
        self._free[self._ranks[home]].append((next(self._clock), home))
