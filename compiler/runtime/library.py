"""Linked code, and loading it into this process. That takes neither LLVM nor the system's loader."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.base.errors import TilewrightError
from tilewright.compiler.runtime.memory import LIBC, MAP_FAILED, system_call

OWN_START = ""  # Among the names that a binary's pointers count from.


class Binary(NamedTuple):
    """Position-independent code and data. Zeros follow `content` up to `size`. From `writable` on, all is data."""

    content: bytes
    size: int
    writable: int
    symbols: tuple[tuple[str, int], ...]  # Each public name, and its offset.
    pointers: tuple[tuple[int, str], ...] = ()  # The offset of a word, and the name whose address is to be added to it.


class Library:
    """`library[name]` is an address, valid until the library is dropped.

    What the binary calls comes from `imports`, or else from this process.
    """

    def __init__(self, binary: Binary, imports: Mapping[str, int] | None = None) -> None:
        size, flags = max(binary.size, 1), mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        start = system_call("mmap", 0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
        if start == MAP_FAILED:
            raise MemoryError
        # Not when the interpreter exits: other threads may still be in this code then.
        weakref.finalize(self, system_call, "munmap", start, size).atexit = False
        ctypes.memmove(start, binary.content, len(binary.content))
        known = {OWN_START: start, **(imports or {})}
        for offset, name in binary.pointers:
            ctypes.c_int64.from_address(start + offset).value += known.get(name) or function_address(LIBC[name])
        # On Arm, Linux makes the instruction cache coherent as a page first becomes executable.
        if system_call("mprotect", start, min(binary.writable, size), mmap.PROT_READ | mmap.PROT_EXEC):
            raise TilewrightError(
                f"generated code cannot be made executable: {os.strerror(ctypes.get_errno())}",
                "a security policy that allows it, such as SELinux's execmem",
            )
        self._addresses = {name: start + offset for name, offset in binary.symbols}

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


def function_address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
