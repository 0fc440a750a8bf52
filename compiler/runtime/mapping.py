"""Weights that are mapped from the cache at first, and move to huge pages while the model already runs.

Fresh memory costs up to 3 ms for a megabyte in a virtual machine, so a start that read its weights would mostly wait
for that. But a file's pages are small, and hold whatever the file comes to hold. So a thread reads the weights again,
and `mremap` puts the copy in their place: a kernel that is running sees equal bytes before and after.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime import cache
from tilewright.compiler.runtime.memory import HUGE_PAGE, MAP_FAILED, address_of, aligned, system_call

_MAP_FIXED = 0x10
_MREMAP_TO = 1 | 2  # MREMAP_MAYMOVE | MREMAP_FIXED

Fill = Callable[[str, Array], bool]  # Writes the named weight to a place, unless it is lost or damaged.

_HEAD_START = 0.25  # Seconds in which the first run has the cores to itself.
_MOVERS: weakref.WeakKeyDictionary[threading.Thread, threading.Event] = weakref.WeakKeyDictionary()


def map_entry(name: str, place: Array) -> bool:
    """Put a cache entry in a place that has its pages to itself. False if it is missing or damaged."""

    def attach(descriptor: int) -> bool:
        flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE | _MAP_FIXED
        return system_call("mmap", address_of(place), place.size, mmap.PROT_READ, flags, descriptor, 0) != MAP_FAILED

    return cache.MODELS.map_into(name, place.data, attach)


def move_to_huge_pages(places: Mapping[str, Array], fill: Fill) -> None:
    """In the background. `places` are a whole block's, in order. If `fill` fails, the rest stay as they are."""
    awaited = threading.Event()

    def move() -> None:
        awaited.wait(_HEAD_START)
        _move(places, fill)

    mover = threading.Thread(target=move, name="tilewright-weights", daemon=True)
    with suppress(RuntimeError):  # There may be no more threads to be had.
        mover.start()
        _MOVERS[mover] = awaited


def finish_moves() -> None:
    for mover, awaited in list(_MOVERS.items()):
        awaited.set()
        mover.join()


os.register_at_fork(before=finish_moves)  # A child has no mover, and should share its parent's copy.


def _move(places: Mapping[str, Array], fill: Fill) -> None:
    """The copy is no `mmap` object, which would unmap whatever had come to lie where its pages were."""
    spans = {name: (address_of(place), place.size) for name, place in places.items() if place.size}
    base, end = min(start for start, _ in spans.values()), max(map(sum, spans.values()))
    size, moved = aligned(end - base, mmap.PAGESIZE), 0
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    if (room := system_call("mmap", 0, size + HUGE_PAGE, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)) == MAP_FAILED:
        return
    copy = aligned(room, HUGE_PAGE)
    system_call("madvise", copy, size, mmap.MADV_HUGEPAGE)
    for name, (start, length) in spans.items():
        place = memoryview((ctypes.c_uint8 * length).from_address(copy + start - base))
        if not fill(name, np.frombuffer(place, np.uint8)):
            break
        ready = size if start + length == end else (start + length - base) // HUGE_PAGE * HUGE_PAGE
        if (more := ready - moved) and system_call(
            "mremap", copy + moved, more, more, _MREMAP_TO, base + moved
        ) == MAP_FAILED:
            break
        moved = ready
    system_call("munmap", room, copy - room)
    system_call("munmap", copy + moved, room + size + HUGE_PAGE - copy - moved)


def release(place: Array) -> None:
    """Take a mapped entry out of the resident set, until something reads it again."""
    system_call("madvise", address_of(place), place.size, mmap.MADV_DONTNEED)
