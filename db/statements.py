"""Plain SQL, for the code that `compile` runs. Importing SQLAlchemy takes longer than a whole warm start."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Row = Mapping[str, Any]

_LONGEST_NAME = 500  # In characters. PostgreSQL indexes no value over 2,704 bytes.
_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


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


def json_text(value: object) -> str:
    """Equal values give equal text, so that SQL can compare them."""
    return _ENCODER.encode(value)
