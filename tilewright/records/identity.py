"""Telling that a log's advice has not changed, without reading its rows."""

from __future__ import annotations

import os
import time
from pathlib import Path

from tilewright.db.errors import LogError
from tilewright.db.location import Location
from tilewright.db.log import open_log

NO_LOG = "no log"
# Two writes within one tick of a file system's clock leave the same times. The coarsest clocks count whole seconds.
TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0


def advice_identity(location: Location | None, records: str) -> str | None:
    """Equal only where `lookup.advisor` gives equal advice for one model, target and thread count. None in doubt."""
    if location is None:
        return records
    if not isinstance(location.address, Path):
        try:
            with open_log(location) as log:
                return repr((records, str(location), log.stamp()))
        except LogError:
            return None
    path = os.path.realpath(location.address)
    states = _states(path)
    if not states:
        return None if location.named or records == "require" else NO_LOG
    changed = max(state[-1] for state in states)
    age = abs(time.time_ns() - changed) / 1e9
    if changed % 10**9 == 0 and age < COARSE_TICK_SECONDS:
        return None
    if age < TICK_SECONDS:
        time.sleep(TICK_SECONDS)
    return repr((records, path, states)) if states == _states(path) else None


def _states(path: str) -> list[tuple[int, ...]]:
    """Of the file and its write-ahead log. An empty one, which any reader may leave behind, counts as none."""
    found: list[tuple[int, ...]] = []
    for name in (path, f"{path}-wal"):
        try:
            status = os.stat(name)
        except OSError:
            break
        if status.st_size:
            found.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return found
