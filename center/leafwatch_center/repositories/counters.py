"""Lifetime totals of stored events, duplicate events and rejected messages."""

from collections import Counter
from collections.abc import Mapping

from sqlalchemy import Connection, select

from leafwatch_center.database.tables import counters
from leafwatch_center.database.upsert import increment_totals

# The counters' stored names.
STORED_EVENTS = "events"
DUPLICATE_EVENTS = "repeats"
REJECTED_MESSAGES = "set_aside"


def increment_counters(connection: Connection, increments: Mapping[str, int]) -> None:
    rows: list[dict[str, object]] = [{"name": name, "total": count} for name, count in increments.items() if count]
    increment_totals(connection, counters, rows)


def load_counters(connection: Connection) -> Counter[str]:
    return Counter({row.name: row.total for row in connection.execute(select(counters))})
