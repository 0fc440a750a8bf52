"""What `compile` and the tuner read from a log. They pass over rows that they cannot make sense of.

A log is read here in the format that it has, so a column that format 1 lacks is taken with `row.get`.
"""

from __future__ import annotations

import itertools
import json
import math
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from tilewright.db import sqlite_file
from tilewright.db.formats import require_readable
from tilewright.db.location import Location, Where
from tilewright.db.rows import (
    PLAN_SLOT,
    Accuracy,
    KernelPattern,
    Plan,
    PlannedKernel,
    Record,
    Setting,
    TargetRow,
    Trial,
)
from tilewright.db.statements import Row, Statements

T = TypeVar("T")

_MOST_VALUES = 500  # In one statement.
_PATTERN = "k.key, k.outline, k.extents, k.free"
_WITHIN = "c.key = :target AND x.threads = :threads AND x.codegen = :codegen"
_MODELS_PLANS = """plans x JOIN targets c ON c.id = x.target_id
    WHERE x.model_id IN (SELECT id FROM models WHERE structure = :structure)"""

_TRIALS = f"""SELECT x.* FROM trials x JOIN kernels k ON k.id = x.kernel_id JOIN targets c ON c.id = x.target_id
    WHERE k.key = :kernel AND {_WITHIN} ORDER BY x.created_at, x.id"""
_TRAINING_SAMPLES = """SELECT features, relative FROM trials
    WHERE target_id = (SELECT id FROM targets WHERE key = :target) AND codegen = :codegen
    AND status = 'ok' AND features <> '' ORDER BY created_at DESC, id DESC LIMIT :most"""
_RECORDS = f"""SELECT {_PATTERN}, c.key AS target, r.threads, r.codegen, r.verdict, x.schedule, x.relative, x.point
    FROM kernels k JOIN records r ON r.kernel_id = k.id JOIN targets c ON c.id = r.target_id
    JOIN trials x ON x.id = r.trial_id WHERE k.outline IN ({{}}) ORDER BY k.key, c.key, r.threads, r.codegen"""
_PLANS = f"SELECT x.* FROM {_MODELS_PLANS} AND {_WITHIN} ORDER BY x.created_at DESC, x.id DESC"
_PLANNED_SETTINGS = f"SELECT DISTINCT c.key AS target, x.threads, x.codegen FROM {_MODELS_PLANS}"
_PLANNED_KERNELS = f"""SELECT {_PATTERN}, x.* FROM plan_kernels x JOIN kernels k ON k.id = x.kernel_id
    WHERE x.plan_id = :plan ORDER BY k.key"""


@contextmanager
def open_log(db: Where | Location = None) -> Iterator[Log]:
    """A SQLite file, a server or an export. A reader never creates or migrates a log."""
    location = Location.of(db)
    location.check_exists()
    if isinstance(location.address, Path):
        with _open_file(location.address, location) as log:
            yield log
    else:
        from tilewright.db.database import open_database  # noqa: PLC0415 - only a server needs SQLAlchemy

        with open_database(location) as database:
            yield Log(database.reading)


@contextmanager
def _open_file(path: Path, location: Location) -> Iterator[Log]:
    with sqlite_file.reporting(location, "read"):
        connection = _connect(path)

    @contextmanager
    def reading() -> Iterator[Statements]:
        with sqlite_file.reporting(location, "read"), connection:
            connection.execute("BEGIN")
            yield sqlite_file.FileStatements(connection)

    with closing(connection):
        with reading() as log:
            require_readable(log, location)
        yield Log(reading)


def _connect(path: Path) -> sqlite3.Connection:
    if path.is_file() and not sqlite_file.is_sqlite(path):
        from tilewright.db.export_file import is_export, load_export  # noqa: PLC0415 - seldom needed at a warm start

        if is_export(path):
            return load_export(path)
    return sqlite_file.connect_to_read(path)


