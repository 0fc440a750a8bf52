"""Telling that a log's advice has not changed, without opening the log."""

from __future__ import annotations

import os
from pathlib import Path

from tilewright.db.location import Location

NO_LOG = "no log"


def advice_identity(location: Location | None, records: str) -> str | None:
    """Equal only where `lookup.advisor` gives equal advice for one model, target and thread count.

    None if that cannot be told from here: the log is on a server, or asking for advice would fail.
    """
    if location is None:
        return records
    if not isinstance(location.address, Path):
        return None
    path = os.path.realpath(location.address)
    state = _state(path)
    if state is None:
        return None if location.named or records == "require" else NO_LOG
    return repr((records, path, state, _state(f"{path}-wal")))


def _state(path: str) -> tuple[int, ...] | None:
    """An empty write-ahead log, which any reader may leave behind, counts as none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status.st_size else None
