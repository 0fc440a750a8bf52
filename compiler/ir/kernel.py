"""Kernels: fused groups of index expressions, free of names and weights, so that equal ones compile and tune once."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Symbol
from tilewright.compiler.ir.expr import Call, Expr, Load, Reduce
from tilewright.compiler.ir.graph import Routine
from tilewright.compiler.ir.loops import Buffer
from tilewright.compiler.ir.printer import Printer, show_signature, show_statements
from tilewright.compiler.ir.term import Term, cached, substitute, walk


class Stage(Term):
    """`place = value` at every point of `axes`, which are listed outermost in memory first.

    A stage's axis that has the name of one of the kernel's shared axes moves with it: by `scales[n]` steps for each
    step of shared axis `n`.
    """

    axes: tuple[Axis, ...]
    scales: tuple[int, ...]
    place: Load
    value: Expr

    @cached
    def reduce(self) -> Reduce | None:
        return next(iter(walk(self.value, Reduce)), None)

    @property
    def reduce_axes(self) -> tuple[Axis, ...]:
        return () if self.reduce is None else self.reduce.axes

    @cached
    def flops(self) -> int:
        """Operations at the hinted sizes. An elementary function counts as one. Choices by index count as none."""
        inner = 0 if self.reduce is None else len(walk(self.reduce, Call))
        steps = dim.value_of(dim.product(axis.extent for axis in self.reduce_axes)) if self.reduce_axes else 0
        points = dim.value_of(dim.product(axis.extent for axis in self.axes))
        choices = [c for c in walk(self.value, Call) if c.op == "select" and not walk(c.operands[0], Load)]
        epilogue = {*walk(self.value, Call)} - {*walk(tuple(choices), Call), *walk(self.reduce, Call)}
        return points * (len(epilogue) + (inner + 1) * steps)


class Repair(Term):
    """If `probe` is NaN anywhere in a tile of stage number `after`, then `stage` computes that tile again."""

    after: int
    probe: Expr
    stage: Stage


@dataclass(frozen=True)
class Kernel:
    """Stages that run in order within each tile of the `shared` axes, or else a routine.

    `buffers` and `sizes` are the arguments. A load from a buffer has one index. A stage passes values to later ones
    through a scratch buffer, indexed by each shared axis and then by one flat index; only a tile of it ever exists.
    """

    buffers: tuple[Buffer, ...]
    sizes: tuple[Symbol, ...]
    shared: tuple[Axis, ...]
    stages: tuple[Stage, ...]
    routine: Routine | None = None
    repairs: tuple[Repair, ...] = ()

    @cached
    def usual(self) -> Kernel:
        """Without its repairs and the arguments that only they take, none of which a schedule has a say in."""
        if not self.repairs:
            return self
        used = set(walk((self.shared, self.stages)))
        buffers = tuple(buffer for buffer in self.buffers if buffer in used)
        used.update(walk(buffers))
        return Kernel(buffers, tuple(size for size in self.sizes if size in used), self.shared, self.stages)

    @cached
    def text(self) -> str:
        return _show(self)

    @cached
    def family(self) -> str:
        """Identifies the code: kernels of one family differ only in the sizes that they expect at run time."""
        return _digest(self.text)

    @cached
    def key(self) -> str:
        """Identifies what is tuned: the family at these hints. For a static kernel, that is the family."""
        usual = self.usual
        return _digest(f"{usual.family} {usual.hints}") if usual.sizes else usual.family

    @property
    def hints(self) -> tuple[int, ...]:
        return tuple(dim.value_of(size) for size in self.sizes)

    def expecting(self, least: int) -> Kernel:
        """The same family, with its hints raised until each run-time extent, or else each of its sizes, is `least`."""
        extents = [axis.extent for stage in self.stages for axis in (*stage.axes, *stage.reduce_axes)]
        hints = {size.name: size.hint or 0 for size in self.sizes}
        for _ in range(least):
            short = walk(tuple(extent for extent in extents if dim.value_of(extent, hints) < least), Symbol)
            if not short:
                break
            hints |= {size.name: hints[size.name] + 1 for size in short if hints[size.name] < least}
        sizes = {size: Symbol(size.name, hints[size.name], size.low) for size in self.sizes}
        return Kernel(
            *substitute((self.buffers, self.sizes, self.shared, self.stages, self.routine, self.repairs), sizes)
        )

    @property
    def flops(self) -> int:
        return sum(stage.flops for stage in self.stages)

    @cached
    def bytes(self) -> int:
        """What it touches of its arguments, at the hinted sizes. Of a table that it gathers from, that is a part."""

        def elements(buffer: Buffer) -> int:
            loads = [load for load in walk(self.stages, Load) if load.source is buffer]
            touched = sum(dim.value_of(dim.product(axis.extent for axis in walk(load, Axis))) for load in loads)
            return min(touched or dim.value_of(buffer.size), dim.value_of(buffer.size))

        return sum(elements(buffer) * buffer.dtype.size for buffer in self.usual.buffers)

    def __str__(self) -> str:
        return self.text


def _show(kernel: Kernel) -> str:
    lines = [show_signature(kernel.buffers, kernel.sizes)]
    if kernel.routine is not None:
        lines.append(f"  {kernel.routine.name} for task < {kernel.routine.task.extent}:")
        lines += show_statements(kernel.routine.body, 2)
    if len(kernel.stages) > 1:
        lines.append(f"  in tiles of {Printer(()).ranges(kernel.shared) or 'everything'}:")
    for stage in kernel.stages:
        text = Printer(stage)
        lines.append(f"    for {text.ranges(stage.axes) or 'once'}: {text(stage.place)} = {text(stage.value)}")
    for repair in kernel.repairs:
        text = Printer(repair.stage)
        lines.append(
            f"    after a NaN in stage {repair.after}: {text(repair.stage.place)} = {text(repair.stage.value)}"
        )
    return "\n".join(lines)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
