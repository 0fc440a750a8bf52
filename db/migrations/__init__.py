"""Brings a log to the newest format. docs/log.md tells how to change the format."""

import threading

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from tilewright.db import formats, schema, views

_ALEMBIC = threading.Lock()  # Alembic keeps the migration that is running in module globals.


def upgrade(connection: Connection) -> None:
    """Runs inside the caller's transaction, so a log is never left between two formats."""
    views.drop(connection)
    with _ALEMBIC:
        command.upgrade(_config(connection), formats.REVISIONS[-1])
    views.create(connection)


def upgrade_in_passing(connection: Connection, revision: str) -> None:
    """Shows a reader the newest format, and leaves the log as it is. The caller must roll back at the end.

    Temporary copies hide the tables that each later revision `changes`, and the revisions then run on those.
    """
    found = ScriptDirectory.from_config(_config(connection)).iterate_revisions(formats.REVISIONS[-1], revision)
    scripts = [script.module for script in found][::-1]
    for name in dict.fromkeys(name for script in scripts for name in script.changes):
        connection.exec_driver_sql(f"CREATE TEMPORARY TABLE {name} AS SELECT * FROM {name}")
        for column in schema.metadata.tables[name].c:
            if column.primary_key or column.foreign_keys:
                connection.exec_driver_sql(f"CREATE INDEX passing_{name}_{column.name} ON {name} ({column.name})")
    with _ALEMBIC, Operations.context(MigrationContext.configure(connection)):
        for script in scripts:
            script.upgrade()
    views.create(connection, "TEMPORARY VIEW")


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tilewright.db:migrations")
    return config
