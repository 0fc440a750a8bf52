"""Export and import."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TextIO

from sqlalchemy import Connection

from tilewright.base.files import replacing
from tilewright.db.database import ConnectionStatements, open_database
from tilewright.db.entries import KINDS
from tilewright.db.errors import LogError
from tilewright.db.export_file import END, HEADER, is_export, read_export
from tilewright.db.filters import model_ids
from tilewright.db.location import Location, Where
from tilewright.db.merge import Counts, Entries, merge
from tilewright.db.selections import Selection, entries_of, selection
from tilewright.db.sqlite_file import is_sqlite
from tilewright.db.upgrade import make_current, open_to_write

File = str | os.PathLike[str]

_encode = json.JSONEncoder(separators=(",", ":"), default=repr).encode


def export_log(db: Where | Location, file: File | TextIO, *, best: bool = False, model: str | None = None) -> Counts:
    """A file appears whole or not at all, and replaces nothing but an earlier export."""
    with open_database(db) as database, database.transaction() as connection:
        wanted = selection(best=best, model_ids=None if model is None else model_ids(connection, model))
        with _destination(file, database.location) as output:
            return write_export(connection, wanted, output, brief=best)


def write_export(connection: Connection, wanted: Selection, output: TextIO, *, brief: bool) -> Counts:
    counts = {kind.table: 0 for kind in KINDS.values()}
    with closing(entries_of(connection, wanted, brief=brief)) as rows:
        output.write(f"{_encode(HEADER)}\n")
        for entry in rows:
            output.write(f"{_encode(entry)}\n")
            counts[KINDS[entry["type"]].table] += 1
        output.write(f"{_encode(END)}\n")
    return counts


def import_log(db: Where | Location, source: File) -> Counts:
    """Adds an export or another log, all of it or nothing. Counts the rows that were added or completed."""
    location = Location.of(db)
    with _source(Location.of(source)) as entries:
        first = list(itertools.islice(entries, 1))  # A file that is no export at all creates no log.
        with open_to_write(location) as database, database.transaction() as connection:
            make_current(connection, location)
            return merge(ConnectionStatements(connection), itertools.chain(first, entries))


def name_of(entry: dict[str, Any]) -> str:
    """How a message points to a row of a log."""
    kind = KINDS[entry["type"]]
    return " ".join([kind.name, *(str(entry[name.removesuffix("_id")]) for name in kind.identity)])


@contextmanager
def _source(location: Location) -> Iterator[Entries]:
    path = location.address
    if isinstance(path, Path):
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            raise LogError(f"{path} is no file that can be read", "name an export or a tuning log")
        if not is_sqlite(path):
            with closing(read_export(path)) as lines:
                yield lines
            return
    with (
        open_database(location) as database,
        database.transaction() as connection,
        closing(entries_of(connection, {})) as entries,
    ):
        name = str(location)
        yield ((f"{name}, {name_of(entry)}", entry) for entry in entries)


@contextmanager
def _destination(file: File | TextIO, log: Location) -> Iterator[TextIO]:
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    address = Location.of(file).address
    if not isinstance(address, Path):
        raise LogError("an export goes to a file", "to copy a log to a server: tilewright db import LOG --db URL")
    path = Path(os.path.realpath(address))
    try:
        _check_replaceable(path, log)
        with replacing(path) as draft, open(draft, "w", encoding="ascii", newline="\n") as output:
            yield output
    except OSError as error:
        raise LogError(f"cannot write {address}: {error.strerror}", "check its folder, and the free space") from None


def _check_replaceable(path: Path, log: Location) -> None:
    owner = Path(re.sub(r"-(wal|shm|journal)$", "", str(path)))
    is_of_a_log = owner != path and owner.is_file() and is_sqlite(owner)
    is_the_source = isinstance(log.address, Path) and path == log.address.resolve()
    is_spare = not path.exists() or (path.is_file() and path.stat().st_size == 0) or is_export(path)
    if is_of_a_log or is_the_source or not is_spare:
        what = "the log that is being exported" if is_the_source else "no earlier export"
        raise LogError(f"{path} is {what}, and stays as it is", "name a new file; the log to export goes after --db")
