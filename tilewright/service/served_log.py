"""The log as clients may question it."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tilewright.db import model_records
from tilewright.db.filters import Filter
from tilewright.db.shared import SharedLog
from tilewright.service.metrics import Metrics
from tilewright.tuning_log import TuningLog

if TYPE_CHECKING:
    from sqlalchemy import Connection

_MOST_MODELS = 1000  # Whose records stay in memory. A large model's take some hundred kilobytes for each target.


@dataclass(frozen=True)
class Records:
    stamp: str
    export: bytes
    etag: str


class ServedLog(TuningLog):
    """Here a model is named only by its name or digest, and never by a file on this machine."""

    def __init__(self, log: SharedLog, metrics: Metrics) -> None:
        self.location, self._log, self._metrics = log.location, log, metrics
        self._records, self._building = OrderedDict[str, Records](), threading.Lock()

    def records_of(self, structure: str) -> Records:
        """Never stale: each call asks the log whether they have changed, which costs far less than an export."""
        with self._log.reading() as connection:
            stamp = model_records.stamp(connection, structure)
        if (found := self._cached(structure, stamp)) is not None:
            return found
        with self._building:  # When a whole fleet starts at once, one request builds and the others wait.
            return self._cached(structure, stamp) or self._built(structure)

    def _cached(self, structure: str, stamp: str) -> Records | None:
        found = self._records.get(structure)
        if found is None or found.stamp != stamp:
            return None
        self._metrics.lookups.labels("cached").inc()
        return found

    def _built(self, structure: str) -> Records:
        with self._log.reading() as connection:
            stamp = model_records.stamp(connection, structure)
            export = model_records.export(connection, structure).encode()
        self._records[structure] = built = Records(stamp, export, f'"{hashlib.sha256(export).hexdigest()[:32]}"')
        self._records.move_to_end(structure)
        if len(self._records) > _MOST_MODELS:
            self._records.popitem(last=False)
        self._metrics.lookups.labels("built").inc()
        return built

    @contextmanager
    def _reading(self, filters: Any, limit: int | None = None) -> Iterator[tuple[Connection, Filter]]:
        where = Filter(**filters)
        with self._log.reading() as connection:
            yield connection, where
