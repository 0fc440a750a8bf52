"""Control flow. Registers become phi nodes, which is simple because every statement is structured."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tilewright.compiler.backend.emit.elements import STATUS, Elements
from tilewright.compiler.backend.emit.writer import Operand, Writer, literal
from tilewright.compiler.ir.dim import Axis, Loaded
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Expr
from tilewright.compiler.ir.loops import Assign, Block, For, If, LoopProgram, Prefetch, Register, Store, While
from tilewright.compiler.ir.term import walk

Registers = dict[Register, Operand]

_PARAMETERS = "ptr %buffers, ptr %sizes, i64 %begin, i64 %end, ptr %scratch"
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


def emit(program: LoopProgram, name: str) -> str:
    """A module with one function, whose signature `LoopProgram` describes. The target comes in when it is compiled."""
    function = _Function()
    function.program(program)
    head = f'define i32 @"{name}"({_PARAMETERS}) {_ATTRIBUTES} {{'
    return "\n".join([head, *function.out.lines, "}", *function.out.declarations.values(), ""])


def _assigned(block: Block) -> Iterator[Register]:
    for statement in block:
        match statement:
            case Assign():
                yield from statement.registers
            case For() | While():
                yield from _assigned(statement.body)
            case If():
                yield from _assigned(statement.then + statement.otherwise)


class _Function:
    def __init__(self) -> None:
        self.out = Writer()
        self.elements = Elements(self.out)
        self.indices, self.memory = self.elements.indices, self.elements.memory

    def program(self, program: LoopProgram) -> None:
        self.out.do(f"{STATUS.name} = alloca i32")
        self.out.do(f"store i32 0, {STATUS}")
        for position, buffer in enumerate(program.buffers):
            self.memory.bases[buffer] = self._argument("%buffers", position, "ptr")
        for position, size in enumerate(program.sizes):
            self.indices.known[size] = self._argument("%sizes", position, "i64")
        for buffer, offset in program.scratch:
            self.memory.bases[buffer] = self.out.address(Operand("%scratch", "ptr"), "i8", self.indices(offset))
        self._count(program.task, Operand("%begin", "i64"), Operand("%end", "i64"), program.body)
        self.out.do(f"ret {self.out.value(f'load i32, {STATUS}', 'i32')}")

    def _argument(self, array: str, position: int, scalar: str) -> Operand:
        """A slot has 64 bits on every target. A narrower pointer lies in its low ones, which come first."""
        slot = self.out.address(Operand(array, "ptr"), "i64", literal(position, "i64"))
        return self.out.value(f"load {scalar}, {slot}", scalar)

    def _block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Assign():
                    self._assign(statement)
                case Store(places, values):
                    self.memory.store_all(places, self.elements.statement(values))
                case Prefetch(places, level):
                    self.elements.statement()
                    for place in places:
                        self.memory.prefetch(place, level)
                case For(axis, body):
                    self.elements.statement()
                    if not any(isinstance(inner, For | If) for inner in body):
                        self.indices.hoist(statement)
                    self._count(axis, literal(0, "i64"), self._stop(axis), body)
                case While():
                    self._while(statement)
                case If():
                    self._branch(statement)

    def _assign(self, assign: Assign) -> None:
        """Accumulators settle in the order given. LLVM would load early or regroup sums, and spill to do so."""
        assigned: Registers = {}
        evaluated = zip(assign.registers, assign.values, self.elements.statement(assign.values), strict=True)
        for register, value, operand in evaluated:
            assigned[register] = self.out.widen(operand, register.width)
            if register.width > 1 and register in value.variables:
                self.out.settle(assigned[register])
        self.elements.registers |= assigned

    def _stop(self, axis: Axis) -> Operand:
        """Frozen if it follows from data: LLVM's strength reduction would compute its clamps again in each step."""
        stop = self.indices(axis.extent)
        return self.out.value(f"freeze {stop}", "i64") if walk(axis.extent, Loaded) else stop

    def _test(self, condition: Expr) -> Operand:
        return next(self.elements.statement([condition]))

    def _while(self, loop: While) -> None:
        def step() -> Operand:
            self._block(loop.body)
            return self._test(loop.condition)

        self._loop(self._test(loop.condition), list(_assigned(loop.body)), step)

    def _count(self, axis: Axis, start: Operand, stop: Operand, body: Block) -> None:
        counter = Register(DType.I64, self.out.fresh("counter"), 1)
        self.elements.registers[counter] = start

        def step() -> Operand:
            current = self.indices.known[axis] = self.elements.registers[counter]
            self._block(body)
            following = self.elements.registers[counter] = self.out.binary("add nsw", current, 1)
            return self.out.binary("icmp ne", following, stop)

        surely = start.name == "0" and isinstance(axis.extent, int) and axis.extent > 0
        self._loop(None if surely else self.out.binary("icmp slt", start, stop), [counter, *_assigned(body)], step)
        del self.elements.registers[counter]

    def _loop(self, enter: Operand | None, changed: list[Register], step: Callable[[], Operand]) -> None:
        """A loop tested at its end: `step` writes the body, and returns whether to go round again."""
        out, before, entry = self.out, dict(self.elements.registers), self.out.block
        body, after = out.fresh("loop"), out.fresh("after")
        out.do(f"br label %{body}" if enter is None else f"br {enter}, label %{body}, label %{after}")
        out.start(body)
        phis = {r: before[r]._replace(name=out.fresh("%phi")) for r in dict.fromkeys(changed) if r in before}
        header = len(out.lines)
        self.elements.registers |= phis
        with self.indices.scope():
            out.do(f"br {step()}, label %{body}, label %{after}")
        end, latest = out.block, self.elements.registers
        out.lines[header:header] = [
            f"  {phi.name} = phi {phi.type} [{before[r].name}, %{entry}], [{latest[r].name}, %{end}]"
            for r, phi in phis.items()
        ]
        out.start(after)
        if enter is not None:
            self._merge((entry, before), (end, latest))

    def _branch(self, branch: If) -> None:
        out, before = self.out, self.elements.registers
        then, otherwise, after = out.fresh("then"), out.fresh("else"), out.fresh("after")
        out.do(f"br {self._test(branch.condition)}, label %{then}, label %{otherwise}")
        arrivals = []
        for label, block in ((then, branch.then), (otherwise, branch.otherwise)):
            out.start(label)
            self.elements.registers = dict(before)
            with self.indices.scope():
                self._block(block)
            out.do(f"br label %{after}")
            arrivals.append((out.block, self.elements.registers))
        out.start(after)
        self._merge(*arrivals)

    def _merge(self, first: tuple[str, Registers], second: tuple[str, Registers]) -> None:
        """Where two paths meet, a register lives on if both have set it."""
        self.elements.registers = merged = {}
        for register, a in first[1].items():
            b = second[1].get(register)
            if a == b:
                merged[register] = a
            elif b is not None:
                phi = f"phi {a.type} [{a.name}, %{first[0]}], [{b.name}, %{second[0]}]"
                merged[register] = self.out.value(phi, a.scalar, a.width)
