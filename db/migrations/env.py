"""The script that Alembic runs for each command."""

from alembic import context

from tilewright.db import formats, schema

if __name__ == "env_py":  # Alembic's name for this file. Tools that import every module must not start a migration.
    context.configure(
        connection=context.config.attributes["connection"],
        target_metadata=schema.metadata,
        version_table=formats.VERSION_TABLE,
    )
    context.run_migrations()
