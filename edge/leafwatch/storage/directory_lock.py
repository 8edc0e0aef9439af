"""The exclusive lock that keeps two stations out of one state directory."""

import errno
import fcntl
import os
from pathlib import Path

from leafwatch.errors import SettingsError

_DISK_FAILURE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class StateDirectoryLock:
    def __init__(self, outbox_path: Path) -> None:
        self._outbox_path = outbox_path
        self._directory = outbox_path.parent
        self._file_descriptor: int | None = None

    def acquire(self) -> None:
        """Create the directory if necessary, and lock it. Does nothing if the lock is already held.

        Raises:
            OSError: The disk is full, read-only or failing.
            SettingsError: `state_dir` is not a usable path, or another station holds the lock.
        """
        if self._file_descriptor is not None:
            return
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            file_descriptor = os.open(self._directory / "lock", os.O_RDWR | os.O_CREAT, 0o644)
        except OSError as error:
            # A read-only directory that has never held an outbox indicates a wrong path, not a failing disk.
            is_wrong_path = error.errno == errno.EROFS and not self._outbox_path.exists()
            if error.errno in _DISK_FAILURE_ERRNOS and not is_wrong_path:
                raise
            raise SettingsError(f"state_dir {self._directory}: {error.strerror}") from error
        try:
            fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            os.close(file_descriptor)
            raise SettingsError(f"state_dir {self._directory} is in use by another running station") from error
        self._file_descriptor = file_descriptor

    def release(self) -> None:
        if self._file_descriptor is not None:
            os.close(self._file_descriptor)
            self._file_descriptor = None
