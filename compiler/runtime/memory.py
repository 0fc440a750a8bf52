"""Aligned memory for weights and arenas."""

from __future__ import annotations

import mmap
from contextlib import suppress

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.limits import memory_bytes, require_memory

ALIGNMENT = 64  # A cache line, and the widest vector.
HUGE_PAGE = 2 << 20
_PURPOSE = "the intermediate results"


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
    if boundary == HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE, start, size)
    return memory[start : start + size]


class Arena:
    """The working memory of one call at a time."""

    def __init__(self) -> None:
        self._memory: Array | None = None
        self.address = self.size = 0

    def grow(self, size: int) -> None:
        """To at least this size, losing its content. With room to spare, since a decoder asks for more at each step."""
        require_memory(size, _PURPOSE)
        roomy = min(max(size, self.size + self.size // 4), memory_bytes())
        self._memory, self.size = None, 0
        self._memory = allocate(roomy, _PURPOSE)
        self.address, self.size = address_of(self._memory), roomy
