"""The IR as text that reads like source code. Kernels are known by their text, so a change here orphans records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tilewright.compiler.ir.dim import Axis, Lane, Least, Loaded, Quotient, Sum, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Call, Check, Const, IndexValue, Load, Reduce, Repaired, Source
from tilewright.compiler.ir.graph import (
    Alias,
    Assemble,
    Compute,
    Constant,
    Graph,
    Input,
    Repeat,
    Result,
    Routine,
    Tensor,
)
from tilewright.compiler.ir.loops import (
    Across,
    Assign,
    Block,
    Buffer,
    For,
    If,
    LoopProgram,
    Prefetch,
    Register,
    Store,
    While,
)
from tilewright.compiler.ir.term import Term, walk

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}


class Printer:
    """Names each operation that `root` uses twice, where it first appears: `(x0 := a + b) * x0`."""

    def __init__(self, root: object, names: dict[Tensor, str] | None = None) -> None:
        uses = Counter(child for term in walk(root) for child in term.children)
        self.shared = {term for term, count in uses.items() if count > 1 and isinstance(term, Call | Reduce | Check)}
        self.bound: dict[Term, str] = {}
        self.tensors = names or {}

    def __call__(self, term: Any, nested: bool = False) -> str:
        if term in self.bound:
            return self.bound[term]
        text = self._plain(term)
        if term in self.shared:
            self.bound[term] = f"x{len(self.bound)}"
            return f"({self.bound[term]} := {text})"
        inner = term.index if isinstance(term, IndexValue) else term
        compound = isinstance(inner, Sum | Quotient) or (isinstance(inner, Call) and inner.op in _INFIX)
        return f"({text})" if nested and compound else text

    def join(self, terms: Iterable[Any]) -> str:
        return ", ".join(self(term) for term in terms)

    def ranges(self, axes: Iterable[Any]) -> str:
        return ", ".join(f"{axis.name} < {self(axis.extent)}" for axis in axes if isinstance(axis, Axis))

    def _plain(self, term: Any) -> str:
        match term:
            case Lane():
                return f"0:{term.width}" if term.extent == term.width else f"(0:{self(term.extent)} of {term.width})"
            case Axis() | Symbol() | Buffer() | Register():
                return term.name
            case Tensor():
                return self.tensors.get(term, term.sort_key)
            case Sum():
                return " + ".join(self._product(*part) for part in term.terms).replace("+ -", "- ")
            case Quotient():
                return f"{self(term.dividend, True)} // {self(term.divisor, True)}"
            case Least():
                return f"min({self.join(term.fields)})"
            case Loaded():
                return f"index({self.join(term.fields)})"
            case Const():
                return f"{term.array}" if term.dtype in (DType.F32, DType.I64) else f"{term.dtype}({term.value})"
            case IndexValue():
                return self(term.index)
            case Load():
                return f"{self(term.source)}[{self.join(term.indices)}]"
            case Call(op=op) if op in _INFIX:
                return f" {_INFIX[op]} ".join(self(operand, True) for operand in term.operands)
            case Call(op="cast" | "bitcast" as op):
                return f"{op}<{term.dtype}>({self.join(term.operands)})"
            case Call():
                return f"{term.op}({self.join(term.operands)})"
            case Reduce():
                return f"{'sum' if term.op == 'add' else term.op}({self(term.value)} for {self.ranges(term.axes)})"
            case Repaired():
                return f"unless_nan({self(term.value)}, sum({self(term.term)} for {self.ranges(term.axes)}))"
            case Across():
                return f"{term.op}_lanes({self(term.value)})"
            case Check():
                return f"check({self(term.value)}, {self(term.ok)}, {term.fault!r})"
            case Term():
                return f"{type(term).__name__}{term.fields}"
        return str(term)

    def _product(self, monomial: tuple[Term, ...], weight: int) -> str:
        factors = "*".join(self(atom, True) for atom in monomial)
        if not factors:
            return str(weight)
        return factors if weight == 1 else f"-{factors}" if weight == -1 else f"{weight}*{factors}"


def show(term: Term) -> str:
    return Printer(term)(term)


def _typed(source: Source) -> str:
    return f"{source.dtype}[{Printer(()).join(source.shape)}]"


def show_statements(block: Block, depth: int) -> Iterator[str]:
    indent = "  " * depth
    for statement in block:
        match statement:
            case Assign(targets, values) | Store(targets, values):
                text = Printer(statement)
                yield from (f"{indent}{text(a)} = {text(b)}" for a, b in zip(targets, values, strict=True))
            case Prefetch(places, level):
                yield f"{indent}prefetch L{level} {Printer(()).join(places)}"
            case For(axis, body):
                yield f"{indent}for {Printer(()).ranges([axis])}:"
                yield from show_statements(body, depth + 1)
            case While(condition, body):
                yield f"{indent}while {condition}:"
                yield from show_statements(body, depth + 1)
            case If(condition, then, otherwise):
                yield f"{indent}if {condition}:"
                yield from show_statements(then, depth + 1)
                if otherwise:
                    yield f"{indent}else:"
                    yield from show_statements(otherwise, depth + 1)


def show_signature(buffers: Iterable[Buffer], sizes: Iterable[Symbol]) -> str:
    arguments = [f"{buffer.name}: {buffer.role} {_typed(buffer)}" for buffer in buffers]
    return f"kernel({', '.join(arguments + [size.name for size in sizes])}):"


def show_loops(program: LoopProgram) -> str:
    lines = [show_signature(program.buffers, program.sizes)]
    lines += [f"  {buffer.name}: scratch {_typed(buffer)}" for buffer, _ in program.scratch]
    how = f"parallel(grain={program.grain}) " if program.parallel else ""
    lines.append(f"  {how}for {program.task} < {program.task.extent}:")
    return "\n".join([*lines, *show_statements(program.body, 2)])


def show_graph(graph: Graph) -> str:
    names = {tensor: f"t{n}" for n, tensor in enumerate(dict.fromkeys([*graph.inputs, *graph.tensors]))}
    lines = [f"{name}: {_typed(tensor)} = {_definition(tensor, names)}" for tensor, name in names.items()]
    return "\n".join([*lines, f"return {', '.join(names[output] for output in graph.outputs)}"])


def _definition(tensor: Tensor, names: dict[Tensor, str]) -> str:
    text = Printer(tensor.primitive, names)
    match tensor.primitive:
        case Input(name):
            return f"input {name!r}"
        case Constant():
            return "constant"
        case Compute(body):
            return text(body)
        case Alias(other):
            return f"alias {text(other)}"
        case Assemble(pieces):
            return "assemble " + ", ".join(f"{text(piece.tensor)} at [{text.join(piece.place)}]" for piece in pieces)
        case Result(Routine() as routine, position):
            return f"{routine.name}({text.join(tensor.operands)})[{position}]"
        case Result(Repeat() as loop, position):
            states = zip(loop.states, loop.initial, loop.updates, strict=True)
            carried = "; ".join(f"{text(state)} from {text(first)} by {text(then)}" for state, first, then in states)
            return f"repeat({loop.step} < {loop.trips}; {carried}; record {text.join(loop.records)})[{position}]"
    raise TypeError(f"unknown primitive {type(tensor.primitive).__name__}")
