"""Alembic's environment script. It uses the connection that `Database` has opened."""

from alembic import context

from leafwatch_center.database.tables import metadata

context.configure(context.config.attributes["connection"], target_metadata=metadata, render_as_batch=True)
context.run_migrations()
