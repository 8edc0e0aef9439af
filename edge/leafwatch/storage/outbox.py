"""Numbered events and their evidence images in one database, with the queues of unacknowledged messages.

The station's key-value state (plant history, active alerts) is written in the same transaction as the events, so the
two are consistent after a crash.
"""

import json
import sqlite3
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import get_args

from leafwatch.messages.events import AlertBody, AlertEvent, EventBody, Fault, add_envelope, build_station_topic
from leafwatch.storage.database import Database
from leafwatch.storage.rows import (
    QUEUE_NAMES,
    SQL_PAYLOAD_IS_JSON,
    OutboxRow,
    QueueName,
    apply_state_changes,
    insert_event,
    insert_image,
    insert_open_alerts,
    is_valid_topic,
)


@dataclass
class EventBatch:
    """The content of one outbox transaction."""

    events: list[EventBody] = field(default_factory=list)
    images: dict[str, bytes] = field(default_factory=dict)  # JPEG data by evidence ID
    state_changes: dict[str, str | None] = field(default_factory=dict)  # None deletes a key
    is_urgent: bool = False  # written without waiting for the write interval

    def __bool__(self) -> bool:
        return bool(self.events or self.state_changes)

    @property
    def image_bytes(self) -> int:
        return sum(map(len, self.images.values()))

    def select_alerts(self) -> list[EventBody]:
        """Return the events that are kept even when a buffer is full."""
        return [event for event in self.events if isinstance(event, AlertBody)]


