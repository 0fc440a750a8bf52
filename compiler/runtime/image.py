"""A region's native form: as plain data that holds no address, and linked into this process."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.base.errors import InputError
from tilewright.compiler.backend import jit
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.memory import Arena, address_of
from tilewright.compiler.runtime.script import Listing, Script
from tilewright.compiler.runtime.weights import Blocks


@dataclass(frozen=True)
class Image:
    """All that it takes to run a region, but for the bytes of its weights. The listing imports kernels and weights."""

    listing: Listing
    kernels: tuple[tuple[str, bytes], ...]  # Each one's name and object code.
    weights: tuple[tuple[str, int], ...]  # Each one's name and size, in the order of use.
    symbols: tuple[str, ...]  # The sizes that a run must be given.
    faults: tuple[tuple[int, tuple[str, ...]], ...]  # The messages of each launch that has some.
    may_never_end: bool


class Linked:
    """An image that is ready to run. `arenas` holds those that are idle."""

    def __init__(self, image: Image, blocks: Blocks, arenas: list[Arena]) -> None:
        self.image, self.blocks, self._arenas = image, blocks, arenas
        kernels = dict(image.kernels)
        self._library = jit.Library(kernels.values(), kernels)
        self._addresses = {name: self._library[name] for name in kernels}
        self._addresses |= {name: address_of(block.contents[name]) for name, block in blocks.items()}
        self._script = self.bind(image.listing)

    def bind(self, listing: Listing) -> Script:
        """Another script over the same kernels and weights. It may run for as long as this object lives."""
        return Script(listing, self._addresses, self._arenas)

    def call(self, arrays: tuple[Array, ...]) -> None:
        """Run on the inputs, the outputs, and an int64 array with the values of the symbols. Nothing is checked."""
        if fault := self._script(arrays):
            raise self.error(fault)

    def error(self, fault: int) -> InputError:
        number, status = divmod(fault, 1 << 32)
        return InputError(dict(self.image.faults)[number][status - 1])
