"""Expressions as LLVM values. Scalars are broadcast where they meet a vector."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Sequence

from tilewright.compiler.backend.emit.indices import Indices, lane_of
from tilewright.compiler.backend.emit.instructions import cast, operate
from tilewright.compiler.backend.emit.memory import Memory
from tilewright.compiler.backend.emit.writer import Operand, Writer, literal, register_type
from tilewright.compiler.backend.math import expand
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Check, Const, Expr, IndexValue, Load
from tilewright.compiler.ir.loops import Across, Register
from tilewright.compiler.ir.term import walk

STATUS = Operand("%status", "ptr")


class Elements:
    def __init__(self, out: Writer) -> None:
        self.out = out
        self.indices = Indices(out, self.value)
        self.memory = Memory(out, self.indices)
        self.registers: dict[Register, Operand] = {}
        self._done: dict[Expr, Operand] = {}
        self._broadcasts: dict[tuple[Operand, int], Operand] = {}

    def statement(self, values: Sequence[Expr] = ()) -> Iterator[Operand]:
        """Begin a statement, and evaluate its values one by one. What they have in common is computed once."""
        self._done, self._broadcasts = {}, {}
        if len(values) > 1:
            self._done.update(self.memory.transposed(walk(tuple(values), Load)).items())
        return map(self.value, values)

    def value(self, expr: Expr) -> Operand:
        value = self._done.get(expr)
        if value is None:
            value = self._done[expr] = self._evaluate(expr)
        return value

    def _evaluate(self, expr: Expr) -> Operand:
        match expr:
            case Call():
                return self._call(expr)
            case Load():
                return self.memory.load(expr)
            case Register():
                return self.registers[expr]
            case Const():
                return self._constant(expr)
            case IndexValue():
                return self.indices(expr.index)
            case Across():
                return self._across(expr)
            case Check():
                self._report(expr)
                return self.value(expr.value)
        raise TypeError(f"cannot emit {expr}")

    def _constant(self, const: Const) -> Operand:
        scalar = register_type(const.dtype)
        if const.dtype in (DType.F32, DType.F64):
            return literal(f"0x{struct.pack('>d', const.value).hex()}", scalar)
        return literal(int.from_bytes(const.data, "little", signed=True), scalar)

    def _call(self, call: Call) -> Operand:
        # Operands first: in a chain of functions, the recursion then goes through one expansion at a time.
        operands = [self.value(operand) for operand in call.operands]
        simpler = expand(call)
        if simpler is not None:
            return self.value(simpler)
        op, last = call.op, call.operands[-1]
        if op == "cast":
            return cast(self.out, operands[0], last.dtype, call.dtype)
        if op == "bitcast":
            return self.out.convert("bitcast", operands[0], register_type(call.dtype))
        if op in ("max", "min") and isinstance(last, Const) and not math.isnan(last.value):
            op = "larger" if op == "max" else "smaller"
        width = max(operand.width for operand in operands)
        return operate(self.out, op, last.dtype, [self._widened(operand, width) for operand in operands])

    def _widened(self, operand: Operand, width: int) -> Operand:
        if operand.width != width and (operand, width) not in self._broadcasts:
            self._broadcasts[operand, width] = self.out.widen(operand, width)
        return self._broadcasts.get((operand, width), operand)

    def _across(self, across: Across) -> Operand:
        value = self.value(across.value)
        if across.dtype is DType.BOOL and across.op in ("and", "or") and value.width > 1:
            return self.out.call(f"llvm.vector.reduce.{across.op}.{value.suffix}", Operand("", "i1"), value)
        while value.width > 1:
            half = value.width // 2
            halves = [self.out.lanes(value, start, half) for start in (0, half)]
            value = operate(self.out, across.op, across.dtype, halves)
        return value

    def _report(self, check: Check) -> None:
        failed = self.out.binary("xor", self.value(check.ok), -1)
        lane = lane_of(check.ok)
        if failed.width > 1:
            failed = failed if lane is None else self.out.binary("and", failed, self.indices.mask(lane))
            failed = self.out.call(f"llvm.vector.reduce.or.{failed.suffix}", Operand("", "i1"), failed)
        before = self.out.value(f"load i32, {STATUS}", "i32")
        self.out.do(f"store {self.out.select(failed, literal(check.fault, 'i32'), before)}, {STATUS}")
