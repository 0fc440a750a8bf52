"""Stages over tensors become a kernel over anonymous buffers, and the launch that binds them again."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import TiledRoutine
from tilewright.compiler.ir.dim import Axis, Symbol
from tilewright.compiler.ir.dtype import DType
from tilewright.compiler.ir.expr import Check, Const, Expr, Load, Reduce, Repaired, Source
from tilewright.compiler.ir.graph import Graph, Routine, Tensor, constant
from tilewright.compiler.ir.kernel import Kernel, Repair, Stage
from tilewright.compiler.ir.loops import Buffer, Builder, Template
from tilewright.compiler.ir.program import Launch, Storage
from tilewright.compiler.ir.term import Term, replaced, substitute, transform, walk
from tilewright.compiler.passes.canonical import canonical_stage
from tilewright.compiler.passes.grouping import Group
from tilewright.compiler.passes.patterns import is_round, loaded, real_axes, reduce_in

T = TypeVar("T")

_STEMS = {"input": "in", "constant": "w", "output": "out"}


class KernelMaker:
    """`resolve` turns a load of a tensor into a load of the tensor that holds it, whose memory `storage` gives."""

    def __init__(self, graph: Graph, resolve: Callable[[Load], Load], storage: Callable[[Tensor], Storage]) -> None:
        self.graph = graph
        self.resolve = resolve
        self.storage = storage

    def for_group(self, group: Group) -> Launch:
        last, *locals_ = group.members
        if not locals_:
            return self.for_writes([(last, Load(last.dtype, last, last.axes), _body(last))], [last])
        extents = tuple(axis.extent for axis in group.members[locals_[0]])
        scratch: dict[Tensor, Buffer] = {}
        for tensor in reversed([tensor for tensor in locals_ if tensor not in group.stored]):
            fresh = Buffer(
                tensor.dtype, (*extents, _row(tensor, group.members[tensor])), f"tmp{len(scratch)}", "scratch"
            )
            scratch[tensor] = next((scratch[old] for old in scratch if _may_overwrite(tensor, old, group)), fresh)
        stages = []
        for tensor, shared in reversed(group.members.items()):
            write = self._resolved((Load(tensor.dtype, tensor, tensor.axes), _body(tensor)), scratch)
            own = [axis for axis in real_axes(tensor.axes) if axis not in shared]
            scales = tuple(group.scales) if tensor is last else (1,) * len(shared)
            stages.append(canonical_stage(shared, own, scales, write, alone=False))
        shared_axes = tuple(Axis(f"i{n}", extent) for n, extent in enumerate(extents))
        return self._launch(shared_axes, tuple(stages), None, list(reversed(group.members)), group.stored)

    def for_writes(self, writes: Sequence[tuple[Tensor, Load, Expr]], origins: Sequence[Tensor]) -> Launch:
        """Independent stages, each over the axes of its tensor. Several run one after another, in a single task."""
        alone = len(writes) == 1
        stages = tuple(
            canonical_stage((), real_axes(tensor.axes), (), self._resolved((place, value), {}), alone)
            for tensor, place, value in writes
        )
        return self._launch(stages[0].axes if alone else (), stages, None, origins)

    def for_routine(self, routine: Routine, results: Sequence[Tensor]) -> list[Launch]:
        outputs = dict(zip(routine.outputs, results, strict=True))
        body = substitute(routine.body, outputs)
        if templates := [statement for statement in body if isinstance(statement, Template)]:
            return [self._for_template(template, results) for template in templates]
        whole = Routine(routine.name, (), routine.task, self._resolved(body, {}))
        return [self._launch((), (), whole, results, results)]

    def _for_template(self, template: Template, results: Sequence[Tensor]) -> Launch:
        buffers: dict[Tensor, Buffer] = {}
        for tensor in walk(template, Tensor):
            role = "constant" if tensor.is_constant else "output" if tensor in results else "input"
            number = sum(buffer.role == role for buffer in buffers.values())
            buffers[tensor] = Buffer(tensor.dtype, tensor.shape, f"{_STEMS[role]}{number}", role)
        anonymous = substitute(template, buffers)
        symbols = tuple(walk(anonymous, Symbol))
        kernel = _written(*substitute((anonymous, symbols), _renamed(symbols)))
        bound: dict[Source, Storage | Tensor] = {t: t if t.is_constant else self.storage(t) for t in buffers}
        source, target = (bound[each] for each in template.carries) if template.carries else (None, None)
        carries = (source, target) if isinstance(source, Storage) and isinstance(target, Storage) else None
        return Launch(kernel, tuple(bound.values()), symbols, (), self.graph.origins_of(*results), carries)

    def _resolved(self, root: T, scratch: Mapping[Tensor, Buffer]) -> T:
        def resolve(load: Term) -> Expr | None:
            if not isinstance(load, Load):
                return None
            buffer = scratch.get(loaded(load))
            if buffer is None:
                return self.resolve(load)
            indices = [index for index, extent in zip(load.indices, load.source.shape, strict=True) if extent != 1]
            shape, shared = [extent for extent in load.source.shape if extent != 1], buffer.rank - 1
            return buffer[(*indices[:shared], dim.flatten(tuple(indices[shared:]), tuple(shape[shared:])))]

        return transform(root, resolve)

    def _launch(
        self,
        shared: tuple[Axis, ...],
        stages: tuple[Stage, ...],
        routine: Routine | None,
        origins: Sequence[Tensor],
        read_back: Iterable[Tensor] = (),
    ) -> Launch:
        arguments = _Arguments(set(read_back))
        found = [(number, stage, each) for number, stage in enumerate(stages) for each in walk(stage.value, Repaired)]
        stages = tuple(arguments.stage(transform(stage, _unrepaired)) for stage in stages)
        repairs = tuple(arguments.repair(*each) for each in found)
        routine = transform(routine, arguments.anonymous)
        buffers = tuple(arguments.buffers.values())
        symbols = walk((shared, stages, routine, buffers, repairs), Symbol)
        kernel = Kernel(*substitute((buffers, tuple(symbols), shared, stages, routine, repairs), _renamed(symbols)))
        bound = tuple(tensor if tensor.is_constant else self.storage(tensor) for tensor, _ in arguments.buffers)
        return Launch(kernel, bound, tuple(symbols), tuple(arguments.faults), self.graph.origins_of(*origins))


def _renamed(symbols: Sequence[Symbol]) -> dict[Symbol, Symbol]:
    return {symbol: Symbol(f"n{n}", symbol.hint or 0, 0) for n, symbol in enumerate(symbols)}


@functools.lru_cache(maxsize=64)  # A model repeats its layers.
def _written(template: Template, sizes: tuple[Symbol, ...]) -> Kernel:
    task, code = Axis("task", template.tasks), Builder()
    template.write(code, task)
    return Kernel(tuple(walk(template, Buffer)), sizes, (), (), TiledRoutine(template.name, (), task, code.block))


def _unrepaired(term: Term) -> Expr | None:
    return term.value if isinstance(term, Repaired) else None


def _body(tensor: Tensor) -> Expr:
    assert tensor.body is not None
    return tensor.body


def _may_overwrite(tensor: Tensor, old: Tensor, group: Group) -> bool:
    """Whether a map is the last to read `old`, and reads each element just where it writes one."""
    last_reader = next((member for member in group.members if old in member.operands), None)
    alike = (tensor.dtype, tensor.shape) == (old.dtype, old.shape) and reduce_in(tensor.body) is None
    alike = alike and not walk(tensor.body, Repaired)
    loads = [load for load in walk(tensor.body, Load) if load.source is old]
    return last_reader is tensor and alike and all(load.indices == tensor.axes for load in loads)


def _row(tensor: Tensor, shared: Sequence[Axis]) -> dim.Dim:
    return dim.product(axis.extent for axis in real_axes(tensor.axes) if axis not in shared)


class _Arguments:
    """Takes out of a kernel all that belongs to one model: tensors, odd numbers and messages."""

    def __init__(self, written: set[Tensor]) -> None:
        self.written = written
        self.buffers: dict[tuple[Tensor, str], Buffer] = {}
        self.faults: list[str] = []

    def stage(self, stage: Stage) -> Stage:
        value = transform(stage.value, self.anonymous)
        place = stage.place if isinstance(stage.place.source, Buffer) else self._flat(stage.place, "output")
        return Stage(stage.axes, stage.scales, place, value)

    def repair(self, number: int, stage: Stage, repaired: Repaired) -> Repair:
        direct = replaced(stage, repaired, Reduce(repaired.dtype, "add", repaired.axes, repaired.term))
        return Repair(number, transform(repaired.value, self.anonymous), self.stage(direct))

    def anonymous(self, term: Term) -> Expr | None:
        match term:
            case Load(source=Tensor() as tensor):
                role = "constant" if tensor.is_constant else "output" if tensor in self.written else "input"
                return self._flat(term, role)
            case Const(dtype=DType.F32) if math.isfinite(term.value) and not is_round(
                term.value
            ):  # It may be a weight.
                return self._flat(Load(term.dtype, constant(term.array), ()), "constant")
            case Check(fault=str() as message):
                self.faults += [message] * (message not in self.faults)
                return Check(term.dtype, term.value, term.ok, self.faults.index(message) + 1)
        return None

    def _flat(self, load: Load, role: str) -> Load:
        key = loaded(load), role
        if key not in self.buffers:
            number = sum(buffer.role == role for buffer in self.buffers.values())
            self.buffers[key] = Buffer(load.dtype, (load.source.size,), f"{_STEMS[role]}{number}", role)
        return Load(load.dtype, self.buffers[key], (load.offset,))
