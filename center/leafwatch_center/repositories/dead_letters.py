"""The most recent messages that were rejected as malformed or too large (table `set_aside`)."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, delete, func, insert, select

from leafwatch_center.database.tables import set_aside
from leafwatch_center.messages.parsing import RejectedMessage
from leafwatch_center.repositories.counters import REJECTED_MESSAGES, increment_counters

MAX_DEAD_LETTERS = 1000


@dataclass(frozen=True)
class DeadLetter:
    id: int
    time: datetime
    topic: str
    reason: str
    size: int  # of the payload, in bytes
    start: str  # the first bytes of the payload


def record_dead_letters(connection: Connection, messages: Sequence[RejectedMessage], now: datetime) -> None:
    """Store at least one rejected message, and delete all but the newest MAX_DEAD_LETTERS."""
    rows = [
        {
            "time": now,
            "topic": message.topic,
            "reason": message.reason,
            "size": message.size_bytes,
            "start": message.excerpt,
        }
        for message in messages
    ]
    connection.execute(insert(set_aside), rows)
    newest_id = select(func.max(set_aside.c.id)).scalar_subquery()
    connection.execute(delete(set_aside).where(set_aside.c.id <= newest_id - MAX_DEAD_LETTERS))
    increment_counters(connection, {REJECTED_MESSAGES: len(messages)})


def list_dead_letters(connection: Connection, limit: int) -> list[DeadLetter]:
    """Newest first."""
    rows = connection.execute(select(set_aside).order_by(set_aside.c.id.desc()).limit(limit))
    return [DeadLetter(*row) for row in rows]
