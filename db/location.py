"""Where a log is. This module imports no database library, so that a compile without a log pays for none."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from tilewright.db.errors import LogError, MissingLogError

Where = str | os.PathLike[str] | None

_SQLITE_URL = r"(?s)sqlite(\+pysqlite)?://(/(?P<path>[^?]*))?(\?.*)?"
# A second "@", or one after a "/" or a "?", would leave in doubt where a password ends.
_SERVER_URL = (
    r"(?i:postgres(ql)?(\+\w+)?)://(?P<rest>((?P<user>[^:@/?]*)(?P<password>:[^@/?]*)?@)?(?P<place>[^@?]*)(\?[^@]*)?)"
)
# Taken for a file's name, a mistyped URL would write its password to the disk.
_MEANT_FOR_A_SERVER = r"(?i)://|^\s*postgres[\w+]*(:|//.*@)|\bpassword\s*="
_MEANT_FOR_A_SERVICE = r"(?i)\s*https?:/"
_URL_FORM = "postgresql://user:password@host/database, with @ / ? % in a password written %40 %2F %3F %25"


@dataclass(frozen=True)
class Location:
    """A file or the URL of a PostgreSQL database. It is `named` if the caller chose it.

    A file that is the local copy of a service's records goes by that service's URL, its `origin`.
    """

    address: Path | str = field(repr=False)
    named: bool
    origin: str = ""

    @staticmethod
    def of(db: Where | Location) -> Location:
        """A path or a URL. Without one: `$TILEWRIGHT_DB`, else a file of this user's."""
        if isinstance(db, Location):
            return db
        if db is None:
            return Location(_address(os.environ.get("TILEWRIGHT_DB") or _user_file()), named=False)
        if not isinstance(db, str | os.PathLike):
            raise LogError(f"a tuning log is given as a path or a URL, not as {type(db).__name__}")
        return Location(_address(db), named=True)

    @property
    def is_server(self) -> bool:
        return isinstance(self.address, str)

    def check_exists(self) -> None:
        if isinstance(self.address, Path) and not os.path.exists(self.address):
            raise MissingLogError(f"there is no tuning log at {self}", "check the path, or tune a model into it first")

    def __str__(self) -> str:
        """Fit to print: a URL loses its password, and its query, which may hold one too."""
        url = re.fullmatch(_SERVER_URL, self.address) if isinstance(self.address, str) else None
        if url is None:
            return self.origin or str(self.address)
        who = "" if url["user"] is None else f"{url['user']}{':***' if url['password'] else ''}@"
        return f"postgresql://{who}{url['place']}"


def service_url(db: Where | Location) -> str | None:
    """What `db`, or else `$TILEWRIGHT_DB`, says if it names a tuning service. That is no `Location`."""
    text = os.environ.get("TILEWRIGHT_DB") if db is None else db
    return text if isinstance(text, str) and re.match(_MEANT_FOR_A_SERVICE, text) else None


def malformed_url() -> LogError:
    return LogError("the tuning log's URL is no valid SQLite or PostgreSQL URL", _URL_FORM)


def _user_file() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "tilewright", "tuning.db")


def _address(db: str | os.PathLike[str]) -> Path | str:
    text = os.fsdecode(db)
    if not any(mark in text for mark in ":@="):  # Compiling the patterns would take longer than reading the log.
        return _file(text)
    if service_url(text):
        if not isinstance(db, str):
            raise LogError("the URL of a tuning service must be given as text, and not as a path")
        remedy = "to tune there: tilewright submit MODEL --server URL; to query: open the URL in a browser"
        raise LogError("the URL of a tuning service serves only to compile a model", remedy)
    if server := re.fullmatch(_SERVER_URL, text.strip()):
        if re.search(r":(?!\d*(,|$))[^\]]*$", server["place"].partition("/")[0]) or "=" in server["place"]:
            raise malformed_url()  # A password stands where a port or a database's name should.
        return f"postgresql://{server['rest']}"
    if sqlite := re.fullmatch(_SQLITE_URL, text):
        text = unquote(sqlite["path"] or "")
    elif re.search(_MEANT_FOR_A_SERVER, text):
        raise malformed_url()
    return _file(text)


def _file(text: str) -> Path:
    if text in ("", ":memory:") or "\0" in text:
        raise LogError(f"{text!r} names no file that could hold a tuning log", "--db tuning.db")
    return Path(os.path.expanduser(text)).absolute()
