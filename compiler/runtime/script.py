"""Runs scripts on the driver."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.base.cores import openmp_binds, unpinned
from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.library import Binary, Library, function_address
from tilewright.compiler.runtime.memory import Arena, address_of, leave_arena, system_call
from tilewright.compiler.runtime.stopping import stop_if_asked

OVERFLOW, PAUSED = -(2**63), 1 - 2**63  # Results of the driver.
TOO_LARGE = "the sizes of this run do not fit 64 bits", "smaller inputs"

_Drive = Callable[[int, int, int, int], int]  # Takes a script, the id of a tuple of arrays, an arena and its size.
_DRIVERS: dict[Binary, Library] = {}  # Never unloaded: the pool's workers live in one.


class Listing(NamedTuple):
    """A script that can move between processes. Word `places[n]` is to hold the address of `imports[n]`."""

    words: bytes
    places: tuple[int, ...]
    imports: tuple[str, ...]

    @property
    def frame_bytes(self) -> int:
        """What its registers take, at the start of the arena."""
        return int(np.frombuffer(self.words, np.int64, 1)[0])


class Script:
    """Runs on a tuple of arrays, which the caller has checked. Each concurrent call takes an arena of its own."""

    def __init__(self, listing: Listing, addresses: Mapping[str, int], driver: Binary, arenas: list[Arena]) -> None:
        self._words = np.frombuffer(listing.words, np.int64).copy()
        self._words[list(listing.places)] = [addresses[name] for name in listing.imports]
        self._address, self._arenas = address_of(self._words), arenas
        self._start, self._resume = _entry_points(driver)

    def __call__(self, arrays: tuple[Array, ...]) -> int:
        """Returns 0, or the number of the launch that faulted times 2**32, plus its status."""
        idle, drive = self._arenas, self._start
        try:  # Two calls of functions would add a twentieth to a small run.
            arena = idle.pop()
        except IndexError:
            arena = Arena()
        while (result := drive(self._address, id(arrays), arena.address, arena.size)) < 0:
            if result == OVERFLOW:
                raise InputError(*TOO_LARGE)
            if result == PAUSED:
                stop_if_asked()
                drive = self._resume
            else:
                arena.grow(-result)
        if idle:
            leave_arena(idle, arena)
        else:
            idle.append(arena)
        return result


def pool_imports() -> dict[str, int]:
    """What a library with a thread pool calls in place of the C library's functions."""
    return {"pthread_create": function_address(_CREATE_THREAD)} if openmp_binds() else {}


def _create_unpinned_thread(*arguments: int) -> int:
    with unpinned():
        return system_call("pthread_create", *arguments)


_CREATE_THREAD = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_long] * 4)(_create_unpinned_thread)


@functools.cache
def _entry_points(driver: Binary) -> tuple[_Drive, _Drive]:
    library = _DRIVERS.setdefault(driver, Library(driver, pool_imports()))
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tilewright_forget_workers"]))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4)
    return prototype(library["tilewright_drive"]), prototype(library["tilewright_resume"])