class Log:
    def __init__(self, reading: Callable[[], AbstractContextManager[Statements]]) -> None:
        self._reading = reading

    def trials(self, kernel: str, setting: Setting) -> list[Trial]:
        """Oldest first."""
        return self._read(_trial, _TRIALS, kernel=kernel, **vars(setting))

    def training_samples(self, setting: Setting, most: int) -> list[tuple[str, float]]:
        """Features and relative times of the newest trials on this CPU and code generator, at any thread count."""
        return self._read(
            _training_sample, _TRAINING_SAMPLES, target=setting.target, codegen=setting.codegen, most=most
        )

    def records(self, patterns: Collection[str]) -> list[Record]:
        """The records of all kernels with these patterns, in every setting."""
        found, left = [], iter(sorted(set(patterns)))
        while some := {f"v{number}": pattern for number, pattern in enumerate(itertools.islice(left, _MOST_VALUES))}:
            found += self._read(_record, _RECORDS.format(", ".join(f":{name}" for name in some)), **some)
        return found

    def plans(self, structure: str, setting: Setting) -> list[Plan]:
        """The newest plan for each size and accuracy of a model, newest first."""
        with self._reading() as log:
            newest: dict[tuple[object, ...], Row] = {}
            for row in log.rows(_PLANS, structure=structure, **vars(setting)):
                newest.setdefault(tuple(map(row.get, PLAN_SLOT)), row)
            return _decoded(lambda row: _plan(row, log.rows(_PLANNED_KERNELS, plan=row["id"])), newest.values())

    def planned_settings(self, structure: str) -> list[Setting]:
        """Every setting in which a model has a plan."""
        return self._read(_setting, _PLANNED_SETTINGS, structure=structure)

    def targets(self) -> list[TargetRow]:
        return self._read(_target, "SELECT key, name, description FROM targets ORDER BY key")

    def _read(self, decode: Callable[[Row], T], query: str, **values: object) -> list[T]:
        with self._reading() as log:
            return _decoded(decode, log.rows(query, **values))


def _decoded(decode: Callable[[Row], T], rows: Iterable[Row]) -> list[T]:
    decoded = []
    for row in rows:
        with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
            decoded.append(decode(row))
    return decoded


def _positive(value: Any) -> float:
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{value} is no time")
    return float(value)


def _times(text: str) -> tuple[float, ...]:
    return tuple(map(float, json.loads(text)))


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(max(int(value), 0) for value in values)


def _words(text: str) -> dict[str, str]:
    return {name: str(value) for name, value in json.loads(text).items()}


def _setting(row: Row) -> Setting:
    return Setting(str(row["target"]), int(row["threads"]), int(row["codegen"]))


def _target(row: Row) -> TargetRow:
    return TargetRow(str(row["key"]), str(row["name"]), str(row["description"]))


def _pattern(row: Row) -> KernelPattern:
    return KernelPattern(row["outline"], _integers(json.loads(row["extents"])), _integers(json.loads(row["free"])))


def _trial(row: Row) -> Trial:
    is_timed = row["status"] == "ok"
    return Trial(
        str(row["schedule"]),
        row["status"],
        _positive(row["seconds"]) if is_timed else None,
        _positive(row["relative"]) if is_timed else None,
        _times(row["samples"]),
        _times(row["rival_samples"]),
        _words(row["point"]),
        row["predicted"],
        row["message"],
        str(row["features"]),
    )


def _training_sample(row: Row) -> tuple[str, float]:
    return str(row["features"]), _positive(row["relative"])


def _record(row: Row) -> Record:
    best = str(row["schedule"]), _positive(row["relative"])
    return Record(row["key"], _pattern(row), _setting(row), *best, row["verdict"], _words(row["point"]))


def _plan(row: Row, kernels: Iterable[Row]) -> Plan:
    return Plan(
        {name: _integers(shape) for name, shape in json.loads(row["shapes"]).items()},
        bool(row["symbolic"]),
        _words(row["choices"]),
        tuple(_decoded(_planned_kernel, kernels)),
        _times(row["before_samples"]),
        _times(row["after_samples"]),
        None if row.get("weights") is None else Accuracy.of(row["error"], row["weights"], json.loads(row["accuracy"])),
    )


def _planned_kernel(row: Row) -> PlannedKernel:
    schedule = None if row["schedule"] is None else str(row["schedule"])
    times = row["before_seconds"], row["after_seconds"]
    return PlannedKernel(row["key"], _pattern(row), schedule, row["launches"], *times)
