"""Adding entries to a log, in constant memory. Adding one twice changes nothing."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from tilewright.db.entries import KINDS, EntryError, Kind, kind_of
from tilewright.db.errors import LogError
from tilewright.db.statements import Row, Statements, storable_name

Counts = dict[str, int]  # Rows, by table.
Entries = Iterable[tuple[str, Mapping[str, Any]]]  # Each with its place, as a message would give it.

_BATCH = 200
_REMEMBERED_IDS = 4096
_TRUST = {"confirmed": 2, "unconfirmed": 1, "rejected": 0}

# A row that the log has stays as it is, unless the entry knows how a job ended, or has details that the row lacks.
_COMPLETIONS = {
    "kernel": "SET text = excluded.text WHERE kernels.text = '' AND excluded.text <> ''",
    "model_kernel": "SET layers = excluded.layers WHERE model_kernels.layers IS NULL AND excluded.layers IS NOT NULL",
    "job": """SET status = CASE WHEN excluded.finished_at IS NULL OR jobs.finished_at >= excluded.finished_at
            THEN jobs.status ELSE excluded.status END,
        finished_at = CASE WHEN excluded.finished_at IS NULL OR jobs.finished_at >= excluded.finished_at
            THEN jobs.finished_at ELSE excluded.finished_at END,
        host = coalesce(jobs.host, excluded.host), path = coalesce(jobs.path, excluded.path)
        WHERE jobs.finished_at IS NULL AND excluded.finished_at IS NOT NULL OR jobs.finished_at < excluded.finished_at
            OR jobs.host IS NULL AND excluded.host IS NOT NULL""",
    "trial": """SET samples = excluded.samples, rival_samples = excluded.rival_samples, features = excluded.features
        WHERE trials.samples = '[]' AND trials.features = ''
        AND (excluded.samples <> '[]' OR excluded.features <> '')""",
    "record": "SET trial_id = excluded.trial_id, verdict = excluded.verdict, loops = excluded.loops",
}
_SAME_SETTING = "{0}.kernel_id = :kernel_id AND {0}.target_id = :target_id AND {0}.threads = :threads"
_SAME_SETTING += " AND {0}.codegen = :codegen"
_CHALLENGER = f"SELECT relative, created_at FROM trials t WHERE id = :trial_id AND {_SAME_SETTING.format('t')}"
_HOLDER = f"""SELECT r.trial_id, r.verdict, r.loops, t.relative, t.created_at
    FROM records r JOIN trials t ON t.id = r.trial_id WHERE {_SAME_SETTING.format("r")}"""


def merge(log: Statements, entries: Entries) -> Counts:
    """How many rows were added or completed. After an error, the caller must roll back."""
    merger = _Merger(log)
    for place, entry in entries:
        try:
            merger.add(entry)
        except EntryError as error:
            raise bad_entry(place, str(error)) from None
    merger.flush()
    return merger.counts


def bad_entry(place: str, fault: str) -> LogError:
    return LogError(f"{place}: {fault}", "mend or remove that entry, or export the log again; nothing was changed")


class _Merger:
    def __init__(self, log: Statements) -> None:
        self.counts: Counts = {kind.table: 0 for kind in KINDS.values()}
        self._log, self._kind = log, KINDS["target"]
        self._waiting: list[Row] = []
        self._id_of = functools.lru_cache(_REMEMBERED_IDS)(self._find)
        self._last_known_trial = log.rows("SELECT max(id) AS id FROM trials")[0]["id"] or 0

    def add(self, entry: Mapping[str, Any]) -> None:
        kind = kind_of(entry)
        if kind is not self._kind or kind.name == "record" or len(self._waiting) >= _BATCH:
            self.flush()
            self._kind = kind
        row = kind.values(entry)
        for name in kind.references:
            row[f"{name}_id"] = self._id_of(name, _reference(kind, entry, name))
        if kind.name != "record" or self._prevails(row):
            self._waiting.append(row)

    def flush(self) -> None:
        if self._waiting:
            self.counts[self._kind.table] += self._log.change(_upsert(self._kind), self._waiting)
            self._waiting = []

    def _find(self, name: str, key: tuple[str, ...]) -> int:
        kind = KINDS[name]
        query = f"SELECT id FROM {kind.table} WHERE {' AND '.join(f'{c} = :{c}' for c in kind.identity)}"
        found = self._log.rows(query, **dict(zip(kind.identity, map(storable_name, key), strict=True)))
        if not found:
            raise EntryError(f"it refers to the {name} {key[-1][:80]!r}, which no earlier entry gives")
        return int(found[0]["id"])

    def _prevails(self, record: dict[str, Any]) -> bool:
        """Of two records for one kernel and setting, the more trusted prevails, and then the faster."""
        trial = next(iter(self._log.rows(_CHALLENGER, **record)), None)
        if trial is None or trial["relative"] is None:
            raise EntryError("a record's trial must have succeeded, on the record's kernel and in its setting")
        held = next(iter(self._log.rows(_HOLDER, **record)), None)
        if held is None or not isinstance(held["relative"], float):
            return True
        if held["trial_id"] == record["trial_id"]:
            record["verdict"] = record["verdict"] if held["verdict"] == "unconfirmed" else held["verdict"]
            record["loops"] = held["loops"] or record["loops"]
            return (record["verdict"], record["loops"]) != (held["verdict"], held["loops"])
        if record["trial_id"] <= self._last_known_trial and trial["created_at"] < held["created_at"]:
            return False  # The log had this trial, and has found a better one since.
        return (_TRUST[record["verdict"]], -trial["relative"]) > (_TRUST.get(held["verdict"], -1), -held["relative"])


def _reference(kind: Kind, entry: Mapping[str, Any], name: str) -> tuple[str, ...]:
    value, identity = entry.get(name), KINDS[name].identity
    parts = [value] if len(identity) == 1 else value
    if type(parts) is not list or len(parts) != len(identity) or any(type(part) is not str for part in parts):
        raise EntryError(f"the {kind.name}'s {name!r} must give the {name}'s {' and '.join(identity)}")
    return tuple(parts)


def _upsert(kind: Kind) -> str:
    action = f"UPDATE {_COMPLETIONS[kind.name]}" if kind.name in _COMPLETIONS else "NOTHING"
    return (
        f"INSERT INTO {kind.table} ({', '.join(kind.columns)}) VALUES ({', '.join(f':{c}' for c in kind.columns)})"
        f" ON CONFLICT ({', '.join(kind.identity)}) DO {action}"
    )
