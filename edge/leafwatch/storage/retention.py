"""Deletes rows from an outbox: by age, above the image quota, or to free disk space."""

import time

from leafwatch.storage.outbox import Outbox

# A transaction blocks the publisher thread, so deletions are made in small steps.
MAX_EVENTS_PER_DELETE = 500
MAX_IMAGES_PER_DELETE = 20
MAX_DELETES_PER_CALL = 10
MAX_CHECKPOINT_INTERVAL_S = 60

_SQL_EVENT_IS_SENT = (
    "NOT EXISTS (SELECT * FROM unsent WHERE lane IN ('alerts', 'events') AND unsent.number = events.number)"
)


class RetentionPolicy:
    """Measures age in cumulative station uptime, so that setting the wall clock does not affect expiry.

    A checkpoint (the table `sent_by`) records the event and image numbers up to which all were sent at a given uptime.
    """

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self._database = outbox.database
        self._uptime_origin_s = time.monotonic() - outbox.database.get_metadata("age_s")
        self._checkpoint_uptime_s = self.uptime_s

    @property
    def uptime_s(self) -> float:
        return float(time.monotonic() - self._uptime_origin_s)

    def delete_expired(self, retention_s: float) -> None:
        """Delete a bounded number of the rows sent more than `retention_s` ago. The next call continues."""
        if self.uptime_s - self._checkpoint_uptime_s >= min(MAX_CHECKPOINT_INTERVAL_S, retention_s / 10):
            self.write_checkpoint()
        query = "SELECT {column} FROM sent_by WHERE age_s <= ? ORDER BY age_s DESC"
        cutoff_s = self.uptime_s - retention_s
        for _ in range(MAX_DELETES_PER_CALL):
            last_event_number = self._database.query_scalar(query.format(column="events"), cutoff_s)
            self.delete_sent_events(last_event_number)
            last_image_number = self._database.query_scalar(query.format(column="pictures"), cutoff_s)
            self._delete_images("number <= ?", last_image_number, limit=MAX_IMAGES_PER_DELETE)

    def write_checkpoint(self) -> None:
        self._checkpoint_uptime_s = self.uptime_s
        with self._database.transaction(durable=False) as connection:
            event_watermark = self.outbox.get_sent_watermark("alerts", "events")
            if event_watermark is None:
                event_watermark = self.outbox.last_number
            image_watermark = self.outbox.get_sent_watermark("pictures")
            if image_watermark is None:
                image_watermark = self._database.query_scalar("SELECT max(number) FROM pictures")
            previous = connection.execute("SELECT events, pictures FROM sent_by ORDER BY age_s DESC").fetchone()
            if previous != (event_watermark, image_watermark):
                checkpoint = (self._checkpoint_uptime_s, event_watermark, image_watermark)
                connection.execute("INSERT OR REPLACE INTO sent_by VALUES (?, ?, ?)", checkpoint)
                connection.execute(
                    "DELETE FROM sent_by WHERE events < (SELECT min(number) FROM events) "
                    "AND pictures < coalesce((SELECT min(number) FROM pictures), 1e18)"
                )
            self._database.set_metadata(age_s=self._checkpoint_uptime_s)

    def delete_sent_events(self, max_number: int) -> int:
        """Delete the oldest sent events up to `max_number`, at most `MAX_EVENTS_PER_DELETE`. Return their count."""
        if not 0 < self._database.query_scalar("SELECT min(number) FROM events") <= max_number:
            return 0
        self.outbox.flush_acknowledgements()
        oldest_sent = f"SELECT number FROM events WHERE number <= ? AND {_SQL_EVENT_IS_SENT} ORDER BY number LIMIT ?"
        query = f"DELETE FROM events WHERE number IN ({oldest_sent})"
        with self._database.transaction(durable=False) as connection:
            return connection.execute(query, (max_number, MAX_EVENTS_PER_DELETE)).rowcount

    def delete_oldest_image(self) -> int:
        """Return 1 if the deleted image was unsent, otherwise 0."""
        return self._delete_images("1", limit=1)

    def _delete_images(self, condition: str, *parameters: int, limit: int) -> int:
        """Delete the oldest images that match the SQL `condition`. Return how many of them were unsent."""
        query = f"SELECT number, length(payload) FROM pictures WHERE {condition} ORDER BY number LIMIT {limit}"
        with self._database.locked_connection() as connection:
            sizes_by_number = dict(connection.execute(query, parameters))
            if not sizes_by_number:
                return 0
            self.outbox.flush_acknowledgements()
            keys = [(number,) for number in sizes_by_number]
            with self._database.transaction(durable=False):
                connection.executemany("DELETE FROM pictures WHERE number = ?", keys)
                dequeued = connection.executemany("DELETE FROM unsent WHERE lane = 'pictures' AND number = ?", keys)
            self.outbox.image_bytes -= sum(sizes_by_number.values())
            return dequeued.rowcount