class Outbox:
    """The writer thread appends while the publisher thread reads and acknowledges. In memory if `path` is None.

    An event's `number` is its row's primary key and increases across streams. Its `seq` counts within its stream.
    """

    def __init__(self, path: Path | None) -> None:
        self.database = Database(path)
        # Buffered until the next write. Losing them in a crash only causes duplicate deliveries.
        self._acknowledged: dict[QueueName, set[int]] = {queue: set() for queue in QUEUE_NAMES}
        try:
            self.reload_counters()
        except Exception:
            self.database.close()
            raise

    def reload_counters(self) -> None:
        """Read `stream`, `last_number`, `backlog` and `image_bytes` from the database, and validate them."""
        database = self.database
        with database.locked_connection() as connection:
            stream_row = connection.execute("SELECT id, after FROM streams ORDER BY rowid DESC").fetchone()
            if not stream_row:
                raise sqlite3.DatabaseError("the table 'streams' is empty")
            self.stream: str = stream_row[0]
            self._stream_offset: int = stream_row[1]
            highest_number = database.query_scalar("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
            unsent_counts = dict(connection.execute("SELECT lane, count(*) FROM unsent GROUP BY lane"))
            counters = (
                self._stream_offset,
                highest_number,
                database.get_metadata("newest_sent"),
                database.get_metadata("age_s"),
            )
            if not all(isinstance(counter, int | float) for counter in counters):
                raise sqlite3.DatabaseError("a stored counter is not a number")
            has_unknown_queue = bool(unsent_counts.keys() - set(QUEUE_NAMES))
            if has_unknown_queue or database.query_scalar("PRAGMA integrity_check(unsent)") != "ok":
                raise sqlite3.DatabaseError("the table 'unsent' is corrupt")
            self.last_number: int = max(self._stream_offset, highest_number)
            unsent_count = unsent_counts.get("alerts", 0) + unsent_counts.get("events", 0)
            self.backlog: int = unsent_count - len(self._acknowledged["alerts"]) - len(self._acknowledged["events"])
            self.image_bytes: int = database.query_scalar("SELECT sum(length(payload)) FROM pictures")

    @property
    def last_seq(self) -> int:
        return self.last_number - self._stream_offset

    @property
    def last_sent_number(self) -> int:
        """The highest event number whose acknowledgement has been flushed."""
        number: int = self.database.get_metadata("newest_sent")
        return number

    def load_open_faults(self) -> frozenset[Fault]:
        with self.database.locked_connection() as connection:
            conditions = frozenset(condition for (condition,) in connection.execute("SELECT * FROM open_alerts"))
        return conditions & set(get_args(Fault))

    def load_state(self) -> dict[str, str]:
        with self.database.locked_connection() as connection:
            return dict(connection.execute("SELECT key, value FROM memory"))

    def append(self, batch: EventBatch, site: str, station: str) -> None:
        """Add the envelope to each event, and write `batch` in one transaction that is synced to disk on return."""
        with self.database.locked_connection():
            events = [
                add_envelope(body, site=site, station=station, stream=self.stream, seq=seq)
                for seq, body in enumerate(batch.events, start=self.last_seq + 1)
            ]
            # Reversed, so that an image belongs to the first event that refers to it.
            numbers_by_evidence_id = {
                getattr(event, "evidence", None): self._stream_offset + event.seq for event in reversed(events)
            }
            with self.database.transaction() as connection:
                self._dequeue_acknowledged(connection)
                for event in events:
                    topic = build_station_topic(site, station, f"events/{event.type}")
                    insert_event(connection, self._stream_offset + event.seq, topic, event.model_dump_json().encode())
                    if isinstance(event, AlertEvent) and not event.zone:
                        _update_open_alerts(connection, event)
                for evidence_id, jpeg in batch.images.items():
                    topic = build_station_topic(site, station, f"evidence/{evidence_id}")
                    insert_image(connection, topic, jpeg, numbers_by_evidence_id.get(evidence_id))
                apply_state_changes(connection, batch.state_changes)
            self._clear_acknowledged()
            self.last_number += len(events)
            self.backlog += len(events)
            self.image_bytes += batch.image_bytes

    def begin_stream(self, after_number: int) -> None:
        """Start a new stream, and move the events numbered above `after_number` into it with `seq` from 1."""
        stream = uuid.uuid4().hex
        with self.database.transaction() as connection:
            offset = max(after_number, self._stream_offset)
            connection.execute("INSERT INTO streams VALUES (?, ?)", (stream, offset))
            new_payload = "json_set(CAST(payload AS TEXT), '$.stream', :stream, '$.seq', number - :offset)"
            query = f"UPDATE events SET payload = CAST({new_payload} AS BLOB) WHERE number > :offset"
            connection.execute(query, {"stream": stream, "offset": offset})
        self.reload_counters()

    def list_unsent(self, queue: QueueName, after_number: int, limit: int) -> list[OutboxRow]:
        with self.database.locked_connection():
            numbers = self._list_unsent_numbers(queue, after_number, limit)
            rows = self._load_rows(queue, numbers)
            if len(rows) != len(numbers):
                raise sqlite3.DatabaseError(
                    f"expected {len(numbers)} unsent rows in queue '{queue}', found {len(rows)}"
                )
            return rows

    def list_retained(self, stream: str, first_seq: int, last_seq: int) -> list[tuple[QueueName, int]]:
        """Return the queue and number of each stored event in the inclusive range, followed by those of its images."""
        with self.database.locked_connection() as connection:
            number_range = self._find_number_range(stream, first_seq, last_seq)
            if number_range is None:
                return []
            events = connection.execute("SELECT number FROM events WHERE number BETWEEN ? AND ?", number_range)
            retained: list[tuple[QueueName, int]] = [("events", number) for (number,) in events]
            images = connection.execute("SELECT number FROM pictures WHERE event BETWEEN ? AND ?", number_range)
            retained.extend(("pictures", number) for (number,) in images)
            return retained

    def get_row(self, queue: QueueName, number: int) -> OutboxRow | None:
        rows = self._load_rows(queue, [number])
        return rows[0] if rows else None

    def mark_sent(self, rows: Iterable[OutboxRow]) -> None:
        """Record acknowledgements in memory. `flush_acknowledgements` or the next `append` stores them."""
        with self.database.locked_connection():
            for row in rows:
                if row.queue != "pictures" and row.number not in self._acknowledged[row.queue]:
                    self.backlog -= 1
                self._acknowledged[row.queue].add(row.number)

    def flush_acknowledgements(self) -> None:
        with self.database.locked_connection():
            if any(self._acknowledged.values()):
                with self.database.transaction(durable=False) as connection:
                    self._dequeue_acknowledged(connection)
                self._clear_acknowledged()

    def get_sent_watermark(self, *queues: QueueName, after_number: int = 0) -> int | None:
        """Return the number just below the first unsent row of `queues`, or None if all their rows are sent."""
        with self.database.locked_connection():
            first_numbers = [number for queue in queues for number in self._list_unsent_numbers(queue, after_number, 1)]
        return min(first_numbers) - 1 if first_numbers else None

    def get_sequence_numbers(self) -> dict[str, int]:
        """Return the status fields `seq`, `sent_seq` and `oldest_seq` of the current stream."""
        with self.database.locked_connection():
            offset = self._stream_offset
            watermark = self.get_sent_watermark("alerts", "events", after_number=offset)
            sent_number = self.last_number if watermark is None else watermark
            oldest_number = self.database.query_scalar("SELECT min(number) FROM events WHERE number > ?", offset)
            return {
                "seq": self.last_seq,
                "sent_seq": sent_number - offset,
                "oldest_seq": (oldest_number or self.last_number + 1) - offset,
            }

    def _find_number_range(self, stream: str, first_seq: int, last_seq: int) -> tuple[int, int] | None:
        """Convert a `seq` range to event numbers, clipped to the end of `stream`. Return None for an unknown stream."""
        with self.database.locked_connection() as connection:
            streams = connection.execute("SELECT id, after FROM streams ORDER BY rowid").fetchall()
        end_numbers = [*(offset for _, offset in streams[1:]), self.last_number]
        for (stream_id, offset), end_number in zip(streams, end_numbers, strict=True):
            if stream_id == stream:
                return offset + first_seq, min(end_number, offset + last_seq)
        return None

    def _list_unsent_numbers(self, queue: QueueName, after_number: int, limit: int) -> list[int]:
        query = "SELECT number FROM unsent WHERE lane = ? AND number > ? ORDER BY number"
        with (
            self.database.locked_connection() as connection,
            closing(connection.execute(query, (queue, after_number))) as cursor,
        ):
            unacknowledged = (number for (number,) in cursor if number not in self._acknowledged[queue])
            return list(islice(unacknowledged, limit))

    def _load_rows(self, queue: QueueName, numbers: Sequence[int]) -> list[OutboxRow]:
        """Load and validate rows: SQLite detects corruption of its own structures, but not of a row's content."""
        if not numbers:
            return []
        table = "pictures" if queue == "pictures" else "events"
        payload_check = "1" if queue == "pictures" else SQL_PAYLOAD_IS_JSON
        query = (
            f"SELECT number, topic, payload, {payload_check} FROM {table} "
            "WHERE number IN (SELECT value FROM json_each(?))"
        )
        rows = []
        with self.database.locked_connection() as connection:
            records = connection.execute(query, (json.dumps(numbers),)).fetchall()
            for number, topic, payload, is_valid_payload in records:
                if not (is_valid_payload and is_valid_topic(topic)):
                    raise sqlite3.DatabaseError(f"row {number} of the table '{table}' is corrupt")
                rows.append(OutboxRow(queue, number, topic, payload))
        return rows

    def _dequeue_acknowledged(self, connection: sqlite3.Connection) -> None:
        keys = ((queue, number) for queue, numbers in self._acknowledged.items() for number in numbers)
        connection.executemany("DELETE FROM unsent WHERE lane = ? AND number = ?", keys)
        highest_number = max(self._acknowledged["alerts"] | self._acknowledged["events"], default=0)
        if highest_number:
            self.database.set_metadata(newest_sent=max(highest_number, self.last_sent_number))

    def _clear_acknowledged(self) -> None:
        self._acknowledged = {queue: set() for queue in QUEUE_NAMES}


def _update_open_alerts(connection: sqlite3.Connection, alert: AlertEvent) -> None:
    connection.execute("DELETE FROM open_alerts WHERE condition = ?", (alert.condition,))
    if alert.state == "raised":
        insert_open_alerts(connection, [alert.condition])
