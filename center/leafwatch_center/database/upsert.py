"""INSERT ... ON CONFLICT statements for both SQLite and PostgreSQL."""

from sqlalchemy import Connection, Table
from sqlalchemy.dialects import postgresql, sqlite


def build_insert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """Return the dialect-specific INSERT, which supports ON CONFLICT."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def upsert_rows(connection: Connection, table: Table, rows: list[dict[str, object]]) -> None:
    """Insert each row, or update the given columns of the row that has the same primary key."""
    if not rows:
        return
    statement = build_insert(connection, table)
    primary_key = table.primary_key.columns
    updates = {name: statement.excluded[name] for name in rows[0] if name not in primary_key}
    connection.execute(statement.on_conflict_do_update(index_elements=primary_key, set_=updates), rows)


def increment_totals(connection: Connection, table: Table, rows: list[dict[str, object]]) -> None:
    """Insert each row, or add its `total` to that of the row that has the same primary key."""
    if not rows:
        return
    statement = build_insert(connection, table)
    updates = {"total": table.c.total + statement.excluded.total}
    connection.execute(statement.on_conflict_do_update(index_elements=table.primary_key.columns, set_=updates), rows)
