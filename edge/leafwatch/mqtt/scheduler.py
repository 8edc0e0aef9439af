"""Chooses the messages to publish next on one connection. Alerts, replays and events have priority over images."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from leafwatch.errors import CommandRejectedError
from leafwatch.messages.commands import ReplayCommand
from leafwatch.storage.database import StorageError
from leafwatch.storage.outbox import Outbox
from leafwatch.storage.rows import OutboxRow, QueueName
from leafwatch.storage.store import EventStore

MAX_IN_FLIGHT: dict[QueueName, int] = {"alerts": 32, "events": 128, "pictures": 4}
REJECTED_RETRY_DELAY_S = 5.0
MAX_QUEUED_REPLAY_ROWS = 200_000


class OutgoingMessage(NamedTuple):
    outbox: Outbox
    row: OutboxRow
    is_replay: bool = False


@dataclass
class _QueueCursor:
    """The send position in one queue of one outbox."""

    last_number: int = 0
    retry_time_s: float | None = None  # when to restart from the beginning, after the broker rejected a message


class SendScheduler:
    def __init__(self, store: EventStore) -> None:
        self._store = store
        self._cursors: dict[tuple[Outbox, QueueName], _QueueCursor] = {}
        self._replay_queues: dict[QueueName, deque[tuple[Outbox, int]]] = {"events": deque(), "pictures": deque()}
        self._in_flight_counts: Counter[QueueName] = Counter()

    def schedule_replay(self, command: ReplayCommand) -> None:
        """Queue the stored events in the command's range, and their images.

        Raises:
            CommandRejectedError: The replay queues are full, or no event in the range is stored.
        """
        if sum(map(len, self._replay_queues.values())) > MAX_QUEUED_REPLAY_ROWS:
            raise CommandRejectedError(f"more than {MAX_QUEUED_REPLAY_ROWS} messages are already queued for replay")
        stream = command.stream or self._store.outboxes[0].stream
        row_count = 0
        for outbox in self._store.outboxes:
            with suppress(StorageError):
                for queue, number in outbox.list_retained(stream, command.from_seq, command.to_seq):
                    self._replay_queues[queue].append((outbox, number))
                    row_count += 1
        if not row_count:
            raise CommandRejectedError(f"no event with seq {command.from_seq} to {command.to_seq} is stored")

    def get_due_messages(self) -> list[OutgoingMessage]:
        """Return the messages to publish now, and count them as in flight.

        Events and alerts are in sequence order, unless the backlog exceeds `MAX_IN_FLIGHT`: then alerts overtake.
        """
        outboxes = self._store.outboxes
        messages = list(self._dequeue_replays("events"))
        self._cursors = {
            (outbox, queue): cursor for (outbox, queue), cursor in self._cursors.items() if outbox in outboxes
        }
        for outbox in outboxes:
            events: list[OutgoingMessage] = []
            with suppress(StorageError), outbox.database.locked_connection():  # the store handles the failure
                events += self._dequeue_unsent(outbox, "alerts")
                events += self._dequeue_unsent(outbox, "events")
            messages += sorted(events, key=lambda message: message.row.number)
        if self._in_flight_counts["events"] < MAX_IN_FLIGHT["events"] / 2:
            for outbox in outboxes:
                with suppress(StorageError):
                    messages += self._dequeue_unsent(outbox, "pictures")
            messages += self._dequeue_replays("pictures")
        return messages

    def record_completion(self, message: OutgoingMessage, is_rejected: bool = False) -> None:
        """Mark `message` as sent, or schedule a retry if the broker rejected it. Replays are not retried."""
        self._in_flight_counts[message.row.queue] -= 1
        if message.is_replay:
            return
        if not is_rejected:
            message.outbox.mark_sent([message.row])
            return
        cursor = self._cursors.get((message.outbox, message.row.queue))
        if cursor and cursor.retry_time_s is None:
            cursor.retry_time_s = time.monotonic() + REJECTED_RETRY_DELAY_S

    def _dequeue_unsent(self, outbox: Outbox, queue: QueueName) -> list[OutgoingMessage]:
        cursor = self._cursors.setdefault((outbox, queue), _QueueCursor())
        capacity = MAX_IN_FLIGHT[queue] - self._in_flight_counts[queue]
        if capacity < MAX_IN_FLIGHT[queue] / 4:  # one query per acknowledgement would halve the throughput
            return []
        rows = outbox.list_unsent(queue, cursor.last_number, capacity)
        is_retry_due = cursor.retry_time_s is not None and time.monotonic() >= cursor.retry_time_s
        if is_retry_due and not rows and not self._in_flight_counts[queue]:
            cursor.last_number = 0
            cursor.retry_time_s = None
            rows = outbox.list_unsent(queue, 0, capacity)
        if rows:
            cursor.last_number = rows[-1].number
        self._in_flight_counts[queue] += len(rows)
        return [OutgoingMessage(outbox, row) for row in rows]

    def _dequeue_replays(self, queue: QueueName) -> Iterator[OutgoingMessage]:
        """Yield replayed messages while half of the queue's in-flight limit remains free for new ones."""
        while self._replay_queues[queue] and self._in_flight_counts[queue] < MAX_IN_FLIGHT[queue] / 2 - 1:
            outbox, number = self._replay_queues[queue].popleft()
            with suppress(StorageError):
                row = outbox.get_row(queue, number)
                if row:
                    self._in_flight_counts[queue] += 1
                    yield OutgoingMessage(outbox, row, is_replay=True)
