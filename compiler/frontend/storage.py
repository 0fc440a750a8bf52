"""Where the bytes of weights lie until they are needed: in memory, or still in their file."""

from __future__ import annotations

import io
import os
import stat
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from tilewright.base.errors import ModelError
from tilewright.compiler.ir.dtype import Array
from tilewright.compiler.runtime.cache import CHUNK_BYTES

_READ_AT_ONCE = 2**20  # Files up to this size are not worth a descriptor, and then may change freely.


class ByteSource:
    def __init__(self, content: bytes) -> None:
        self.content, self.size = content, len(content)

    def stream(self) -> BinaryIO:
        return io.BytesIO(self.content)

    def read(self, offset: int, length: int) -> Array:
        return np.frombuffer(self.content, np.uint8, length, offset)

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.content)


class File:
    """Holds the file open, so that deleting it or renaming another over it does no harm.

    It is read rather than mapped: a mapping counts as resident memory, and kills the process if the file is truncated.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # Opening a pipe would wait for a writer.
        weakref.finalize(self, os.close, self.descriptor)
        status = os.fstat(self.descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file")
        self.size, self.modified = status.st_size, status.st_mtime_ns

    def stream(self) -> BinaryIO:
        return io.BufferedReader(_Cursor(self))

    def digest(self) -> str:
        """Of what the file holds now."""
        digest, chunk, stream = xxhash.xxh3_128(), memoryview(bytearray(CHUNK_BYTES)), _Cursor(self)
        while count := stream.readinto(chunk):
            digest.update(chunk[:count])
        return digest.hexdigest()

    def read(self, offset: int, length: int) -> Array:
        content, done = np.empty(length, np.uint8), 0
        try:
            while done < length and (count := os.preadv(self.descriptor, [content[done:].data], offset + done)):
                done += count
            status = os.fstat(self.descriptor)
        except OSError as error:
            raise ModelError(f"cannot read weights from '{self.path}': {error.strerror}") from None
        if done < length or (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise overwritten(f"'{self.path}'")
        return content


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
        count = os.preadv(self._file.descriptor, [buffer], self._position)
        self._position += count
        return count


Storage = ByteSource | File


@dataclass(frozen=True)
class Origin:
    """Where all of a model's bytes lie, and a digest of them. Times and sizes cannot stand in: tools preserve both."""

    storages: Sequence[Storage]
    digest: str | None

    def is_unchanged(self) -> bool:
        try:
            return " ".join(storage.digest() for storage in self.storages) == self.digest
        except OSError:
            return False


def overwritten(what: str) -> ModelError:
    return ModelError(
        f"{what} was overwritten after the model was loaded, and its content is needed again",
        "compile the model anew; to update a file that is in use, write a new one and rename it over the old",
    )


def open_storage(path: Path) -> Storage:
    """Raises `OSError`."""
    file = File(path)
    return file if file.size > _READ_AT_ONCE else ByteSource(file.read(0, file.size).tobytes())
