"""The database schema, its migrations, and connections."""
