"""Brings a log to the newest format. docs/log.md tells how to change the format."""

import threading

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from tilewright.db import formats, views

_ALEMBIC = threading.Lock()  # Alembic keeps the migration that is running in module globals.


def upgrade(connection: Connection) -> None:
    """Runs inside the caller's transaction, so a log is never left between two formats."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tilewright.db:migrations")
    views.drop(connection)
    with _ALEMBIC:
        command.upgrade(config, formats.REVISIONS[-1])
    views.create(connection)
