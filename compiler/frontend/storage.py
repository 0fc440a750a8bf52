"""Where the bytes of weights lie until they are needed: in memory, or still in their file."""

from __future__ import annotations

import io
import os
import stat
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from tilewright.base.errors import ModelError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.cache import CHUNK_BYTES

OWN_FILE = "\0"  # The location of external data that is in the model's own bytes. No path is spelled like this.

_READ_AT_ONCE = 2**20  # Files up to this size are not worth a descriptor, and then may change freely.


class ByteSource:
    def __init__(self, content: bytes) -> None:
        self.content, self.size = content, len(content)

    def stream(self) -> BinaryIO:
        return io.BytesIO(self.content)

    def read(self, offset: int, length: int) -> Array:
        return np.frombuffer(self.content, np.uint8, length, offset)

    def digest(self) -> str:
        whole = memoryview(self.content)
        return _joined(xxhash.xxh3_128_digest(whole[n : n + CHUNK_BYTES]) for n in range(0, self.size, CHUNK_BYTES))


class File:
    """What a file held when it was opened. Deleting it or renaming another over it does no harm.

    Each chunk is hashed then, and checked when it is read again. Times and sizes cannot stand in: tools preserve both.
    It is read rather than mapped: a mapping counts as resident memory, and kills the process if the file is truncated.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would wait for a writer.
        weakref.finalize(self, os.close, self._descriptor)
        status = os.fstat(self._descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        self.size = status.st_size
        chunk = memoryview(bytearray(CHUNK_BYTES))
        self._digests = [xxhash.xxh3_128_digest(self._fill(chunk, start)) for start in range(0, self.size, CHUNK_BYTES)]

    def stream(self) -> BinaryIO:
        return io.BufferedReader(_Cursor(self), CHUNK_BYTES)

    def digest(self) -> str:
        return _joined(self._digests)

    def read(self, offset: int, length: int) -> Array:
        first = offset - offset % CHUNK_BYTES
        starts = range(first, offset + length, CHUNK_BYTES)
        shift = -offset % 16  # Aligns the wanted bytes, which would be copied otherwise.
        content = np.empty(shift + len(starts) * CHUNK_BYTES, np.uint8)[shift:]
        for start in starts:
            try:
                chunk = self._fill(content[start - first :][:CHUNK_BYTES].data, start)
            except OSError as error:
                raise ModelError(f"cannot read weights from '{self.path}': {error.strerror}") from None
            if start < self.size and xxhash.xxh3_128_digest(chunk) != self._digests[start // CHUNK_BYTES]:
                raise ModelError(
                    f"'{self.path}' was overwritten after the model was loaded, and its content is needed again",
                    "compile the model anew; to update a file that is in use, rename a new one over it",
                )
        wanted = content[offset - first :][:length]
        return wanted.copy() if length < CHUNK_BYTES else wanted

    def _fill(self, chunk: memoryview, start: int) -> memoryview:
        """The part that the file has."""
        chunk, done = chunk[: self.size - start], 0
        while done < len(chunk) and (count := os.preadv(self._descriptor, [chunk[done:]], start + done)):
            done += count
        return chunk[:done]


class _Cursor(io.RawIOBase):
    """Keeps a position of its own, since threads and forked children share that of a descriptor."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        rest_of_chunk = CHUNK_BYTES - self._position % CHUNK_BYTES
        count = max(min(len(buffer), rest_of_chunk, self._file.size - self._position), 0)
        buffer[:count] = self._file.read(self._position, count).data
        self._position += count
        return count


Storage = ByteSource | File


def open_storage(path: Path) -> Storage:
    """Raises `OSError`."""
    file = File(path)
    return file if file.size > _READ_AT_ONCE else ByteSource(file.read(0, file.size).tobytes())


def open_external(model: Path | None, location: str) -> Storage:
    """A file of a model's external data. Raises `ValueError`."""
    if model is None:
        raise ValueError(f"its data is in the file {location!r}, so the model must be given by its path")
    if not location or "\0" in location:
        raise ValueError("its external data has no valid location")
    path = Path(os.path.realpath(model.parent / location))
    if os.path.isabs(location) or not any(map(path.is_relative_to, _homes(model))):
        raise ValueError(f"its external data {location!r} is not within the model's folder, links followed")
    try:
        return open_storage(path)
    except OSError as error:
        raise ValueError(f"cannot read its external data '{path}': {error.strerror}") from None


def _homes(model: Path) -> list[Path]:
    """The folders where a model's external data may lie. In a download cache, both are links into other folders."""
    folder = model.parent.resolve()
    homes = [folder, model.resolve().parent]
    for snapshots in folder.parents:
        # Hugging Face's cache keeps content in the `blobs` of the repository, or in those that all repositories share.
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            homes += [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]
    return homes


def _joined(digests: Iterable[bytes]) -> str:
    return xxhash.xxh3_128_hexdigest(b"".join(digests))
