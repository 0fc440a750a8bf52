"""Where a log is. This module imports no database library, so that a compile without a log pays for none."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tilewright.db.errors import LogError, MissingLogError

Where = str | os.PathLike[str] | None

_URL = re.compile(r"[a-z][a-z0-9_]+(\+\w+)?://")
_SQLITE_URL = re.compile(r"sqlite(\+pysqlite)?://(/(?P<path>[^?]*))?(\?.*)?", re.DOTALL)


@dataclass(frozen=True)
class Location:
    """A SQLite file or the URL of a database server. It is `named` if the caller chose it."""

    address: Path | str = field(repr=False)
    named: bool

    @staticmethod
    def of(db: Where) -> Location:
        """A path or a SQLAlchemy URL. Without one: `$TILEWRIGHT_DB`, else a file of this user's."""
        if db is None:
            return Location(_address(os.environ.get("TILEWRIGHT_DB") or _user_file()), named=False)
        if not isinstance(db, str | os.PathLike):
            raise LogError(f"a tuning log is given as a path or a URL, not as {type(db).__name__}")
        return Location(_address(db), named=True)

    def check_exists(self) -> None:
        if isinstance(self.address, Path) and not os.path.exists(self.address):
            raise MissingLogError(f"there is no tuning log at {self}", "check the path, or tune a model into it first")

    def __str__(self) -> str:
        """Fit to print: a URL loses its password, and its query, which may hold one too."""
        if isinstance(self.address, Path):
            return str(self.address)
        return re.sub(r"(://[^:/]*):.*@", r"\1:***@", self.address, flags=re.DOTALL).partition("?")[0]


def _user_file() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tilewright", "tuning.db")


def _address(db: str | os.PathLike[str]) -> Path | str:
    text = os.fsdecode(db)
    if isinstance(db, str) and _URL.match(db):
        sqlite = _SQLITE_URL.fullmatch(db)
        if sqlite is None:
            return db
        text = unquote(sqlite["path"] or "")
    if text in ("", ":memory:") or "\0" in text:
        raise LogError(f"{os.fsdecode(db)!r} names no file that could hold a tuning log", "--db tuning.db")
    return Path(os.path.expanduser(text)).absolute()
