"""Where the bytes of weights lie until they are needed: in memory, or still in their file."""

from __future__ import annotations

import io
import os
import stat
import weakref
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tilewright.compiler.errors import ModelError
from tilewright.compiler.ir.dtype import Array

_READ_AT_ONCE = 2**20  # Files up to this size are not worth a descriptor, and then may change freely.


class Memory:
    def __init__(self, content: bytes) -> None:
        self.content, self.size = content, len(content)

    def stream(self) -> BinaryIO:
        return io.BytesIO(self.content)

    def read(self, offset: int, length: int) -> Array:
        return np.frombuffer(self.content, np.uint8, length, offset)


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
        return open(self.descriptor, "rb", closefd=False)

    def read(self, offset: int, length: int) -> Array:
        content, done = np.empty(length, np.uint8), 0
        try:
            while done < length and (count := os.preadv(self.descriptor, [content[done:].data], offset + done)):
                done += count
            status = os.fstat(self.descriptor)
        except OSError as error:
            raise ModelError(f"cannot read weights from '{self.path}': {error.strerror}") from None
        if done < length or (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise ModelError(
                f"'{self.path}' was overwritten after the model was loaded, and its weights are needed again",
                "compile the model anew; to update a file that is in use, write a new one and rename it over the old",
            )
        return content


Storage = Memory | File


def open_storage(path: Path) -> Storage:
    """Raises `OSError`."""
    file = File(path)
    return file if file.size > _READ_AT_ONCE else Memory(file.read(0, file.size).tobytes())
