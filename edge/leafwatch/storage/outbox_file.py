"""The life cycle of the outbox's database file: opening it, replacing it if corrupt, and detecting its removal."""

import logging
from contextlib import suppress
from pathlib import Path

from leafwatch.storage.database import StorageError
from leafwatch.storage.outbox import Outbox
from leafwatch.storage.recovery import QUARANTINE_PATTERN, quarantine_database, recover_rows
from leafwatch.storage.retention import RetentionPolicy

log = logging.getLogger(__name__)


class OutboxFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.retention: RetentionPolicy | None = None  # None while the file is not open
        self._inode: int | None = None
        self._corruption_message: str | None = None

    @property
    def outbox(self) -> Outbox | None:
        return self.retention.outbox if self.retention else None

    def open(self, was_used_before: bool) -> Outbox:
        """Open or create the database. A corrupt file is replaced, and so is an empty one if `was_used_before`."""
        if was_used_before and self.path.exists() and not self.path.stat().st_size:
            self._corruption_message = f"outbox {self.path} was truncated to 0 bytes"
            quarantine_database(self.path)
        try:
            return self._attach(Outbox(self.path))
        except StorageError as error:
            if not error.is_corruption:
                raise
            return self._replace_corrupt_file(error)

    def replace_if_corrupt(self) -> None:
        corruption_error = self.outbox.database.corruption_error if self.outbox else None
        if corruption_error:
            self.close()
            self._replace_corrupt_file(corruption_error)

    def is_unlinked(self) -> bool:
        """Return whether the open file was deleted or replaced. SQLite would keep writing to it without an error."""
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    def describe_corruption(self) -> str | None:
        """Return the message of the `damaged_outbox` fault, or None if no quarantined file exists."""
        quarantined_path = max(self.path.parent.glob(QUARANTINE_PATTERN), default=None)
        if quarantined_path is None:
            return None
        return f"{self._corruption_message or 'an outbox was corrupt'}; the file was moved to {quarantined_path}"

    def close(self) -> None:
        if self.outbox:
            self.outbox.database.close()
        self.retention = None

    def _attach(self, outbox: Outbox) -> Outbox:
        self._inode = self.path.stat().st_ino
        self.retention = RetentionPolicy(outbox)
        return outbox

    def _replace_corrupt_file(self, error: StorageError) -> Outbox:
        self._corruption_message = str(error)
        quarantined_path = quarantine_database(self.path)
        outbox = Outbox(self.path)
        with suppress(StorageError):  # rows that do not fit on the disk remain in the quarantined file
            recover_rows(quarantined_path, outbox)
        self._attach(outbox)
        log.error(
            "%s; the file was moved to %s, and %d unsent events were recovered", error, quarantined_path, outbox.backlog
        )
        return outbox
