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
    One that `carries` a value from one storage to another is left out where the two are the same memory.
    """

    kernel: Kernel
    buffers: tuple[Storage | Tensor, ...]
    sizes: Dims
    faults: tuple[str, ...]
    origins: tuple[str, ...]
    carries: tuple[Storage, Storage] | None = None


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

    @property
    def in_place(self) -> tuple[tuple[int, int], ...]:
        """The inputs and outputs, by position, for which a caller may give one array: the input is not read again."""
        inputs, outputs = ({each: n for n, each in enumerate(side)} for side in (self.inputs, self.outputs))
        pairs: list[tuple[int, int]] = []
        later: set[object] = set()
        for step in reversed(self.steps):
            if isinstance(step, Launch) and step.carries is not None:
                source, target = step.carries
                if source in inputs and target in outputs and source not in later:
                    pairs.append((inputs[source], outputs[target]))
            later.update(_used(step))
        return tuple(pairs)


def _used(step: Step) -> Iterator[object]:
    match step:
        case Launch():
            yield from step.buffers
        case Copy():
            yield from (step.source, step.target)
        case Loop():
            yield step.proceed
            yield from (each for inner in step.body for each in _used(inner))


def _launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _launches(step.body)
        elif isinstance(step, Launch):
            yield step
