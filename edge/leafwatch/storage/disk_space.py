"""Monitors the free space of the state directory's disk, and deletes old rows before it fills."""

import errno
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

from leafwatch.storage.outbox import Outbox
from leafwatch.storage.retention import RetentionPolicy

# The low-space threshold is the smaller of these two. Below it, images may only reuse the database's free pages.
LOW_SPACE_BYTES = 200_000_000
LOW_SPACE_FRACTION = 0.1  # of the disk's capacity
# The following are multiples of that threshold.
MIN_FREE_RATIO = 0.25  # below it, the outbox does not grow even for events
ALERT_RAISE_RATIO = 1.1
ALERT_CLEAR_RATIO = 1.5

RESERVE_BYTES = 2_000_000  # freed before the outbox is opened, because SQLite cannot even read on a full disk
ESTIMATED_EVENT_BYTES = 2000  # includes a safety margin


class DiskSpaceMonitor:
    """Adds the unsent images and sent events that it deletes to `dropped`, under "pictures" and "history"."""

    def __init__(self, directory: Path, dropped: Counter[str]) -> None:
        self._directory = directory
        self._reserve_path = directory / "reserve"
        self._dropped = dropped
        self.is_low = False

    def release_reserve(self) -> None:
        with suppress(OSError):
            self._reserve_path.unlink()

    def check_free_space(self, outbox: Outbox) -> None:
        """Update `is_low`, and allocate the reserve file if it is missing and fits."""
        free_bytes, threshold_bytes = self._measure_space()
        alert_ratio = ALERT_CLEAR_RATIO if self.is_low else ALERT_RAISE_RATIO
        self.is_low = free_bytes + outbox.database.reusable_bytes < threshold_bytes * alert_ratio
        if free_bytes > threshold_bytes + RESERVE_BYTES and not self._reserve_path.exists():
            with self._reserve_path.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)

    def reclaim_space(self, retention: RetentionPolicy, event_count: int, image_bytes: int) -> bool:
        """Delete old images, then sent events, until `event_count` new events fit.

        Returns:
            Whether `image_bytes` of new images fit as well.

        Raises:
            OSError: The events do not fit, and no sent event is left to delete.
        """
        outbox = retention.outbox
        event_bytes = ESTIMATED_EVENT_BYTES * event_count
        free_bytes, threshold_bytes = self._measure_space()
        min_free_bytes = MIN_FREE_RATIO * threshold_bytes

        def has_space(required_bytes: int, margin_bytes: float) -> bool:
            return required_bytes <= free_bytes - margin_bytes or required_bytes <= outbox.database.reusable_bytes

        while not has_space(event_bytes + image_bytes, threshold_bytes) and outbox.image_bytes:
            self._dropped["pictures"] += retention.delete_oldest_image()
        while not has_space(event_bytes, min_free_bytes):
            watermark = outbox.get_sent_watermark("events")
            deleted_count = retention.delete_sent_events(outbox.last_number if watermark is None else watermark)
            if not deleted_count:
                required_mb = (event_bytes + min_free_bytes) / 1e6
                message = f"the disk is full: {free_bytes / 1e6:.1f} MB free; at least {required_mb:.1f} MB is required"
                raise OSError(errno.ENOSPC, message)
            self._dropped["history"] += deleted_count
        return has_space(event_bytes + image_bytes, threshold_bytes)

    def _measure_space(self) -> tuple[int, float]:
        """Return the free space and the low-space threshold, in bytes."""
        usage = shutil.disk_usage(self._directory)
        return usage.free, min(LOW_SPACE_BYTES, LOW_SPACE_FRACTION * usage.total)
