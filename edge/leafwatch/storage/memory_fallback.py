"""The in-memory outbox that buffers events while the disk is unavailable."""

from collections import Counter
from collections.abc import Iterable

from leafwatch.messages.events import Fault
from leafwatch.storage.outbox import EventBatch, Outbox
from leafwatch.storage.retention import RetentionPolicy
from leafwatch.storage.rows import apply_state_changes, insert_event, insert_image, insert_open_alerts

MAX_BUFFERED_EVENTS = 20_000
MAX_BUFFERED_IMAGE_BYTES = 32_000_000


class MemoryFallback:
    """Has its own stream, so no sequence number is reused, whichever of the two outboxes is lost.

    Args:
        failure_message: Why the disk is unavailable.
        open_faults: The faults whose alerts are raised and not yet cleared.
        dropped: Receives the counts of discarded "events", "pictures" and sent events ("history").
    """

    def __init__(self, failure_message: str, open_faults: Iterable[Fault], dropped: Counter[str]) -> None:
        self.failure_message = failure_message
        self.outbox = Outbox(None)
        self.state_changes: dict[str, str | None] = {}  # not yet written to disk
        self._dropped = dropped
        with self.outbox.database.transaction() as connection:
            insert_open_alerts(connection, open_faults)
        self._retention = RetentionPolicy(self.outbox)

    @property
    def estimated_event_count(self) -> int:
        """The number of events that `transfer_to` writes, not counting alerts beyond the limit."""
        return min(self.outbox.last_number, MAX_BUFFERED_EVENTS)

    def append(self, batch: EventBatch, site: str, station: str, image_quota_bytes: float) -> None:
        """Buffer `batch`. Once `MAX_BUFFERED_EVENTS` are unsent, only alerts are accepted."""
        events = batch.events if self.outbox.backlog < MAX_BUFFERED_EVENTS else batch.select_alerts()
        self._dropped["events"] += len(batch.events) - len(events)
        self.state_changes |= batch.state_changes
        self.outbox.append(EventBatch(events, batch.images), site, station)
        while self.outbox.image_bytes > min(image_quota_bytes, MAX_BUFFERED_IMAGE_BYTES):
            self._dropped["pictures"] += self._retention.delete_oldest_image()
        self._dropped["history"] += self._retention.delete_sent_events(self.outbox.last_number - MAX_BUFFERED_EVENTS)

    def transfer_to(self, disk_outbox: Outbox, include_images: bool) -> None:
        """Copy the buffer to `disk_outbox` in one transaction. The buffer's stream continues there."""
        self.outbox.flush_acknowledgements()
        lost_image_count = 0 if include_images else len(self.outbox.list_unsent("pictures", 0, MAX_BUFFERED_EVENTS))
        offset = disk_outbox.last_number
        with disk_outbox.database.transaction() as destination, self.outbox.database.locked_connection() as source:
            destination.execute("INSERT INTO streams VALUES (?, ?)", (self.outbox.stream, offset))
            unsent_rows = source.execute("SELECT number FROM unsent WHERE lane != 'pictures'")
            unsent_numbers = {number for (number,) in unsent_rows}
            for number, topic, payload in source.execute("SELECT number, topic, payload FROM events"):
                insert_event(destination, offset + number, topic, payload, is_sent=number not in unsent_numbers)
            if include_images:
                unsent_images = source.execute(
                    "SELECT topic, payload, event FROM pictures "
                    "WHERE number IN (SELECT number FROM unsent WHERE lane = 'pictures') ORDER BY number"
                )
                for topic, jpeg, event_number in unsent_images:
                    insert_image(destination, topic, jpeg, offset + event_number if event_number else None)
            apply_state_changes(destination, self.state_changes)
            destination.execute("DELETE FROM open_alerts")
            insert_open_alerts(destination, [condition for (condition,) in source.execute("SELECT * FROM open_alerts")])
            disk_outbox.database.set_metadata(newest_sent=offset + self.outbox.last_sent_number)
        disk_outbox.reload_counters()
        self._dropped["pictures"] += lost_image_count
