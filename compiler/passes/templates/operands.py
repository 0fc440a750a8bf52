"""How tensors go into templates and come out of them."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Axis, Dim, Dims
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import Alias, Result, Routine, Tensor
from tilewright.compiler.ir.loops import Assign, Buffer, Builder, Register, Store, Template
from tilewright.compiler.passes.patterns import loaded


def holder(x: Tensor) -> Tensor:
    """The tensor that this one is a reshape of."""
    while isinstance(x.body, Load) and x.body.source.size == x.size and x.body.offset == dim.flatten(x.axes, x.shape):
        x = loaded(x.body)
    return x


def whole(x: Tensor, shape: Dims | None = None, dtype: DType | None = None) -> Tensor:
    """Its row-major memory, perhaps under another shape and type."""
    return Tensor(dtype or x.dtype, x.shape if shape is None else shape, Alias(holder(x)))


def output(number: int, dtype: DType, *shape: Dim) -> Buffer:
    return Buffer(dtype, shape, f"out{number}", "output")


def scratch(name: str, dtype: DType, *shape: Dim) -> Buffer:
    return Buffer(dtype, shape, name, "scratch")


def results(outputs: Sequence[Buffer], *templates: Template) -> list[Tensor]:
    """What the templates leave in the outputs, when they have run in order."""
    routine = Routine(templates[-1].name, tuple(outputs), Axis("task", 1), templates)
    return [Tensor(each.dtype, each.shape, Result(routine, n)) for n, each in enumerate(outputs)]


def vectors(code: Builder, name: str, values: Sequence[Expr], width: int) -> list[Register]:
    """Registers that start with these values."""
    registers = [code.declare(name, value.dtype, width) for value in values]
    update(code, registers, values)
    return registers


def update(code: Builder, registers: Sequence[Register], values: Sequence[Expr]) -> None:
    code.add(Assign(tuple(registers), tuple(values)))


def store(code: Builder, places: Sequence[Expr], values: Sequence[Expr]) -> None:
    code.add(Store(as_loads(places), tuple(values)))


def as_loads(places: Sequence[Expr]) -> tuple[Load, ...]:
    return tuple(place for place in places if isinstance(place, Load))
