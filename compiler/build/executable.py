"""A program as native code, with its weights packed and its memory planned."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from tilewright.compiler.advice import Pick
from tilewright.compiler.build import workers
from tilewright.compiler.build.code import compile_kernel, kernel_ir, stoppable
from tilewright.compiler.build.driver import Op, driver_binary
from tilewright.compiler.build.memory_plan import Slot, plan_memory, planned_bytes
from tilewright.compiler.build.packing import Weight, pack
from tilewright.compiler.build.script import ScriptWriter, Word
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.composites import TiledRoutine
from tilewright.compiler.ir.dim import Symbol
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.graph import Tensor
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.ir.program import Copy, Launch, Loop, Program, Step, Storage
from tilewright.compiler.ir.term import cached, substitute, walk
from tilewright.compiler.passes.patterns import Contraction
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.image import Image, Linked
from tilewright.compiler.runtime.limits import participants, require_memory
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.runtime.memory import Arena
from tilewright.compiler.runtime.script import Listing, Script
from tilewright.compiler.runtime.weights import PackedWeights
from tilewright.compiler.target import Target


def distinct_kernels(program: Program) -> list[Kernel]:
    """In the order of their first launches."""
    return list({launch.kernel.key: launch.kernel for launch in program.launches}.values())


class Executable:
    """`picks` has one for each of `distinct_kernels(program)`: in that order, or by the kernel's key.

    Executables that are given the same `weights` and `arenas` share that memory.
    """

    def __init__(
        self,
        program: Program,
        picks: Sequence[Pick] | Mapping[str, Pick],
        target: Target,
        threads: int,
        weights: PackedWeights | None = None,
        arenas: list[Arena] | None = None,
    ) -> None:
        keys = [kernel.key for kernel in distinct_kernels(program)]
        self.picks = (
            {key: picks[key] for key in keys} if isinstance(picks, Mapping) else dict(zip(keys, picks, strict=True))
        )
        self.program, self.launches = program, program.launches
        self.symbols = sorted(_free_symbols(program))
        self._target, self._threads, self._arenas = target, threads, [] if arenas is None else arenas
        self._slots = plan_memory(program)
        self.arena_bytes = planned_bytes(self._slots)
        results = sum(dim.value_of(storage.bytes) for storage in program.outputs)
        require_memory(self.arena_bytes + results, "the results and intermediate results")
        kernels = dict.fromkeys(launch.kernel for launch in self.launches)  # Two of one key may differ in their code.
        self._schedules = {kernel: stoppable(kernel, self.picks[kernel.key].schedule) for kernel in kernels}
        jobs = [functools.partial(compile_kernel, *scheduled, target) for scheduled in self._schedules.items()]
        self._codes = dict(zip(kernels, workers.spread(jobs), strict=True))
        self._weight_names, self.blocks = pack(self._weights_in_order(), weights or PackedWeights())
        self.listing = self._write(profiled=False)

    @cached
    def linked(self) -> Linked:
        """All else works for any target, and this only for one that this CPU can run."""
        host.require_runnable(self._target)
        image = Image(
            listing=self.listing,
            kernels=link({code.name: code.image for code in self._codes.values()}.values()),
            driver=driver_binary(),
            weights=tuple((name, block.contents[name].size) for name, block in self.blocks.items()),
            symbols=tuple(self.symbols),
            faults=tuple((number, launch.faults) for number, launch in enumerate(self.launches) if launch.faults),
            may_never_end=_may_never_end(self.program.steps),
            in_place=self.program.in_place,
            suits_all_sizes=_has_only_tiled_products(self._codes),
        )
        return Linked(image, self.blocks, self._arenas)

    def kernel_modules(self) -> dict[str, Callable[[], str]]:
        """What gives each kernel's LLVM IR, by the name under which the image imports it."""
        return {
            code.name: functools.partial(kernel_ir, kernel, self._schedules[kernel], self._target, code.name)
            for kernel, code in self._codes.items()
        }

    def arena_size(self, script: ScriptWriter, symbols: Mapping[str, Word]) -> Word:
        """Has another script work out how many bytes of arena a run takes."""
        total: Word = self.listing.frame_bytes
        for slot in self._slots:
            total = script.add(total, script.room_for(script.size(storage.bytes, symbols) for storage in slot))
        scratch, threads = set[dim.Dim](), 1
        for launch in self.launches:
            interface = self._codes[launch.kernel].interface
            scratch.add(substitute(interface.scratch_bytes, dict(zip(interface.sizes, launch.sizes, strict=True))))
            threads = participants(self._threads) if interface.parallel else threads
        stride = script.room_for(script.size(size, symbols) for size in scratch)
        return script.compute(Op.MULTIPLY_ADD, stride, threads, total)

    def run(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[Array]:
        """The outputs as flat bytes, since a program knows no types or shapes."""
        arrays = self._arguments(inputs, sizes)
        self.linked.call(arrays)
        return list(arrays[len(inputs) : -1])

    def profile(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> list[float]:
        """The seconds that each of `launches` took in one run, summed over the steps of the loops around it."""
        laps = np.zeros(len(self.launches) + 1, np.int64)
        if fault := self._profiled((*self._arguments(inputs, sizes), laps)):
            raise self.linked.error(fault)
        return [int(lap) / 1e9 for lap in laps[:-1]]

    def _arguments(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> tuple[Array, ...]:
        given = [np.require(array, requirements=("C", "A")) for array in inputs]
        expected = [dim.value_of(storage.bytes, sizes) for storage in self.program.inputs]
        if [array.nbytes for array in given] != expected:
            raise ValueError(f"expected inputs of {expected} bytes, got {[array.nbytes for array in given]}")
        lengths = [dim.value_of(storage.bytes, sizes) for storage in self.program.outputs]
        require_memory(sum(lengths), "the results")
        outputs = [np.empty(length, np.uint8) for length in lengths]
        return (*given, *outputs, np.array([sizes[name] for name in self.symbols], np.int64))

    def _weights_in_order(self) -> Iterator[Weight]:
        for launch in self.launches:
            for buffer, packing in zip(launch.buffers, self._codes[launch.kernel].interface.packings, strict=True):
                if isinstance(buffer, Tensor):
                    yield buffer, packing

    @cached
    def _profiled(self) -> Script:
        return self.linked.bind(self._write(profiled=True))

    def _write(self, profiled: bool) -> Listing:
        steps = _Steps(self.program, self.symbols, self._slots, profiled)
        numbers = {launch: number for number, launch in enumerate(self.launches)}
        weights = {weight: steps.script.imported(name) for weight, name in self._weight_names.items()}

        def launch(step: Launch) -> None:
            code = self._codes[step.kernel]
            buffers = [
                weights[buffer, packing] if isinstance(buffer, Tensor) else steps.addresses[buffer]
                for buffer, packing in zip(step.buffers, code.interface.packings, strict=True)
            ]
            sizes = [steps.size(size) for size in step.sizes]
            steps.script.launch(numbers[step], code.name, code.interface, buffers, sizes, self._threads)
            steps.lap(numbers[step])

        steps.lap(steps.spare_lap)
        steps.write(self.program.steps, launch)
        return steps.script.assemble()


class _Steps:
    """Gives a program's storage and symbols their places in a script, and writes its copies and loops."""

    def __init__(self, program: Program, symbols: Sequence[str], slots: Sequence[Slot], profiled: bool) -> None:
        self.script = script = ScriptWriter()
        callers = (*program.inputs, *program.outputs)
        self.addresses: dict[Storage, Word] = {storage: script.argument(n) for n, storage in enumerate(callers)}
        values = script.argument(len(callers))
        self.symbols: dict[str, Word] = {name: script.load(values, 8 * n) for n, name in enumerate(symbols)}
        self.laps = script.argument(len(callers) + 1) if profiled else None
        self.spare_lap = len(program.launches)  # Takes the time that belongs to no launch.
        for slot in slots:
            address = script.reserve(self.size(size) for size in {storage.bytes for storage in slot})
            self.addresses |= dict.fromkeys(slot, address)

    def size(self, size: dim.Dim) -> Word:
        return self.script.size(size, self.symbols)

    def lap(self, position: int) -> None:
        if self.laps is not None:
            self.script.lap(self.laps, position)

    def write(self, steps: Sequence[Step], launch: Callable[[Launch], None]) -> None:
        for step in steps:
            match step:
                case Launch(carries=(source, result)):
                    with self.script.unless_equal(self.addresses[source], self.addresses[result]):
                        launch(step)
                case Launch():
                    launch(step)
                case Copy():
                    target = self.script.add(self.addresses[step.target], self.size(step.offset))
                    if step.source is None:
                        self.script.zero(target, self.size(step.bytes))
                    else:
                        self.script.copy(target, self.addresses[step.source], self.size(step.bytes))
                    self.lap(self.spare_lap)
                case Loop():
                    proceed = None if step.proceed is None else self.addresses[step.proceed]
                    with self.script.loop(self.size(step.trips), proceed) as counter:
                        self.symbols[step.step.name] = counter
                        self.write(step.body, launch)


def _free_symbols(program: Program) -> set[str]:
    """The names of the sizes that a run must be given."""
    sizes: list[dim.Dim] = []
    counters, pending = set(), list(program.steps)
    for step in pending:
        match step:
            case Launch():
                sizes += [*step.sizes, *(buffer.bytes for buffer in step.buffers if isinstance(buffer, Storage))]
            case Copy():
                sizes += [step.offset, step.bytes, step.target.bytes, 0 if step.source is None else step.source.bytes]
            case Loop():
                sizes.append(step.trips)
                counters.add(step.step.name)
                pending += step.body
    return {symbol.name for symbol in walk(tuple(sizes), Symbol)} - counters


def _has_only_tiled_products(kernels: Collection[Kernel]) -> bool:
    has_stage = any(Contraction.within(stage.value) for kernel in kernels for stage in kernel.stages)
    return not has_stage and any(isinstance(kernel.routine, TiledRoutine) for kernel in kernels)


def _may_never_end(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, Loop) and (step.proceed is not None or _may_never_end(step.body)) for step in steps)
