"""A fused graph as a program: where each tensor lives, and the order of the launches and loops that fill them."""

from __future__ import annotations

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.expr import Expr, Load
from tilewright.compiler.ir.graph import (
    Alias,
    Assemble,
    Graph,
    Piece,
    Repeat,
    Result,
    Routine,
    Tensor,
    ancestors,
    computed,
    pinned,
    placeholder,
)
from tilewright.compiler.ir.program import Copy, Loop, Program, Step, Storage
from tilewright.compiler.ir.term import substitute
from tilewright.compiler.passes.choices import Choices
from tilewright.compiler.passes.grouping import groups
from tilewright.compiler.passes.kernels import KernelMaker
from tilewright.compiler.passes.patterns import binding, is_view, loaded
from tilewright.compiler.passes.scopes import Scope, scopes


def _bytes(tensor: Tensor) -> dim.Dim:
    return tensor.size * tensor.dtype.size


def _is_generated(tensor: Tensor) -> bool:
    """Whether it follows from its indices alone, as a border does."""
    return is_view(tensor) and not tensor.operands


def _element(tensor: Tensor) -> Expr:
    return tensor.body if tensor.body is not None and _is_generated(tensor) else tensor[tensor.axes]


def _surely_needed(tensor: Tensor) -> tuple[Tensor, ...]:
    """A loop that may take no step needs nothing that only its body reads. That might fail, or never end."""
    loop = tensor.loop
    return tensor.operands if loop is None or loop.proceed is None else loop.initial


def sequence(graph: Graph, choices: Choices | None = None) -> Program:
    return _Sequencer(graph, choices or Choices()).program()


