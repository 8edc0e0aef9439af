"""Writes events to the store in batches on a background thread, so that a slow disk does not delay verdicts."""

import math
import time
from collections import Counter
from collections.abc import Callable
from threading import Condition, Thread

from leafwatch.storage.outbox import EventBatch
from leafwatch.storage.store import EventStore

MAX_PENDING_EVENTS = 20_000
MAX_PENDING_IMAGE_BYTES = 32_000_000
# A batch of either size is written without waiting for the write interval.
FULL_BATCH_EVENTS = 1000
FULL_BATCH_IMAGE_BYTES = 4_000_000
MAINTENANCE_INTERVAL_S = 1.0


class BatchWriter:
    """Merges submitted batches and writes them to `store`. Calls `on_written` on its thread after each iteration.

    Attributes:
        heartbeat_s: The monotonic time at which the thread last began an iteration.
        failure: The exception that ended the thread, if any.
        dropped: Counts of the "events" and "pictures" discarded because the buffer was full.
    """

    def __init__(self, store: EventStore, on_written: Callable[[], None]) -> None:
        self._store = store
        self._on_written = on_written
        self._condition = Condition()
        self._pending = EventBatch()
        self._pending_image_bytes = 0
        self._is_closing = False
        self._is_writing = False
        self._last_write_s = -math.inf
        self.heartbeat_s = time.monotonic()
        self.failure: Exception | None = None
        self.dropped = Counter(events=0, pictures=0)
        self._thread = Thread(target=self._run_write_loop, name="writer", daemon=True)
        self._thread.start()

    def put(self, batch: EventBatch, *, block: bool = True) -> None:
        """Buffer `batch`. If the buffer is full, wait; or without `block`, drop images and all events but alerts."""
        with self._condition:
            if block:
                self._condition.wait_for(lambda: self.failure or (self._accepts_events and self._accepts_images))
            if self._accepts_images:
                self._pending.images |= batch.images
                self._pending_image_bytes += batch.image_bytes
            else:
                self.dropped["pictures"] += len(batch.images)
            events = batch.events if self._accepts_events else batch.select_alerts()
            self.dropped["events"] += len(batch.events) - len(events)
            self._pending.events += events
            self._pending.state_changes |= batch.state_changes
            if batch.is_urgent or self._has_full_batch:
                self._pending.is_urgent = True
            self._condition.notify_all()

    def flush(self) -> None:
        """Block until every submitted batch is in the store, or the thread has failed."""
        with self._condition:
            self._pending.is_urgent = bool(self._pending)
            self._condition.notify_all()
            self._condition.wait_for(lambda: self.failure or not (self._pending or self._is_writing))

    def close(self) -> None:
        """Write the pending batch and stop the thread."""
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()

    @property
    def _accepts_events(self) -> bool:
        return len(self._pending.events) < MAX_PENDING_EVENTS

    @property
    def _accepts_images(self) -> bool:
        return self._pending_image_bytes < MAX_PENDING_IMAGE_BYTES

    @property
    def _has_full_batch(self) -> bool:
        return len(self._pending.events) >= FULL_BATCH_EVENTS or self._pending_image_bytes >= FULL_BATCH_IMAGE_BYTES

    def _run_write_loop(self) -> None:
        try:
            next_maintenance_s = time.monotonic() + MAINTENANCE_INTERVAL_S
            while True:
                batch = self._wait_for_batch(deadline_s=next_maintenance_s)
                if not batch and self._is_closing and not self._pending:
                    return
                self.heartbeat_s = time.monotonic()
                if batch:
                    self._last_write_s = self.heartbeat_s
                    self._store.write(batch)
                if self.heartbeat_s >= next_maintenance_s:
                    self._store.run_maintenance()
                    next_maintenance_s = time.monotonic() + MAINTENANCE_INTERVAL_S
                self._on_written()
        except Exception as error:
            with self._condition:
                self.failure = error
                self._condition.notify_all()

    def _wait_for_batch(self, deadline_s: float) -> EventBatch:
        """Return the pending batch when it is due, or an empty batch at the monotonic time `deadline_s`."""
        with self._condition:
            self._is_writing = False
            self._condition.notify_all()
            while not (self._is_closing or self._pending.is_urgent):
                now_s = time.monotonic()
                write_interval_s = self._store.settings.storage.write_interval_s
                due_s = self._last_write_s + write_interval_s if self._pending else math.inf
                if now_s >= due_s:
                    break
                if now_s >= deadline_s:
                    return EventBatch()
                self._condition.wait(min(due_s, deadline_s) - now_s)
            batch = self._pending
            self._pending = EventBatch()
            self._pending_image_bytes = 0
            self._is_writing = True
            self._condition.notify_all()
            return batch
