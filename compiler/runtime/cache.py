"""What compiling leaves on disk. The cache only ever saves time: whatever goes wrong with it is a miss.

Other users may read an entry, but cannot list the folders. Names follow from a model's bytes, so only those who can
read a model can find its weights here.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import xxhash

from tilewright.base import files
from tilewright.base.errors import InputError
from tilewright.compiler.ir.term import memoized

DEFAULT_MEGABYTES = 8192
CHUNK_BYTES = 256 << 10  # Read and hashed at a time, so that the hash finds it in L2.
_CHECKSUM_BYTES = 16
_OURS = r"[0-9a-f]{32,64}|\.tilewright-.*"
_TROUBLES = (OSError, RuntimeError)  # The second: the user has no home.

# All between a model and its variants.
_SOURCES = (Path(__file__).parent.parent, Path(files.__file__).parent.parent / "records")
_LIBRARIES = ("llvmlite", "numpy", "onnx")
_INSTALLER = _SOURCES[0].stat().st_uid


def _sources(*roots: Path) -> Iterator[str]:
    for root in roots:
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            yield from (f"{folder}/{name}" for name in sorted(names) if name.endswith((".py", ".ll")))


def _libraries() -> list[Path]:
    """The `__init__.py` of each, found without an import."""
    return [Path(spec.origin) for name in _LIBRARIES if (spec := PathFinder.find_spec(name)) and spec.origin]


def _installation() -> str:
    """Changes with any source or library, by the rule that Python has for its bytecode."""
    states = ((path, os.stat(path)) for path in [*_sources(*_SOURCES), *map(str, _libraries())])
    return xxhash.xxh3_128_hexdigest(ascii([(path, s.st_size, int(s.st_mtime)) for path, s in states]).encode())


_LOADED = _installation()


@memoized
def is_as_loaded() -> bool:
    """The compiler is imported late. After an upgrade, what it makes must not be stored under the old keys."""
    with suppress(OSError):
        return _installation() == _LOADED
    return False


@functools.cache
def fingerprint() -> bytes:
    """Of the sources and of the libraries' versions. It is worked out once for each installation."""

    def read_all() -> bytes:
        found = xxhash.xxh3_128()
        for library in _libraries():
            releases = library.parent.parent.glob(f"{library.parent.name}*-info")  # As in onnx-1.24.0.dist-info.
            found.update(ascii(sorted(release.name for release in releases)).encode())
        for path in _sources(*_SOURCES):
            found.update(Path(path).read_bytes())
        return found.digest()

    return fetch(_LOADED, read_all)


def digest(*parts: str) -> str:
    """The key for what this version of the compiler makes of these parts."""
    return hashlib.sha256(repr((fingerprint(), parts)).encode()).hexdigest()


def limit_bytes() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(f"TILEWRIGHT_CACHE_MB must be a whole number, not {text!r}", "4096, or 0 to store nothing")
    return int(text) << 20