class _Sequencer:
    def __init__(self, graph: Graph, choices: Choices) -> None:
        self.graph, self.scopes, self.groups = graph, scopes(graph), groups(graph, choices)
        self.storages: dict[Tensor, Storage] = {}
        self.done: set[Tensor | Routine | Repeat] = set()
        self.kernels = KernelMaker(graph, self._resolve, self._storage)
        # A piece lives inside the first whole that it is part of. Borders are written anew into each.
        self.homes: dict[Tensor, tuple[Tensor, Piece]] = {}
        tensors, fixed = computed(graph), pinned(graph)
        self.read = fixed | {op for t in tensors if not isinstance(t.primitive, Assemble) for op in t.operands}
        for whole in tensors:
            for piece in whole.primitive.pieces if isinstance(whole.primitive, Assemble) else ():
                part = piece.tensor
                is_written = isinstance(part.primitive, Assemble) or (part.body is not None and not _is_generated(part))
                if is_written and part not in fixed and not part.is_constant:
                    self.homes.setdefault(part, (whole, piece))

    def program(self) -> Program:
        inputs = tuple(map(self._storage, self.graph.inputs))
        steps = self._compute(self.graph.outputs, frozenset())
        outputs: list[Storage] = []
        taken = set(inputs)
        for tensor in self.graph.outputs:
            storage = self._storage(tensor)
            if tensor.is_constant or storage in taken:
                storage = Storage(_bytes(tensor))
                steps += self._copy(tensor, storage)
            taken.add(storage)
            outputs.append(storage)
        return Program(inputs, tuple(outputs), tuple(steps))

    def _storage(self, tensor: Tensor) -> Storage:
        if isinstance(tensor.primitive, Alias):
            return self._storage(tensor.primitive.tensor)
        if tensor not in self.storages:
            self.storages[tensor] = Storage(_bytes(tensor))
        return self.storages[tensor]

    def _resolve(self, load: Load) -> Load:
        while loaded(load) in self.homes:
            whole, piece = self.homes[loaded(load)]
            load = Load(load.dtype, whole, substitute(piece.place, binding(piece.tensor, load.indices)))
        return load

    def _compute(self, roots: tuple[Tensor, ...], inside: Scope) -> list[Step]:
        """The steps for all that the roots need, but for what changes within loops that have not begun."""
        steps: list[Step] = []
        for tensor in ancestors(roots, lambda t: t.is_constant or t in self.done, _surely_needed):
            if self.scopes[tensor] <= inside and tensor not in self.done:
                self.done.add(tensor)
                steps += self._steps(tensor, inside)
        return steps

    def _steps(self, tensor: Tensor, inside: Scope) -> list[Step]:
        match tensor.primitive:
            case Assemble(pieces):
                return self._assemble(tensor, pieces)
            case Result(whole) if whole not in self.done:
                self.done.add(whole)
                if isinstance(whole, Repeat):
                    return self._loop(whole, inside)
                results = [Tensor(out.dtype, out.shape, Result(whole, n)) for n, out in enumerate(whole.outputs)]
                return [*self.kernels.for_routine(whole, results)]
        group = self.groups.get(tensor)
        unread = _is_generated(tensor) and tensor not in self.read
        if group is None or group.last is not tensor or tensor.size == 0 or unread:
            return []
        return [self.kernels.for_group(group)]

    def _assemble(self, whole: Tensor, pieces: tuple[Piece, ...]) -> list[Step]:
        """Write the pieces that were not computed in place: each copy by a kernel, and all borders by one."""
        copies: list[tuple[Tensor, Load, Expr]] = []
        borders: list[tuple[Tensor, Load, Expr]] = []
        for piece in pieces:
            part = piece.tensor
            if self.homes.get(part) != (whole, piece):
                value = _element(part)
                (copies if isinstance(value, Load) else borders).append(
                    (part, Load(part.dtype, whole, piece.place), value)
                )
        batches = [[copy] for copy in copies] + [borders[n : n + 8] for n in range(0, len(borders), 8)]
        return [self.kernels.for_writes(batch, [whole]) for batch in batches]

    def _copy(self, tensor: Tensor, target: Storage, offset: dim.Dim = 0) -> list[Step]:
        if tensor.size == 0:
            return []
        if not tensor.is_constant:
            return [Copy(self._storage(tensor), target, offset, _bytes(tensor))]
        held = placeholder("constant", tensor.dtype, tensor.shape)
        fill = self.kernels.for_writes([(tensor, Load(held.dtype, held, held.axes), _element(tensor))], [tensor])
        return [fill, *self._copy(held, target, offset)]

    def _loop(self, loop: Repeat, inside: Scope) -> list[Step]:
        shapes = [x.shape for x in loop.states] + [(loop.trips, *x.shape) for x in loop.records]
        parts = zip((*loop.states, *loop.records), shapes, strict=True)
        results = [self._storage(Tensor(x.dtype, shape, Result(loop, n))) for n, (x, shape) in enumerate(parts)]
        states, stacks = results[: len(loop.states)], results[len(loop.states) :]
        self.storages.update(zip(loop.states, states, strict=True))
        before = [step for x, state in zip(loop.initial, states, strict=True) for step in self._copy(x, state)]
        proceed = None if loop.proceed is None else self._storage(loop.proceed)
        done_outside = set(self.done) if proceed is not None else self.done
        if proceed is not None:
            before += [Copy(None, stack, 0, stack.bytes) for stack in stacks]
            if invariants := self._compute((*loop.updates, *loop.records), inside):
                before.append(Loop(Symbol(f"{loop.step.name}_once", None, 0), 1, proceed, tuple(invariants)))
        body = self._compute((*loop.updates, *loop.records), inside | {loop.step})
        for record, stack in zip(loop.records, stacks, strict=True):
            body += self._copy(record, stack, loop.step * _bytes(record))
        writes: list[Step] = []
        for state, update, storage in zip(loop.states, loop.updates, states, strict=True):
            if update in loop.states and update is not state:  # It would be overwritten before it is read.
                saved = Storage(storage.bytes)
                body += self._copy(update, saved)
                writes.append(Copy(saved, storage, 0, storage.bytes))
            elif update is not state:
                writes += self._copy(update, storage)
        self.done = done_outside
        return [*before, Loop(loop.step, loop.trips, proceed, (*body, *writes))]
