"""Detects an outbox that was restored from a backup, whose next sequence numbers may have been used already.

A marker is an empty file whose change time (ctime) is recorded in the outbox. No file copy preserves that time. A disk
image does, so the broker is checked too: its retained status names the last run that connected to it.
"""

import uuid
from pathlib import Path
from typing import NamedTuple

from leafwatch.filesystem import write_atomically
from leafwatch.messages.events import Status
from leafwatch.storage.outbox import Outbox

MARKER_PREFIX = "seal-"
MAX_RECORDED_RUNS = 200


class _StreamPosition(NamedTuple):
    stream: str
    last_seq: int


class RestoreDetector:
    def __init__(self, outbox_path: Path) -> None:
        self._outbox_path = outbox_path
        self._unverified_position: _StreamPosition | None = None  # at startup; None once compared with the broker's
        self.run_id = uuid.uuid4().hex[:16]

    def has_marker(self) -> bool:
        """Return whether a station has used the state directory before."""
        return bool(self._list_markers())

    def detect_file_copy(self, outbox: Outbox) -> bool:
        """Return whether the recorded marker matches none on disk. Call once, after opening `outbox`."""
        recorded_fingerprint = outbox.database.get_metadata("seal", None)
        fingerprints = map(self._compute_fingerprint, self._list_markers())
        is_copy = recorded_fingerprint is not None and recorded_fingerprint not in fingerprints
        if is_copy or outbox.database.is_new:
            self._unverified_position = None
        else:
            self._unverified_position = _StreamPosition(outbox.stream, outbox.last_seq)
        return is_copy

    def is_behind_broker(self, outbox: Outbox, retained_status: Status | None) -> bool:
        """Return whether `retained_status` names a run or a `seq` that `outbox` lacks. Only the first call compares."""
        position = self._unverified_position
        self._unverified_position = None
        if not position or not retained_status or retained_status.run_id == self.run_id:
            return False
        if retained_status.run_id is not None and retained_status.run_id not in _load_run_ids(outbox):
            return True
        return retained_status.stream == position.stream and (retained_status.seq or 0) > position.last_seq

    def renew_marker(self, outbox: Outbox) -> None:
        """Create a marker, and record it and `run_id` in `outbox`.

        Old markers are deleted last, so the recorded marker exists after a crash at any point.
        """
        old_markers = self._list_markers()
        marker = self._outbox_path.with_name(MARKER_PREFIX + uuid.uuid4().hex[:16])
        write_atomically(marker, b"")
        earlier_run_ids = [run_id for run_id in _load_run_ids(outbox) if run_id != self.run_id]
        run_ids = [*earlier_run_ids[-MAX_RECORDED_RUNS:], self.run_id]
        try:
            with outbox.database.transaction():
                outbox.database.set_metadata(seal=self._compute_fingerprint(marker), runs=" ".join(run_ids))
        except Exception:
            marker.unlink()
            raise
        for old_marker in old_markers:
            old_marker.unlink()

    def _list_markers(self) -> list[Path]:
        return list(self._outbox_path.parent.glob(f"{MARKER_PREFIX}*"))

    def _compute_fingerprint(self, marker: Path) -> str:
        return f"{marker.name} {marker.stat().st_ctime_ns} {self._outbox_path.stat().st_ino}"


def _load_run_ids(outbox: Outbox) -> list[str]:
    run_ids: str = outbox.database.get_metadata("runs", "")
    return run_ids.split()
