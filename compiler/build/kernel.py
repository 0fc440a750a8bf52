"""One kernel by itself, on the caller's arrays: for timing and checking schedules."""

from __future__ import annotations

import time
from collections.abc import Sequence

import numpy as np

from tilewright.compiler.build.code import compile_kernel
from tilewright.compiler.build.script import ScriptWriter
from tilewright.compiler.ir import dim
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.ir.kernel import Kernel
from tilewright.compiler.runtime import host
from tilewright.compiler.runtime.library import Library
from tilewright.compiler.runtime.limits import participants
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.runtime.memory import Arena, address_of, aligned, allocate
from tilewright.compiler.runtime.script import Script
from tilewright.compiler.schedule.schedule import Schedule
from tilewright.compiler.target import Target


class CompiledKernel:
    """Its methods take an array for each of the kernel's buffers. They run it at `sizes`: by default, at its hints."""

    def __init__(
        self,
        kernel: Kernel,
        schedule: Schedule,
        target: Target,
        threads: int = 1,
        sizes: Sequence[int] | None = None,
        use_cache: bool = True,
    ) -> None:
        host.require_runnable(target)
        self._code = compile_kernel(kernel, schedule, target, use_cache)
        self._library = Library(link([self._code.image]))
        self._threads, self._sizes = participants(threads), kernel.hints if sizes is None else tuple(sizes)
        self._arenas: list[Arena] = []
        self._scripts: dict[tuple[int, int], Script] = {}
        self.packings = self._code.interface.packings
        named = {symbol.name: size for symbol, size in zip(kernel.sizes, self._sizes, strict=True)}
        self.scratch_bytes = aligned(dim.value_of(self._code.interface.scratch_bytes, named)) * self._threads
        self._lengths = [
            (dim.value_of(buffer.size, named) if packing is None else packing.size) * buffer.dtype.size
            for buffer, packing in zip(kernel.buffers, self.packings, strict=True)
        ]

    def pack(self, arrays: Sequence[Array]) -> list[Array]:
        """The arrays as the code wants them: a new one for each constant that the schedule packs."""
        packed = list(arrays)
        for position, (array, packing) in enumerate(zip(arrays, self.packings, strict=True)):
            if packing is not None:
                packed[position] = allocate(self._lengths[position], "a packed operand").view(array.dtype)
                packing.pack(array.reshape(-1), packed[position])
        return packed

    def launch(self, packed: Sequence[Array], scratch: Array | None = None) -> int:
        """Returns the kernel's status. `scratch`, if given, is aligned and has `scratch_bytes`."""
        script = self._write(1, 1, None if scratch is None else address_of(_checked(scratch, self.scratch_bytes)))
        return script(self._arguments([packed]))

    def time(self, sets: Sequence[Sequence[Array]], rounds: int = 1) -> float:
        """The seconds of one launch. Each round launches once on each set of packed arrays, all in one native call.

        Sets that together outgrow the cache show the kernel with cold operands.
        """
        form, arguments = (len(sets), rounds), self._arguments(sets)
        if form not in self._scripts:
            self._scripts[form] = self._write(*form, None)
        script = self._scripts[form]
        if not self._arenas:
            self.launch(sets[0])  # Its first run allocates.
        start = time.perf_counter()
        status = script(arguments)
        elapsed = time.perf_counter() - start
        if status:
            raise ValueError(f"the kernel faulted with status {status}")
        return elapsed / (rounds * len(sets))

    def _arguments(self, sets: Sequence[Sequence[Array]]) -> tuple[Array, ...]:
        return tuple(_checked(*pair) for arrays in sets for pair in zip(arrays, self._lengths, strict=True))

    def _write(self, sets: int, rounds: int, scratch: int | None) -> Script:
        script, code, count = ScriptWriter(), self._code, len(self._lengths)
        arguments = [script.argument(position) for position in range(sets * count)]
        with script.loop(rounds):
            for first in range(0, len(arguments), count):
                buffers = arguments[first : first + count]
                script.launch(0, self._library[code.name], code.interface, buffers, self._sizes, self._threads)
        return script.finish(self._arenas, scratch)


def _checked(array: Array, length: int) -> Array:
    if array.nbytes < length or not array.flags.c_contiguous:
        raise ValueError(f"expected {length} contiguous bytes, got an array of shape {np.shape(array)}")
    return array
