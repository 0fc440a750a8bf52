"""Reading an export: JSON Lines, with a header first and a line that marks the end."""

from __future__ import annotations

import itertools
import json
import sqlite3
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from tilewright.base.files import open_text
from tilewright.db import formats
from tilewright.db.entries import COUNT, KINDS
from tilewright.db.errors import LogError
from tilewright.db.merge import bad_entry, merge
from tilewright.db.sqlite_file import FileStatements, is_sqlite

VERSION = 2
HEADER = {"type": "tilewright-log", "version": VERSION}
END = {"type": "end"}

_LONGEST_LINE = 2**24  # Keeps memory bounded, whatever the file.
_SNIFFED_BYTES = 4096


def is_export(path: Path) -> bool:
    """By its contents, whatever its name."""
    return path.is_file() and not is_sqlite(path) and str(HEADER["type"]) in _start(path)


def read_export(path: Path) -> Generator[tuple[str, dict[str, Any]], None, None]:
    """Exports may follow one another in a file."""
    is_open, ends = False, 0
    for place, entry in _objects(path):
        if entry.get("type") == HEADER["type"] and not is_open:
            _check_version(place, entry.get("version"))
            is_open = True
        elif not is_open:
            raise bad_entry(place, f"an export of a tuning log starts with {json.dumps(HEADER)}")
        elif entry.get("type") == END["type"]:
            is_open, ends = False, ends + 1
        else:
            yield place, entry
        last = place
    if is_open:
        raise LogError(f"{last}: the export is cut short here", "copy or export it again; nothing was changed")
    if not ends:
        raise LogError(f"{path} is empty", "name a file that `tilewright db export` wrote, or a log")


def load_export(path: Path) -> sqlite3.Connection:
    """A temporary log of an export's entries. It stays in memory unless it is large."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    try:
        connection.execute("BEGIN")
        connection.execute(f"CREATE TABLE {formats.VERSION_TABLE} AS SELECT ? AS version_num", formats.REVISIONS[-1:])
        for kind in KINDS.values():
            columns = ", ".join(f"{name} INTEGER" if name.endswith("_id") else name for name in kind.columns)
            unique = ", ".join(kind.identity)
            connection.execute(f"CREATE TABLE {kind.table} (id INTEGER PRIMARY KEY, {columns}, UNIQUE ({unique}))")
        merge(FileStatements(connection), read_export(path))
        connection.execute("COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def _check_version(place: str, version: Any) -> None:
    if not COUNT.fits(version) or version < 1:
        raise bad_entry(place, "the header's 'version' must be a whole number from 1")
    if version > VERSION:
        message = f"{place}: the export has format {version}, from a newer release of Tilewright"
        raise LogError(message, "upgrade Tilewright")


def _objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    with open_text(path, errors="surrogateescape") as file:
        for number in itertools.count(1):
            place = f"{path}, line {number}"
            try:
                line = file.readline(_LONGEST_LINE)
                line.encode()  # Fails on the escapes of bytes that were no UTF-8.
            except UnicodeError:
                raise bad_entry(place, "it is not UTF-8 text") from None
            if not line:
                return
            if line := line.strip("\ufeff\x1a \t\n"):
                yield place, _object(place, line)


def _object(place: str, line: str) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError as error:
        raise bad_entry(place, f"no valid JSON at column {error.colno}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise bad_entry(place, "it nests too deeply, or holds too long a number") from None
    if not isinstance(entry, dict):
        raise bad_entry(place, "each line must be a JSON object")
    return entry


def _start(path: Path) -> str:
    """Its first line that is not blank."""
    with open_text(path, errors="ignore") as file:
        text = file.read(_SNIFFED_BYTES).lstrip("\ufeff \t\r\n")
    return text.partition("\n")[0] if text.startswith("{") else ""
