"""Runs scripts on the driver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.driver import OVERFLOW, load_driver
from tilewright.compiler.runtime.memory import Arena, address_of

TOO_LARGE = "the sizes of this run do not fit 64 bits", "smaller inputs"


@dataclass(frozen=True)
class Listing:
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

    def __init__(self, listing: Listing, addresses: Mapping[str, int], arenas: list[Arena]) -> None:
        self._words = np.frombuffer(listing.words, np.int64).copy()
        self._words[list(listing.places)] = [addresses[name] for name in listing.imports]
        self._address, self._arenas, self._drive = address_of(self._words), arenas, load_driver()

    def __call__(self, arrays: tuple[Array, ...]) -> int:
        """Returns 0, or the number of the launch that faulted times 2**32, plus its status."""
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = Arena()
        while (result := self._drive(self._address, id(arrays), arena.address, arena.size)) < 0:
            if result == OVERFLOW:
                raise InputError(*TOO_LARGE)
            arena.grow(-result)
        self._arenas.append(arena)
        return result
