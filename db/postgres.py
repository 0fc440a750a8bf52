"""Everything that is peculiar to PostgreSQL."""

from __future__ import annotations

import os
from typing import Any

from sqlalchemy import Engine, create_engine

from tilewright.db.errors import LogError, UnavailableLogError
from tilewright.db.location import Location, malformed_url
from tilewright.db.sqlite_file import LOCK_WAIT_SECONDS

BEGIN_SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ WRITE"
BEGIN_READING = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
ONLY_READ = "SET TRANSACTION READ ONLY"
# A role's limits are meant for queries, and would end a writer that waits its turn. Older servers lack the last.
_BEGIN_PATIENTLY = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SELECT set_config(name, '0', true) FROM pg_settings"
    " WHERE name IN ('statement_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')"
)
# Writers take turns, as they do in SQLite. So they cannot deadlock, or add one kernel twice.
BEGIN_WRITING = (
    f"{_BEGIN_PATIENTLY}; SET LOCAL lock_timeout = '{LOCK_WAIT_SECONDS}s'; "
    f"SELECT pg_advisory_xact_lock({int.from_bytes(b'tilewrgt')})"
)
# A transaction's lock, unlike a session's, holds behind a pooler. Keep-alives free it if its holder's machine dies.
PREPARE_TO_SERVE = (
    f"{_BEGIN_PATIENTLY}; "
    "SET LOCAL tcp_keepalives_idle = 10; SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 4"
)
TRY_TO_SERVE = f"SELECT pg_try_advisory_xact_lock({int.from_bytes(b'twsv')}, hashtext(current_schema()))"

_CONNECT_WAIT_SECONDS = "10"


def server_engine(location: Location) -> Engine:
    """The URL goes to libpq, so all that `psql` takes works, and SQLAlchemy never sees the password."""
    try:
        import psycopg  # noqa: PLC0415 - an optional dependency
    except ImportError:
        message = f"the tuning log {location} needs the PostgreSQL driver, psycopg"
        raise LogError(message, 'pip install ".[postgres]"') from None
    defaults = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_WAIT_SECONDS)}
    try:
        settings: dict[str, Any] = defaults | psycopg.conninfo.conninfo_to_dict(str(location.address))
    except (psycopg.Error, UnicodeError):  # Their messages quote the URL.
        raise malformed_url() from None
    settings["client_encoding"] = "utf8"

    def connect() -> psycopg.Connection[Any]:
        try:
            # Without prepared statements, a connection pooler may stand before the server.
            return psycopg.connect(**settings, prepare_threshold=None)
        except (psycopg.Error, UnicodeError) as error:
            raise UnavailableLogError(
                f"cannot connect to the tuning log {location}: {first_line(error)}",
                "check that the server runs, that the database exists, and the user and password",
            ) from None

    return create_engine("postgresql+psycopg://", creator=connect, pool_pre_ping=True, use_native_hstore=False)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0]
