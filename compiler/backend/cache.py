"""Compiled code on disk. The cache only ever saves time: whatever goes wrong with it is a miss."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tilewright.compiler.backend.jit import LLVM_VERSION

LIMIT_BYTES = 512 << 20
_SHARDS = 256  # Each folder holds its share of the limit, so that a write need not list the whole cache.
_CHECKSUM_BYTES = 32
_OURS = re.compile(r"[0-9a-f]{64}(\..*)?")


def _fingerprint() -> str:
    """Stands for everything between a kernel and its object code. Taken on import, when it matches what was loaded."""
    root = Path(__file__).resolve().parent.parent
    digest = hashlib.sha256(LLVM_VERSION.encode())
    for pattern in ("target.py", "ir/*.py", "schedule/**/*.py", "lower/**/*.py", "backend/**/*.py", "runtime/code.py"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


FINGERPRINT = _fingerprint()


def folder() -> Path:
    named = os.environ.get("TILEWRIGHT_CACHE")
    base = named or os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tilewright")
    return Path(base, "code").expanduser()


def digest(*parts: str) -> str:
    """The key for what this version of the compiler makes of these parts."""
    return hashlib.sha256(repr((FINGERPRINT, parts)).encode()).hexdigest()


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The entry under this key. If it is missing or damaged, it is built and stored."""
    try:
        path = folder() / key[:2] / key
    except RuntimeError:  # The user has no home.
        return build()
    content = _read(path)
    if content is None:
        content = build()
        with suppress(OSError):
            _write(path, content)
            _trim(path.parent)
    return content


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    if stored[:_CHECKSUM_BYTES] != _checksum(path, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def _write(path: Path, content: bytes) -> None:
    """Readers see all of an entry or none. Entries get executed, so nobody else may write to their folder."""
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(prefix=f"{path.name}.", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_checksum(path, content) + content)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _trim(shard: Path) -> None:
    """Remove what was used longest ago, until the folder is within its share."""
    entries = [(path.stat(), path) for path in shard.iterdir() if _OURS.fullmatch(path.name)]
    room = LIMIT_BYTES // _SHARDS
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
