"""What compiling leaves on disk. The cache only ever saves time: whatever goes wrong with it is a miss."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash

from tilewright.base.errors import InputError
from tilewright.base.files import replacing
from tilewright.compiler.backend.jit import LLVM_VERSION

DEFAULT_MEGABYTES = 8192
CHUNK_BYTES = 256 << 10  # Read and hashed at a time, so that the hash finds it in L2.
_CHECKSUM_BYTES = 16
_OURS = re.compile(r"[0-9a-f]{32,64}|\.tilewright-.*")
_TROUBLES = (OSError, RuntimeError)  # The second: the user has no home.


def _fingerprint(*patterns: str) -> str:
    """Taken on import, when the sources match what was loaded."""
    root = Path(__file__).resolve().parent.parent
    digest = xxhash.xxh3_128(f"{LLVM_VERSION} {np.__version__}".encode())
    for pattern in patterns:
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


# Of everything between a kernel and its object code, and of everything between a model and its variants.
FINGERPRINT = _fingerprint("*.py", "ir/*.py", "schedule/**/*.py", "lower/**/*.py", "backend/**/*.py", "build/code.py")
WHOLE_FINGERPRINT = _fingerprint("**/*.py", "../db/*.py", "../records/*.py", "../tilewright/records/*.py")


def digest(*parts: str) -> str:
    """The key for what this version of the compiler makes of these parts."""
    return hashlib.sha256(repr((FINGERPRINT, parts)).encode()).hexdigest()


def limit_bytes() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(f"TILEWRIGHT_CACHE_MB must be a whole number, not {text!r}", "4096, or 0 to store nothing")
    return int(text) << 20


@dataclass(frozen=True)
class Shelf:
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
        with suppress(*_TROUBLES):
            content = bytearray(max(self._path(key).stat().st_size - _CHECKSUM_BYTES, 0))
            if self.read_into(key, memoryview(content)):
                return bytes(content)
        return None

    def read_into(self, key: str, content: memoryview) -> bool:
        """Whether the entry is whole, and of this very size."""
        checksum = xxhash.xxh3_128(key.encode())
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                for start in range(0, len(content), CHUNK_BYTES):
                    chunk = content[start : start + CHUNK_BYTES]
                    checksum.update(chunk[: file.readinto(chunk)])
                if file.read(_CHECKSUM_BYTES + 1) != checksum.digest():
                    return False
                with suppress(OSError):
                    os.utime(file.fileno())
        except _TROUBLES:
            return False
        return True

    def map_into(self, key: str, content: memoryview, attach: Callable[[int], bool]) -> bool:
        """As `read_into`, where `attach` maps the file that it is given onto `content`."""
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                checksum = os.pread(file.fileno(), _CHECKSUM_BYTES + 1, len(content))
                if len(checksum) != _CHECKSUM_BYTES or not attach(file.fileno()):
                    return False
                with suppress(OSError):
                    os.utime(file.fileno())
        except _TROUBLES:
            return False
        return checksum == _checksum(key, content)

    def holds(self, key: str, content: memoryview) -> bool:
        """Whether this very entry is there, whole. It takes no memory of its size."""
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                chunks = (content[start : start + CHUNK_BYTES] for start in range(0, len(content), CHUNK_BYTES))
                if any(file.read(len(chunk)) != chunk.tobytes() for chunk in chunks):
                    return False
                os.utime(file.fileno())
                return file.read(_CHECKSUM_BYTES + 1) == _checksum(key, content)
        except _TROUBLES:
            return False

    def write(self, key: str, content: bytes | memoryview) -> bool:
        """Readers see all of an entry or none. Entries get executed, so nobody else may write to their folder."""
        if len(content) >= self.room:
            return False
        try:
            path = self._path(key)
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with replacing(path, mode=0o600, durable=False) as draft, open(draft, "wb") as file:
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
                    if _OURS.fullmatch(entry.name):
                        entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    os.unlink(path)

    def put(self, key: str, content: bytes) -> None:
        if self.write(key, content):
            self.trim(key)

    def _path(self, key: str) -> Path:
        return self.folder / (f"{key[:2]}/{key}" if self.sharded else key)


# Apart, so that a tuning job's many kernels displace no model. Shards spare their writes a listing of everything.
CODE = Shelf("code", 1 / 16, sharded=True)
MODELS = Shelf("models", 15 / 16, sharded=False)


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The small entry under this key. If it is missing or damaged, it is built and stored."""
    content = CODE.read(key)
    if content is None:
        content = build()
        CODE.put(key, content)
    return content


def _checksum(key: str, content: bytes | memoryview) -> bytes:
    checksum = xxhash.xxh3_128(key.encode())
    checksum.update(content)
    return checksum.digest()
