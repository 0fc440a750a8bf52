"""Brings a log to the newest format. To change the format: add a file to `versions`, then edit `db/schema.py`."""

import threading

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

_ALEMBIC = threading.Lock()  # Alembic keeps the migration that is running in module globals.


def upgrade(connection: Connection) -> None:
    """Runs inside the caller's transaction, so a log is never left between two formats."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tilewright.db:migrations")
    with _ALEMBIC:
        command.upgrade(config, "head")
