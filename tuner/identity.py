"""Telling that a log's advice has not changed, without opening the log."""

from __future__ import annotations

import os
from pathlib import Path

from tilewright.db.location import Location, Where

_RULES = ("lookup.py", "borrowing.py", "outline.py")  # They turn a log's rows into advice.


def advice_identity(db: Where, records: str) -> str | None:
    """Equal only where `lookup.advisor` gives equal advice for one model, target and thread count.

    None if that cannot be told from here: the log is on a server, or asking for advice would fail.
    """
    if records == "ignore":
        return records
    location = Location.of(db)
    if records not in ("prefer", "require") or not isinstance(location.address, Path):
        return None
    path = os.path.realpath(location.address)
    state = _state(path)
    if state is None:
        return None if location.named or records == "require" else "no log"
    rules = [_state(os.path.join(os.path.dirname(__file__), name)) for name in _RULES]
    return repr((records, path, state, _state(f"{path}-wal"), rules))


def _state(path: str) -> tuple[int, ...] | None:
    """An empty write-ahead log, which any reader may leave behind, counts as none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status.st_size else None
