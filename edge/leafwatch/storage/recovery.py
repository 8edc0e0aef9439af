"""Quarantines a corrupt outbox file, and copies its readable rows into a new outbox."""

import math
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from leafwatch.storage.outbox import Outbox
from leafwatch.storage.rows import (
    SQL_PAYLOAD_IS_JSON,
    apply_state_changes,
    insert_event,
    insert_image,
    insert_open_alerts,
    is_valid_topic,
)

QUARANTINE_PATTERN = "outbox-damaged-*.sqlite"
MAX_CONSECUTIVE_READ_FAILURES = 10_000
_READ_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # a corrupt length field can request any allocation


def quarantine_database(path: Path) -> Path:
    """Rename the database at `path` to a unique name that matches `QUARANTINE_PATTERN`, and return the new path."""
    unique_part = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:4]}"
    quarantine_path = path.with_name(QUARANTINE_PATTERN.replace("*", unique_part))
    for suffix in ("-wal", "-shm", ""):  # a write-ahead log left behind would be replayed into the new database
        with suppress(FileNotFoundError):
            path.with_name(path.name + suffix).rename(quarantine_path.with_name(quarantine_path.name + suffix))
    return quarantine_path


def recover_rows(corrupt_path: Path, outbox: Outbox) -> None:
    """Copy the readable unsent events and images, key-value state and open alerts into the empty `outbox`."""
    source_uri = f"{corrupt_path.absolute().as_uri()}?mode=ro"
    with suppress(*_READ_ERRORS), closing(sqlite3.connect(source_uri, uri=True)) as source:
        with outbox.database.transaction() as destination:
            events = _iterate_unsent_rows(source, "events", f"topic, payload, {SQL_PAYLOAD_IS_JSON}")
            for number, topic, payload, is_valid_payload in events:
                if is_valid_payload and is_valid_topic(topic):
                    insert_event(destination, number, topic, payload)
            for _, topic, jpeg in _iterate_unsent_rows(source, "pictures", "topic, payload"):
                if is_valid_topic(topic) and jpeg:
                    insert_image(destination, topic, jpeg, event_number=None)
            state = _query_until_error(source, "SELECT key, value FROM memory WHERE json_valid(value) AND key > ''")
            apply_state_changes(destination, dict(state))
            open_alerts = _query_until_error(source, "SELECT condition FROM open_alerts")
            insert_open_alerts(destination, {condition for (condition,) in open_alerts})
            # Recovered events keep the stream named in their payloads, so the new stream starts after them.
            destination.execute("UPDATE streams SET after = coalesce((SELECT max(number) FROM events), 0)")
        outbox.reload_counters()


def _query_until_error(connection: sqlite3.Connection, query: str) -> Iterator[Any]:
    with suppress(*_READ_ERRORS):
        yield from connection.execute(query)


def _iterate_unsent_rows(connection: sqlite3.Connection, table: str, columns: str) -> Iterator[Any]:
    """Yield `number` and `columns` with one query per row, so that a corrupt page loses only its own rows.

    If the table `unsent` is unreadable, every row counts as unsent.
    """
    queues = "('pictures')" if table == "pictures" else "('alerts', 'events')"
    try:
        (next_number,) = connection.execute(f"SELECT min(number) FROM unsent WHERE lane IN {queues}").fetchone()
        connection.execute("SELECT sum(number) FROM unsent").fetchone()  # reads every page of the table
        is_unsent = f"EXISTS (SELECT * FROM unsent WHERE lane IN {queues} AND unsent.number = {table}.number)"
    except _READ_ERRORS:
        next_number = 1
        is_unsent = "1"
    has_table = bool(list(_query_until_error(connection, f"SELECT name FROM sqlite_schema WHERE name = '{table}'")))
    if not has_table or not isinstance(next_number, int):
        return

    query = f"SELECT number, {columns} FROM {table} WHERE number >= ? AND {is_unsent} ORDER BY number LIMIT 1"
    last_number = _read_last_number(connection, table)
    failure_count = 0
    while (next_number <= last_number or not failure_count) and failure_count < MAX_CONSECUTIVE_READ_FAILURES:
        try:
            row = connection.execute(query, (next_number,)).fetchone()
            if not row:
                return
        except _READ_ERRORS:
            row = None
        if row and row[0] >= next_number:
            yield row
            next_number = row[0] + 1
            failure_count = 0
        else:
            next_number += 1
            failure_count += 1


def _read_last_number(connection: sqlite3.Connection, table: str) -> float:
    """Return the AUTOINCREMENT counter of `table`, or infinity if it is unreadable."""
    rows = list(_query_until_error(connection, f"SELECT seq FROM sqlite_sequence WHERE name = '{table}'"))
    return rows[0][0] if rows and isinstance(rows[0][0], int) else math.inf
