"""Writes the text of one LLVM function. Plain strings are an order of magnitude faster than llvmlite's IR objects."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.compiler.ir.dtype import DType

_FLOATS = {DType.F32: "float", DType.F64: "double"}
_SUFFIXES = {"float": "f32", "double": "f64", "ptr": "p0"}


class Operand(NamedTuple):
    """An LLVM operand: a scalar if `width` is 1, else a vector."""

    name: str
    scalar: str
    width: int = 1

    @property
    def type(self) -> str:
        return type_name(self.scalar, self.width)

    @property
    def suffix(self) -> str:
        """How intrinsics spell this type."""
        return f"{'' if self.width == 1 else f'v{self.width}'}{_SUFFIXES.get(self.scalar, self.scalar)}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def type_name(scalar: str, width: int) -> str:
    return scalar if width == 1 else f"<{width} x {scalar}>"


def stored_type(dtype: DType) -> str:
    """Half floats are held as their bits."""
    return _FLOATS.get(dtype, f"i{8 * dtype.size}")


def register_type(dtype: DType) -> str:
    return "i1" if dtype is DType.BOOL else stored_type(dtype)


def literal(text: object, scalar: str, width: int = 1) -> Operand:
    return Operand(str(text) if width == 1 else f"splat ({scalar} {text})", scalar, width)


def vector(items: Iterable[object], scalar: str) -> Operand:
    typed = [f"{scalar} {item}" for item in items]
    return Operand(f"<{', '.join(typed)}>", scalar, len(typed))


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = ["entry:"]
        self.declarations: dict[str, str] = {}
        self.block = "entry"
        self._numbers = itertools.count()

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def value(self, instruction: str, scalar: str, width: int = 1) -> Operand:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return Operand(name, scalar, width)

    def start(self, block: str) -> None:
        self.block = block
        self.lines.append(f"{block}:")

    def call(self, function: str, like: Operand | None, *arguments: Operand) -> Operand:
        """Call an intrinsic whose result has the type of `like`, or that has no result."""
        returns = "void" if like is None else like.type
        if function not in self.declarations:
            self.declarations[function] = f"declare {returns} @{function}({', '.join(a.type for a in arguments)})"
        instruction = f"call {returns} @{function}({', '.join(map(str, arguments))})"
        if like is None:
            self.do(instruction)
            return Operand("", "void")
        return self.value(instruction, like.scalar, like.width)

    def settle(self, operand: Operand) -> None:
        """The value is computed by this point, and LLVM's scheduler moves nothing across it. It is no instruction."""
        self.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
        self.do(f"call void (...) @llvm.fake.use({operand})")

    def intrinsic(self, name: str, *arguments: Operand) -> Operand:
        return self.call(f"llvm.{name}.{arguments[0].suffix}", arguments[0], *arguments)

    def binary(self, opcode: str, left: Operand, right: Operand | int) -> Operand:
        name = literal(right, left.scalar, left.width).name if isinstance(right, int) else right.name
        return self.value(f"{opcode} {left}, {name}", "i1" if "cmp " in opcode else left.scalar, left.width)

    def select(self, condition: Operand, then: Operand, otherwise: Operand) -> Operand:
        return self.value(f"select {condition}, {then}, {otherwise}", then.scalar, then.width)

    def convert(self, opcode: str, operand: Operand, scalar: str, width: int = 0) -> Operand:
        width = width or operand.width
        return self.value(f"{opcode} {operand} to {type_name(scalar, width)}", scalar, width)

    def shuffle(self, first: Operand, second: Operand | None, picks: Iterable[int]) -> Operand:
        order = vector(picks, "i32")
        other = second or first._replace(name="poison")
        return self.value(f"shufflevector {first}, {other}, {order}", first.scalar, order.width)

    def lanes(self, operand: Operand, start: int, count: int) -> Operand:
        if count == 1:
            return self.value(f"extractelement {operand}, i32 {start}", operand.scalar)
        return self.shuffle(operand, None, range(start, start + count))

    def widen(self, operand: Operand, width: int) -> Operand:
        """Broadcast a scalar. Vectors pass through."""
        if operand.width == width:
            return operand
        if not operand.name.startswith("%"):
            return literal(operand.name, operand.scalar, width)
        kind = type_name(operand.scalar, width)
        first = self.value(f"insertelement {kind} poison, {operand}, i32 0", operand.scalar, width)
        return self.value(f"shufflevector {first}, {kind} poison, <{width} x i32> zeroinitializer", first.scalar, width)

    def address(self, base: Operand, element: str, offset: Operand) -> Operand:
        return self.value(f"getelementptr {element}, {base}, {offset}", "ptr", offset.width)
