"""Plain SQL, for the code that `compile` runs. Importing SQLAlchemy takes longer than a whole warm start."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Row = Mapping[str, Any]

_LONGEST_NAME = 500  # In characters. PostgreSQL indexes no value over 2,704 bytes.


class Statements(Protocol):
    """An open transaction. Values are written `:name`, and the SQL must suit both databases."""

    def rows(self, query: str, **values: object) -> Sequence[Row]: ...

    def change(self, statement: str, rows: Sequence[Row]) -> int:
        """Runs once for each of `rows`, and counts the rows of the table that changed."""


def storable(text: str) -> str:
    """With escapes for what a database cannot hold: NUL, and the surrogates of a file name that is not UTF-8."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def storable_name(name: str) -> str:
    return storable(name)[:_LONGEST_NAME]


def compact(value: object, *, sort_keys: bool = False) -> str:
    return json.dumps(value, sort_keys=sort_keys, separators=(",", ":"))
