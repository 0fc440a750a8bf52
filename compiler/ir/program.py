"""Programs: a graph as the sequence of kernel launches that computes it. Schedules and addresses are still open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.compiler.ir.dim import Dim, Dims, Symbol
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Storage:
    """Memory for one value. It is the caller's if the program lists it as an input or output, else the arena's."""

    bytes: Dim


@dataclass(frozen=True, eq=False)
class Launch:
    """One call of a kernel, with a value for each of its buffers and sizes.

    A "constant" buffer is bound to a tensor, whose content `ir.evaluate` gives. Status `n` means `faults[n - 1]`.
    """

    kernel: Kernel
    buffers: tuple[Storage | Tensor, ...]
    sizes: Dims
    faults: tuple[str, ...]
    origins: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Copy:
    """Copies `bytes` bytes to `offset` in the target. Without a source, it writes zeros."""

    source: Storage | None
    target: Storage
    offset: Dim
    bytes: Dim


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` for `step` from 0 up to `trips`, but ends before a step at which the byte in `proceed` is 0.

    Storage that is used both inside and outside the body must stay alive for the whole loop.
    """

    step: Symbol
    trips: Dim
    proceed: Storage | None
    body: tuple[Step, ...]


Step = Launch | Copy | Loop


@dataclass(frozen=True)
class Program:
    """`inputs` and `outputs` match the graph's, one for one, row-major. They are distinct, even if values repeat."""

    inputs: tuple[Storage, ...]
    outputs: tuple[Storage, ...]
    steps: tuple[Step, ...]

    @property
    def launches(self) -> list[Launch]:
        return list(_launches(self.steps))


def _launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _launches(step.body)
        elif isinstance(step, Launch):
            yield step
