"""The driver: native code that runs a whole region in one call, with the GIL released.

What is generated for a region is a *script*: 64-bit words for a small register machine, which computes sizes and
addresses and launches kernels. An instruction costs nanoseconds, and a script takes no time in LLVM however long it is.
The machine itself is in `runtime/native`. It is compiled with the thread pool for Python, and again into each export.
"""

from __future__ import annotations

import functools
import time
from enum import IntEnum, auto
from importlib import resources
from string import Template

from tilewright.compiler.backend import jit
from tilewright.compiler.plain import Codec
from tilewright.compiler.runtime import cache, host
from tilewright.compiler.runtime.library import Binary
from tilewright.compiler.runtime.limits import MAX_THREADS
from tilewright.compiler.runtime.linker import link
from tilewright.compiler.runtime.script import OVERFLOW, PAUSED

# A script starts with the bytes that its registers and a launch's arguments take, and the offset of those arguments.
HEADER_WORDS = 2
UNCLOCKED_POINTS = 2**20  # The clock is read after so much work, and so never in a small model's run.

_SPINS = 128  # Then a waiting thread starts to offer its core, which matters when there are more threads than cores.
_AWAKE_NANOSECONDS = 400_000  # Long enough to bridge a serial kernel, or the Python between two runs.
_PAUSE_NANOSECONDS = 200_000_000  # A pause may wait 5 ms for the GIL.
CLOCK_MONOTONIC_COARSE = 6  # Linux's. Reading it takes a few nanoseconds, and never a system call.


class Op(IntEnum):
    """Each is followed by four operands `d, a, b, c`. They number registers, but for those marked `#`."""

    RETURN = auto()
    SET = auto()  # d = #a
    ARGUMENT = auto()  # d = the address of the call's array #a
    IMPORT = auto()  # d = the address of the weight that the linker has put down as #a
    LOAD = auto()  # d = the word at a + #b
    LOAD_ADDRESS = auto()  # d = the pointer at a + #b, which may be narrower than a word
    LOAD_BYTE = auto()  # d = the byte at a
    STORE = auto()  # The word at a + #b = d
    MULTIPLY_ADD = auto()  # d = a * b + c, or return OVERFLOW
    DIVIDE = auto()  # d = a // max(b, 1)
    LEAST = auto()  # d = min(a, b)
    GREATEST = auto()  # d = max(a, b)
    JUMP = auto()  # Go #d words on, or back, if a >= b.
    REQUIRE = auto()  # Return #d if a < 0.
    RESERVE = auto()  # Return -a if the arena has fewer than a bytes.
    COPY = auto()  # Copy b bytes from address a to address d.
    ZERO = auto()  # Clear a bytes at address d.
    LAP = auto()  # Add the nanoseconds since the last lap to word #a at address d.
    POLL = auto()  # Count a points of work, and return PAUSED if this call has lasted long.
    # Run the kernel at #a up to task b, with #c buffers; if it faults, return #d << 32 | status. More operands follow:
    # #grain, #threads, the first task, #count, and that many registers, which hold the buffers and then the sizes.
    LAUNCH = auto()


class Fixed(IntEnum):
    """Registers with a fixed meaning. The registers lie at the start of the arena."""

    ARENA = 0
    SCRATCH = 1
    SCRATCH_STRIDE = 2
    CLOCK = 3
    RESUME = 4


def machine_ir(*parts: str) -> str:
    """The driver, with these other files of `runtime/native`."""
    folder = resources.files("tilewright.compiler.runtime") / "native"
    text = "\n".join((folder / f"{part}.ll").read_text() for part in (*parts, "driver"))
    return Template(text).substitute(
        {register.name: register.value for register in Fixed},
        cases=" ".join(f"i64 {op}, label %{op.name}" for op in Op),
        OVERFLOW=OVERFLOW,
        PAUSED=PAUSED,
        header_words=HEADER_WORDS,
        seats=MAX_THREADS,
        spins=_SPINS,
        awake=_AWAKE_NANOSECONDS,
        unclocked_points=UNCLOCKED_POINTS,
        pause_after=_PAUSE_NANOSECONDS,
        exact_clock=time.CLOCK_MONOTONIC,
        coarse_clock=CLOCK_MONOTONIC_COARSE,
        tuple_items=tuple.__basicsize__,
        array_data=object.__basicsize__,
    )


@functools.cache
def driver_binary() -> Binary:
    """For the narrowest instruction set, so that all images hold the same one, and a process has one pool."""
    target, codec = host.runnable_targets()[-1], Codec(Binary)
    ir = machine_ir(target.architecture, "pool", "python")
    stored = cache.fetch(cache.digest(ir), lambda: codec.encode(link([jit.compile_object(ir, target)])))
    binary: Binary = codec.decode(stored)
    return binary
