"""Which formats this release knows. They are listed here because readers do not load Alembic."""

from __future__ import annotations

from tilewright.db.errors import LogError, MissingLogError
from tilewright.db.location import Location
from tilewright.db.statements import Statements

REVISIONS = ("1", "2")  # Those of db/migrations/versions, oldest first.
VERSION_TABLE = "tilewright_version"

_FILE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_SERVER_TABLES = "SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()"


def revision_of(log: Statements, location: Location) -> str | None:
    """The log's format, or None for a database that is still empty."""
    tables = {row["name"] for row in log.rows(_SERVER_TABLES if location.is_server else _FILE_TABLES)}
    if not tables:
        return None
    versions = log.rows(f"SELECT version_num FROM {VERSION_TABLE}") if VERSION_TABLE in tables else []
    if not versions:
        raise foreign(location)
    found = str(versions[0]["version_num"])
    if found not in REVISIONS:
        raise LogError(
            f"the tuning log {location} has format {found!r}, from a newer release of Tilewright",
            "upgrade Tilewright, or name another log with --db",
        )
    return found


def require_readable(log: Statements, location: Location) -> str:
    """The log's format. Readers take every older one."""
    revision = revision_of(log, location)
    if revision is None:
        raise empty(location)
    return revision


def foreign(location: Location) -> LogError:
    new = "an empty database" if location.is_server else "a new file"
    return LogError(f"{location} is not a tuning log", f"name a log, or {new} to tune into, with --db")


def empty(location: Location) -> MissingLogError:
    return MissingLogError(f"the tuning log {location} is empty", "tune a model into it first")


def outdated(location: Location, revision: str) -> LogError:
    when = ", once all who share the log have this release" if location.is_server else ""
    return LogError(
        f"the tuning log {location} has format {revision}, and this release uses format {REVISIONS[-1]}",
        f"tilewright db upgrade{when}",
    )