class Shelf(NamedTuple):
    """A part of the cache, with its `share` of the limit. Each folder of a `sharded` one has an equal part of that."""

    name: str
    share: float
    sharded: bool

    @property
    def folder(self) -> Path:
        named = os.environ.get("TILEWRIGHT_CACHE")
        base = named or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tilewright")
        return Path(base, self.name).expanduser()

    @property
    def room(self) -> int:
        """The bytes that one folder may hold."""
        return int(limit_bytes() * self.share) // (256 if self.sharded else 1)

    @property
    def is_writable(self) -> bool:
        with suppress(*_TROUBLES):
            return self.room > 0 and os.access(self.folder, os.W_OK)
        return False

    def read(self, key: str) -> bytes | None:
        """None if the entry is missing or damaged."""
        with suppress(*_TROUBLES), self._open(key) as file:
            entry = file.readall()
            content = entry[:-_CHECKSUM_BYTES]
            if entry[-_CHECKSUM_BYTES:] == _checksum(key, content):
                return content
        return None

    def read_into(self, key: str, content: memoryview) -> bool:
        """Whether the entry is whole, and of this very size."""
        checksum = xxhash.xxh3_128(key.encode())
        try:
            with self._open(key) as file:
                for start in range(0, len(content), CHUNK_BYTES):
                    chunk = content[start : start + CHUNK_BYTES]
                    checksum.update(chunk[: file.readinto(chunk)])
                if file.read(_CHECKSUM_BYTES + 1) != checksum.digest():
                    return False
        except _TROUBLES:
            return False
        return True

    def map_into(self, key: str, content: memoryview, attach: Callable[[int], bool]) -> bool:
        """As `read_into`, where `attach` maps the file that it is given onto `content`."""
        try:
            with self._open(key) as file:
                checksum = os.pread(file.fileno(), _CHECKSUM_BYTES + 1, len(content))
                if len(checksum) != _CHECKSUM_BYTES or not attach(file.fileno()):
                    return False
        except _TROUBLES:
            return False
        return checksum == _checksum(key, content)

    def holds(self, key: str, content: memoryview) -> bool:
        """Whether this very entry is there, whole. It takes no memory of its size."""
        try:
            with self._open(key) as file:
                chunks = (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))
                if any(file.read(len(chunk)) != chunk.tobytes() for chunk in chunks):
                    return False
                return file.read(_CHECKSUM_BYTES + 1) == _checksum(key, content)
        except _TROUBLES:
            return False

    def write(self, key: str, content: bytes | memoryview) -> bool:
        """Readers see all of an entry or none."""
        if len(content) >= self.room:
            return False
        try:
            path = self._path(key)
            for folder in (self.folder.parent, self.folder, path.parent):
                folder.mkdir(mode=0o711, parents=True, exist_ok=True)
            if os.path.lexists(path) and not _is_trusted(path.lstat()):
                path.unlink()  # Or its successor would inherit its mode.
            with files.replacing(path, mode=0o644, durable=False) as draft, open(draft, "wb") as file:
                file.writelines([content, _checksum(key, content)])
        except _TROUBLES:
            return False
        return True

    def trim(self, near: str) -> None:
        """In the folder of this key, remove what was used longest ago until the rest has room."""
        entries, room = [], self.room
        with suppress(*_TROUBLES), os.scandir(self._path(near).parent) as listing:
            for entry in listing:
                with suppress(FileNotFoundError):  # Another process is trimming too.
                    if re.fullmatch(_OURS, entry.name):
                        entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    os.unlink(path)

    def put(self, key: str, content: bytes) -> None:
        if self.write(key, content):
            self.trim(key)

    def denial(self, key: str) -> str | None:
        """Why an entry may not be read, if that is so."""
        try:
            with self._open(key):
                return None
        except _TROUBLES as error:
            return str(error) if isinstance(error, PermissionError) else None

    @contextmanager
    def _open(self, key: str) -> Iterator[FileIO]:
        with FileIO(self._path(key)) as file:
            if not _is_trusted(os.fstat(file.fileno())):
                raise PermissionError(f"another user could have written {self._path(key)}")
            with suppress(OSError):
                os.utime(file.fileno())
            yield file

    def _path(self, key: str) -> Path:
        return self.folder / (f"{key[:2]}/{key}" if self.sharded else key)


# Apart, so that a tuning job's many kernels displace no model. Shards spare their writes a listing of everything.
CODE = Shelf("code", 1 / 16, sharded=True)
MODELS = Shelf("models", 15 / 16, sharded=False)


def fetch(key: str, build: Callable[[], bytes], shelf: Shelf = CODE) -> bytes:
    """The small entry under this key. If it is missing or damaged, it is built and stored."""
    content = shelf.read(key)
    if content is None:
        content = build()
        if is_as_loaded():
            shelf.put(key, content)
    return content


def _is_trusted(entry: os.stat_result) -> bool:
    """Entries get executed. Root, and whoever installed Tilewright, could change the code that runs here anyway."""
    return entry.st_uid in (os.geteuid(), 0, _INSTALLER) and not entry.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    checksum = xxhash.xxh3_128(key.encode())
    checksum.update(content)
    return checksum.digest()
