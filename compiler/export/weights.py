"""The weights file: a header that names the build, and then the packed weights in the order of their use."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from tilewright.compiler.build.executable import Executable
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.exported.manifest import VERSION
from tilewright.compiler.runtime.memory import ALIGNMENT, aligned

_HEADER = struct.Struct("<8sq32s16x")  # A mark, the format's version, and the build.
_CHUNK_BYTES = 1 << 20
assert _HEADER.size == ALIGNMENT


class WeightsFile:
    """Holds each packed weight once, however many variants use it."""

    header_bytes = _HEADER.size

    def __init__(self, executables: Iterable[Executable]) -> None:
        self._contents = {name: block.contents[name] for each in executables for name, block in each.blocks.items()}
        lengths = (aligned(content.size) for content in self._contents.values())
        *starts, self.size = itertools.accumulate(lengths, initial=_HEADER.size)
        self.offsets = dict(zip(self._contents, starts, strict=True))

    @staticmethod
    def header(build: bytes) -> bytes:
        return _HEADER.pack(b"TWEIGHTS", VERSION, build)

    def checksum(self) -> tuple[int, int]:
        """Fletcher's: the sum of the 64-bit words after the header, and the sum of those running sums."""
        plain = running = 0
        for chunk in self._chunks():
            sums = np.cumsum(chunk.view(np.uint64))
            running += plain * sums.size + int(sums.sum())
            plain += int(sums[-1])
        return plain % 2**64, running % 2**64

    def write(self, path: Path, header: bytes) -> None:
        with path.open("wb") as file:
            file.write(header)
            file.writelines(chunk.data for chunk in self._chunks())

    def _chunks(self) -> Iterator[Array]:
        for content in self._contents.values():
            for start in range(0, content.size, _CHUNK_BYTES):
                chunk = content[start : start + _CHUNK_BYTES]
                yield np.pad(chunk, (0, -chunk.size % ALIGNMENT))
