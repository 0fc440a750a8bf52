"""A region's native form: as plain data that holds no address, and linked into this process."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.base.errors import InputError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.library import Binary, Library
from tilewright.compiler.runtime.memory import Arena, address_of
from tilewright.compiler.runtime.script import Listing, Script
from tilewright.compiler.runtime.weights import Blocks


class Image(NamedTuple):
    """All that it takes to run a region, but for the bytes of its weights. The listing imports kernels and weights."""

    listing: Listing
    kernels: Binary
    driver: Binary
    weights: tuple[tuple[str, int], ...]  # Each one's name and size, in the order of use.
    symbols: tuple[str, ...]  # The sizes that a run must be given.
    faults: tuple[tuple[int, tuple[str, ...]], ...]  # The messages of each launch that has some.
    may_never_end: bool
    in_place: tuple[tuple[int, int], ...]  # The inputs and outputs, by position, that may be one array.
    suits_all_sizes: bool  # Its products choose their course as they run, so no variant for some sizes is faster.


class Linked:
    """An image that is ready to run. `arenas` holds those that are idle."""

    def __init__(self, image: Image, blocks: Blocks, arenas: list[Arena]) -> None:
        self.image, self.blocks, self._arenas = image, blocks, arenas
        self._library = Library(image.kernels)
        self._addresses = {name: self._library[name] for name, _ in image.kernels.symbols}
        self._addresses |= {name: address_of(block.contents[name]) for name, block in blocks.items()}
        self._script = self.bind(image.listing)

    def bind(self, listing: Listing) -> Script:
        """Another script over the same kernels and weights. It may run for as long as this object lives."""
        return Script(listing, self._addresses, self.image.driver, self._arenas)

    def call(self, arrays: tuple[Array, ...]) -> None:
        """Run on the inputs, the outputs, and an int64 array with the values of the symbols. Nothing is checked."""
        if fault := self._script(arrays):
            raise self.error(fault)

    def error(self, fault: int) -> InputError:
        number, status = divmod(fault, 1 << 32)
        return InputError(dict(self.image.faults)[number][status - 1])
