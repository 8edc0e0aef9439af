"""The station's event store: writes to the outbox on disk, and fails over to memory while the disk is unavailable."""

import logging
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from threading import RLock

from leafwatch.errors import SettingsError
from leafwatch.messages.events import Fault, Status
from leafwatch.settings.schema import StationSettings
from leafwatch.storage.database import StorageError
from leafwatch.storage.directory_lock import StateDirectoryLock
from leafwatch.storage.disk_space import DiskSpaceMonitor
from leafwatch.storage.memory_fallback import MemoryFallback
from leafwatch.storage.outbox import EventBatch, Outbox
from leafwatch.storage.outbox_file import OutboxFile
from leafwatch.storage.restore_detector import RestoreDetector
from leafwatch.storage.retention import RetentionPolicy

DISK_RETRY_INTERVAL_S = 3.0
FAILBACK_HEADROOM_EVENTS = 100
SECONDS_PER_DAY = 86_400

log = logging.getLogger(__name__)


class EventStore:
    """The writer thread modifies the store. Other threads may read the attributes below without locking.

    Attributes:
        outboxes: The open outboxes. The first receives new events.
        faults: The message of each storage fault, or None if the fault is not active.
        faults_at_start: The faults whose alerts the previous run left raised.
        dropped: Counts of discarded unsent "events" and "pictures", and of sent events deleted early ("history").
    """

    def __init__(self, settings: StationSettings) -> None:
        self.settings = settings
        self.outboxes: tuple[Outbox, ...] = ()
        self.faults: dict[Fault, str | None] = {}
        self.dropped = Counter({"events": 0, "pictures": 0, "history": 0})
        self._directory = settings.state_dir
        self._file = OutboxFile(self._directory / "outbox.sqlite")
        self._directory_lock = StateDirectoryLock(self._file.path)
        self._disk_space = DiskSpaceMonitor(self._directory, self.dropped)
        self.restore_detector = RestoreDetector(self._file.path)
        self._fallback: MemoryFallback | None = None
        self._open_faults: frozenset[Fault] = frozenset()
        self._next_disk_retry_s = 0.0
        self._lock = RLock()
        try:
            self._open_disk_outbox()
        except (StorageError, OSError) as error:
            self._fail_over(error)
        except BaseException:
            self._release_resources()
            raise
        self._update_outboxes()
        self.faults_at_start = self._open_faults
        self._disk_space.is_low = "storage_low" in self._open_faults
        self.run_maintenance()

    @property
    def backlog(self) -> int:
        """The number of unsent events."""
        return sum(outbox.backlog for outbox in self.outboxes)

    def is_empty(self) -> bool:
        """Return whether every event and image has been sent."""
        try:
            return not self.backlog and all(outbox.get_sent_watermark("pictures") is None for outbox in self.outboxes)
        except StorageError:
            return False

    def load_state(self) -> dict[str, str]:
        """Return the key-value state, including changes that are buffered in memory."""
        with self._lock:
            state: dict[str, str | None] = {}
            try:
                state |= self._load_disk_state()
            except StorageError as error:
                self._fail_over(error)
                self._try_fail_back()
                with suppress(StorageError):
                    state |= self._load_disk_state()
            if self._fallback:
                state |= self._fallback.state_changes
            return {key: value for key, value in state.items() if value}

    def write(self, batch: EventBatch) -> None:
        """Append `batch` to the disk outbox, or to the memory fallback if the disk is unavailable."""
        with self._lock:
            retention = self._file.retention
            if retention and not self._fallback:
                try:
                    if not self._disk_space.reclaim_space(retention, len(batch.events), batch.image_bytes):
                        self.dropped["pictures"] += len(batch.images)
                        batch = replace(batch, images={})
                    retention.outbox.append(batch, self.settings.site, self.settings.station)
                except (StorageError, OSError) as error:
                    self._fail_over(error)
                else:
                    with suppress(StorageError):  # the batch is committed, and must not go to the fallback too
                        self._enforce_image_quota(retention)
            if self._fallback:
                self._fallback.append(batch, self.settings.site, self.settings.station, self._image_quota_bytes)

    def run_maintenance(self) -> None:
        """Apply retention, retry a failed disk, and update `faults`. Call about once per second."""
        with self._lock:
            try:
                if self._file.retention:
                    self._maintain_disk_outbox(self._file.retention)
            except (StorageError, OSError) as error:
                self._fail_over(error)
            if time.monotonic() >= self._next_disk_retry_s:
                self._try_fail_back()
            self._update_faults()

    def check_retained_status(self, retained_status: Status | None) -> None:
        """Begin a new stream if the broker's status shows that the outbox was restored. Call before publishing."""
        with self._lock, suppress(StorageError):
            outbox = self._file.outbox
            if outbox and self.restore_detector.is_behind_broker(outbox, retained_status):
                log.warning("the broker has received events that %s lacks; starting a new stream", self._directory)
                try:
                    outbox.begin_stream(outbox.last_sent_number)
                except StorageError as error:
                    self._fail_over(error)

    def close(self) -> int:
        """Return the number of unsent events that are lost because they could not be written to disk."""
        with self._lock:
            self._try_fail_back()
            retention = self._file.retention
            if retention:
                with suppress(StorageError, OSError):
                    retention.outbox.flush_acknowledgements()
                    retention.write_checkpoint()
                    if not self._fallback:
                        self.restore_detector.renew_marker(retention.outbox)
            self._release_resources()
            return self._fallback.outbox.backlog if self._fallback else 0

    @property
    def _image_quota_bytes(self) -> float:
        return self.settings.evidence.quota_mb * 1e6

    def _load_disk_state(self) -> dict[str, str]:
        return self._file.outbox.load_state() if self._file.outbox else {}

    def _open_disk_outbox(self) -> None:
        self._directory_lock.acquire()
        self._disk_space.release_reserve()
        outbox = self._file.open(was_used_before=self.restore_detector.has_marker())
        self._open_faults = outbox.load_open_faults()
        if self.restore_detector.detect_file_copy(outbox) and not self._fallback:
            log.warning("state_dir %s is a copy and may be out of date; starting a new stream", self._directory)
            outbox.begin_stream(outbox.last_number)
        self.restore_detector.renew_marker(outbox)

    def _maintain_disk_outbox(self, retention: RetentionPolicy) -> None:
        outbox = retention.outbox
        if self._file.is_unlinked():
            self._fail_over(StorageError(f"outbox {self._file.path} was removed"))
            self.dropped["events"] += outbox.backlog
            self._file.close()
            self._update_outboxes()
            self._directory_lock.release()
            return
        if outbox.database.corruption_error:
            raise outbox.database.corruption_error
        self._disk_space.check_free_space(outbox)
        outbox.flush_acknowledgements()
        retention.delete_expired(self.settings.storage.retention_days * SECONDS_PER_DAY)
        self._enforce_image_quota(retention)

    def _enforce_image_quota(self, retention: RetentionPolicy) -> None:
        while retention.outbox.image_bytes > self._image_quota_bytes:
            self.dropped["pictures"] += retention.delete_oldest_image()

    def _fail_over(self, error: StorageError | OSError) -> None:
        """Send new events to a memory fallback. Does nothing if one is already active."""
        if self._fallback:
            return
        message = str(error) if isinstance(error, StorageError) else f"state_dir {self._directory}: {error.strerror}"
        log.error("%s", message)
        if self._file.outbox:
            with suppress(StorageError):
                self._open_faults = self._file.outbox.load_open_faults()
        self._fallback = MemoryFallback(message, self._open_faults, self.dropped)
        self._update_outboxes()
        self._next_disk_retry_s = time.monotonic()
        if not (isinstance(error, StorageError) and error.is_corruption):  # a corrupt file can be replaced at once
            self._next_disk_retry_s += DISK_RETRY_INTERVAL_S

    def _try_fail_back(self) -> None:
        """Move the memory fallback, if one is active, to the disk. On failure it stays active."""
        if not self._fallback:
            return
        self._next_disk_retry_s = time.monotonic() + DISK_RETRY_INTERVAL_S
        with suppress(StorageError, OSError, SettingsError):
            try:
                self._file.replace_if_corrupt()
                if not self._file.outbox:
                    self._open_disk_outbox()
            finally:
                self._update_outboxes()
            retention = self._file.retention
            assert retention
            # Twice the buffered events must fit, or the next events would fill the disk again immediately.
            event_count = 2 * (self._fallback.estimated_event_count + FAILBACK_HEADROOM_EVENTS)
            images_fit = self._disk_space.reclaim_space(retention, event_count, self._fallback.outbox.image_bytes)
            self._fallback.transfer_to(retention.outbox, include_images=images_fit)
            self._fallback = None
            self._update_outboxes()
            log.info("the outbox is on disk again")
            self.restore_detector.renew_marker(retention.outbox)

    def _update_outboxes(self) -> None:
        """Replace `outboxes` in one assignment, because other threads read it without the lock."""
        memory_outbox = self._fallback.outbox if self._fallback else None
        self.outboxes = tuple(outbox for outbox in (memory_outbox, self._file.outbox) if outbox)

    def _update_faults(self) -> None:
        low_space_message = f"the disk of state_dir {self._directory} is nearly full"
        fallback = self._fallback
        self.faults = {
            "storage_low": low_space_message if self._disk_space.is_low else None,
            "storage_failed": f"events are held only in memory: {fallback.failure_message}" if fallback else None,
            "damaged_outbox": self._file.describe_corruption(),
        }

    def _release_resources(self) -> None:
        if self._fallback:
            self._fallback.outbox.database.close()
        self._file.close()
        self._directory_lock.release()
