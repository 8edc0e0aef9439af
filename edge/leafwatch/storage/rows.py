"""Outbox rows: their type, their validation, and the statements that insert them within a transaction."""

import re
import sqlite3
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

QueueName = Literal["alerts", "events", "pictures"]  # stored in the column `unsent.lane`
QUEUE_NAMES: tuple[QueueName, ...] = ("alerts", "events", "pictures")
SQL_PAYLOAD_IS_JSON = "json_valid(CAST(payload AS TEXT))"

_TOPIC_PATTERN = re.compile(r"leafwatch(/[^/+#\0]+){4}")


class OutboxRow(NamedTuple):
    """One MQTT message. Alerts and events share one series of `number`; images have their own."""

    queue: QueueName
    number: int
    topic: str
    payload: bytes


def is_valid_topic(topic: object) -> bool:
    return isinstance(topic, str) and bool(_TOPIC_PATTERN.fullmatch(topic)) and topic.isprintable()


def insert_event(
    connection: sqlite3.Connection, number: int, topic: str, payload: bytes, is_sent: bool = False
) -> None:
    connection.execute("INSERT INTO events VALUES (?, ?, ?)", (number, topic, payload))
    if not is_sent:
        queue: QueueName = "alerts" if topic.endswith("/events/alert") else "events"
        connection.execute("INSERT INTO unsent VALUES (?, ?)", (queue, number))


def insert_image(connection: sqlite3.Connection, topic: str, jpeg: bytes, event_number: int | None) -> None:
    connection.execute("INSERT INTO pictures (topic, payload, event) VALUES (?, ?, ?)", (topic, jpeg, event_number))
    connection.execute("INSERT INTO unsent VALUES ('pictures', last_insert_rowid())")


def insert_open_alerts(connection: sqlite3.Connection, conditions: Iterable[str]) -> None:
    connection.executemany("INSERT INTO open_alerts VALUES (?)", [(condition,) for condition in conditions])


def apply_state_changes(connection: sqlite3.Connection, state_changes: Mapping[str, str | None]) -> None:
    """Update the key-value state. A value of None deletes its key."""
    deleted_keys = [(key,) for key, value in state_changes.items() if value is None]
    updated_items = [(key, value) for key, value in state_changes.items() if value]
    connection.executemany("DELETE FROM memory WHERE key = ?", deleted_keys)
    connection.executemany("INSERT OR REPLACE INTO memory VALUES (?, ?)", updated_items)
