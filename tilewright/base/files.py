"""Reading the text that people save, and replacing a file whole or not at all."""

from __future__ import annotations

import io
import json
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """UTF-8, or the UTF-16 that Windows PowerShell writes, with any line ends."""
    file = open(path, "rb")  # noqa: SIM115 - the wrapper closes it
    return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), errors)


@contextmanager
def replacing(path: Path, *, mode: int = 0o666, durable: bool = True) -> Iterator[Path]:
    """An empty draft beside `path`, which takes its place unless the block fails.

    A link is followed, and a file that exists keeps its permissions. What is not `durable` may not outlast a power cut.
    """
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".tilewright-{os.urandom(8).hex()}.partial")
    with suppress(FileNotFoundError):
        mode = stat.S_IMODE(real.stat().st_mode)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | stat.S_IWUSR)
    try:
        yield draft
        if real.exists():
            os.fchmod(descriptor, mode)
        if durable:
            os.fsync(descriptor)
        draft.replace(real)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)
