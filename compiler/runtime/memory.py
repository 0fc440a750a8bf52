"""Aligned memory for weights and arenas."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import time
from contextlib import suppress

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.limits import memory_bytes, require_memory

ALIGNMENT = 64  # A cache line, and the widest vector.
HUGE_PAGE = 2 << 20
MAP_FAILED = -1
LIBC = ctypes.CDLL(None, use_errno=True)
IDLE_SECONDS = 1.0  # A second arena is given back after this long without a call, or at most twice that.
_PURPOSE = "the intermediate results"

_CROWDED: dict[int, list[Arena]] = {}  # The lists of idle arenas that a thread is watching, by their ids.
os.register_at_fork(after_in_child=_CROWDED.clear)


def system_call(name: str, *arguments: int) -> int:
    function = getattr(LIBC, name)
    function.restype = ctypes.c_long
    return int(function(*map(ctypes.c_long, arguments)))


def aligned(size: int, unit: int = ALIGNMENT) -> int:
    return -(-size // unit) * unit


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def allocate(size: int, purpose: str) -> Array:
    """Aligned bytes, on huge pages where the system has them: a model strides over more pages than a TLB holds."""
    require_memory(size, purpose)
    boundary = HUGE_PAGE if size >= HUGE_PAGE else ALIGNMENT
    try:
        # Private, or a forked child would compute in its parent's arena.
        pages = mmap.mmap(-1, size + boundary, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise InputError(f"there are no {size} bytes of memory left for {purpose}", "smaller inputs") from error
    memory = np.frombuffer(pages, np.uint8)
    start = -address_of(memory) % boundary
    if boundary == HUGE_PAGE:
        with suppress(OSError):  # The kernel may be built without them.
            pages.madvise(mmap.MADV_HUGEPAGE, start, size)
    return memory[start : start + size]


class Arena:
    """The working memory of one call at a time."""

    def __init__(self) -> None:
        self._memory: Array | None = None
        self.address = self.size = 0
        self.was_used = True

    def grow(self, size: int) -> None:
        """To at least this size, losing its content. With room to spare, since a decoder asks for more at each step."""
        require_memory(size, _PURPOSE)
        roomy = min(max(size, self.size + self.size // 4), memory_bytes())
        self._memory, self.size = None, 0
        self._memory = allocate(roomy, _PURPOSE)
        self.address, self.size = address_of(self._memory), roomy


def take_arena(idle: list[Arena]) -> Arena:
    try:
        return idle.pop()
    except IndexError:
        return Arena()


def leave_arena(idle: list[Arena], arena: Arena) -> None:
    """One is kept for good. Those of concurrent calls are kept while such calls go on."""
    arena.was_used = True
    idle.append(arena)
    if len(idle) > 1 and id(idle) not in _CROWDED:
        _CROWDED[id(idle)] = idle
        with suppress(RuntimeError):  # There may be no more threads to be had.
            threading.Thread(target=_give_back, args=[idle], name="tilewright-arenas", daemon=True).start()


def _give_back(idle: list[Arena]) -> None:
    while True:
        time.sleep(IDLE_SECONDS)
        _drop_unused(idle)
        _CROWDED.pop(id(idle), None)  # First, so that an arena which is left now finds either this thread or a new one.
        if len(idle) <= 1 or id(idle) in _CROWDED:
            return
        _CROWDED[id(idle)] = idle


def _drop_unused(idle: list[Arena]) -> None:
    for arena in idle[:-1]:
        if not arena.was_used:
            with suppress(ValueError):  # A call has just taken it.
                idle.remove(arena)
        arena.was_used = False
